/* SPDX-License-Identifier: MIT */

/*
 * The verb load publishes a model as a set.
 *
 * The fingerprint is a hash of the files' status and of what was taken from them. Where the status
 * is certain to show every change, an equal fingerprint means that there is nothing to do. In all
 * other cases the bytes decide.
 */

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/load.h"
#include "client/shmctl/model/read.h"
#include "client/shmctl/sweep.h"
#include "client/shmctl/verbs.h"

#define FINGERPRINT_PREFIX "shmctl-load:"
#define UNPROVEN "unproven:"
#define HASH_LENGTH 32

/* An unlinked version may be about to give room back. */
#define ROOM_WAIT_USEC (500 * USEC_PER_MSEC)
#define QUIET_WAIT_USEC (500 * USEC_PER_MSEC)
/* The loader has other sets to see to, and comes back to one that somebody is building. */
#define RESIDENT_WAIT_USEC (2 * USEC_PER_SEC)

struct load {
        struct shmctl *ctl;
        const char *name, *path;
        struct model model;
        size_t n_tensors; /* the model forgets them before the commit */
        struct shmc_heap_info heap;
        struct word fingerprint;
        uint64_t start_usec;
        uint64_t announce_usec;     /* when to say that the draft is slow to come, or 0 */
        const struct msg_load *job; /* NULL unless the daemon asked for it */
        void (*on_wait)(void);      /* likewise */
        uint64_t newest;            /* the number of that version, or 0 */
        bool is_parked;
        bool is_new; /* this load made it */
};

static void load_done(struct load *load) {
        model_done(&load->model);
        /* Its callback points at @load. */
        load->ctl->connection = shmc_disconnect(load->ctl->connection);
}

/* Every shard stays open. */
static void raise_file_limit(void) {
        struct rlimit limit;

        if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
                setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static bool status_shows_changes(const struct model *model) {
        ARRAY_FOREACH (source, &model->sources)
                if (!source->status_shows_changes)
                        return false;
        return true;
}

static struct word make_fingerprint(const struct model *model) {
        uint64_t hash[2] = {};

        model_hash(model, hash);
        return format_word(FINGERPRINT_PREFIX "%s%016" PRIx64 "%016" PRIx64,
                           status_shows_changes(model) ? "" : UNPROVEN, hash[0], hash[1]);
}

static int check_sources(struct load *load) {
        int r = 0;

        for (size_t i = 0; r >= 0 && i < load->model.sources.n; i++)
                r = source_check_unchanged(&load->model.sources.items[i], &load->ctl->error);
        return r;
}

static size_t count_entries(const struct model *model) {
        return model->tensors.n + model->has_metadata;
}

/* The entry at @index as it is to be. */
static struct shmc_entry plan_entry(const struct model *model, size_t index,
                                    const struct model_buffers *buffers) {
        if (index < model->tensors.n)
                return plan_tensor(model, &model->tensors.items[index], buffers);
        if (model->metadata_size > 0)
                return (struct shmc_entry){ METADATA_KEY, "", .buffer = buffers->metadata,
                                            .size = model->metadata_size };
        return (struct shmc_entry){ METADATA_KEY, model->metadata, .buffer = buffers->tensors[0] };
}

/* Also finds the buffers. */
static bool has_layout(shmc_set *set, const struct model *model, struct model_buffers *buffers) {
        shmc_buffer *buffer = inspect_next_buffer(set, NULL);

        if (shmc_set_count(set) != count_entries(model))
                return false;
        if (count_entries(model) == 0)
                return true;
        for (size_t i = 0; i < model->buffers.n; i++, buffer = inspect_next_buffer(set, buffer)) {
                if (!buffer || shmc_buffer_size(buffer) != model->buffers.items[i].size)
                        return false;
                buffers->tensors[i] = buffer;
        }
        buffers->metadata = buffer;

        for (size_t i = 0; i < count_entries(model); i++) {
                const struct shmc_entry *actual = shmc_set_entry(set, i);
                struct shmc_entry planned = plan_entry(model, i, buffers);

                if (actual->buffer != planned.buffer || actual->offset != planned.offset ||
                    actual->size != planned.size || strcmp(actual->key, planned.key) != 0 ||
                    strcmp(actual->meta, planned.meta) != 0)
                        return false;
        }
        return true;
}

static int note_name(const struct msg_set_row *row, const struct msg_holder holders[],
                     void *userdata) {
        struct load *load = userdata;

        if (row->state == PROTO_VERSION_NEWEST && strcmp(row->name, load->name) == 0) {
                load->newest = row->version;
                load->is_parked = set_row_is_parked(row);
        }
        return 0;
}

/* Only this maps the set, and so brings it back if it is parked. */
static int compare_contents(struct load *load) {
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        struct shmctl *ctl = load->ctl;
        CLEANUP(model_buffers_done) struct model_buffers buffers = model_buffers_new(&load->model);
        int r = shmc_set_open(ctl->connection, load->name, SHMC_OPTIONS(set, .heap = ctl->heap),
                              &set);

        if (r < 0)
                return r == -ENOENT ? 0 : from_library(ctl, r);
        return has_layout(set, &load->model, &buffers)
                       ? sweep_compare(&load->model, &buffers, &ctl->error)
                       : 0;
}

/* Opening what is not there would put a refusal into the daemon's log. */
static int find_newest(struct load *load) {
        load->newest = 0;
        return from_library(load->ctl,
                            inspect_sets(load->ctl->connection, load->ctl->heap, note_name, load));
}

static bool have_same_hash(const char *a, const char *b) {
        return strlen(a) >= HASH_LENGTH && strlen(b) >= HASH_LENGTH &&
               strcmp(a + strlen(a) - HASH_LENGTH, b + strlen(b) - HASH_LENGTH) == 0;
}

/* Whether a configured set stays as it is, without a look at its bytes. Somebody else's version
 * gives way only to files whose status has changed. */
static bool is_to_stay(const struct load *load) {
        const struct msg_load *job = load->job;

        if (!job || load->newest == 0)
                return false;
        if (!job->may_replace)
                return true;
        /* Nor is a parked one brought back for a comparison. */
        if (load->newest != job->version || load->is_parked)
                return have_same_hash(job->fingerprint, load->fingerprint.text);
        return strcmp(job->fingerprint, load->fingerprint.text) == 0 &&
               status_shows_changes(&load->model);
}

/* Returns 1 if the newest version holds the model already, else 0. */
static int find_unchanged(struct load *load) {
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        struct shmctl *ctl = load->ctl;
        CLEANUP(model_buffers_done) struct model_buffers buffers = model_buffers_new(&load->model);
        const char *fingerprint;
        int r;

        if (load->newest == 0)
                return 0;
        r = shmc_set_open(ctl->connection, load->name,
                          SHMC_OPTIONS(set, .heap = ctl->heap, .flags = SHMC_NO_MAP), &set);
        if (r < 0)
                return r == -ENOENT ? 0 : from_library(ctl, r);

        load->newest = shmc_set_version(set);
        fingerprint = shmc_set_fingerprint(set);
        if (strncmp(fingerprint, FINGERPRINT_PREFIX, strlen(FINGERPRINT_PREFIX)) != 0 ||
            !has_layout(set, &load->model, &buffers))
                return 0;
        if (shmc_set_count(set) == 0 || (strcmp(fingerprint, load->fingerprint.text) == 0 &&
                                         status_shows_changes(&load->model)))
                return 1;
        return compare_contents(load);
}

/* The library asks this now and then while a call waits. */
static int announce_wait(void *userdata) {
        struct load *load = userdata;

        if (load->on_wait)
                load->on_wait();
        if (load->announce_usec != 0 && now_usec() >= load->announce_usec) {
                fprintf(stderr, "shmctl: waiting for its turn to write %s: see 'shmctl sets'\n",
                        load->name);
                load->announce_usec = 0;
        }
        return 0;
}

/* Holding the draft while deciding makes racing loads take turns, so that only one copies. */
static int open_draft(struct load *load, shmc_set **ret) {
        const struct shmc_set_options *replacing =
                SHMC_OPTIONS(set, .flags = SHMC_REPLACE, .heap = load->ctl->heap,
                             .fingerprint = load->fingerprint.text,
                             .wait_usec = load->job ? RESIDENT_WAIT_USEC : SHMC_FOREVER);
        int r;

        load->announce_usec = load->job ? 0 : now_usec() + QUIET_WAIT_USEC;
        r = shmc_set_open(load->ctl->connection, load->name, replacing, ret);
        load->announce_usec = 0;
        if (r >= 0)
                inspect_limit_wait(*ret, ROOM_WAIT_USEC);
        return from_library(load->ctl, r);
}

static int refuse_size(struct load *load, int code, const char *why) {
        return fail(&load->ctl->error, code, "%s does not fit: it needs %s (%" PRIu64 " bytes), %s",
                    load->path, SIZE_TEXT(load->model.size), load->model.size, why);
}

static int note_refusal(const struct msg_set_row *row, const struct msg_holder holders[],
                        void *cannot_park) {
        *(bool *)cannot_park |= *row->refusal != '\0';
        return 0;
}

static int allocate(struct load *load, shmc_set *draft, struct model_buffers *buffers) {
        const char *remedy = load->newest == 0
                                     ? "'shmctl usage' shows what takes the room"
                                     : "if there is no room for two versions, have the readers "
                                       "suspend and run 'shmctl unlink' first";
        struct shmctl *ctl = load->ctl;
        bool cannot_park = false;
        uint64_t left;
        int r;

        /* The heap as it is before the model takes room. */
        r = shmc_heap_get_info(ctl->connection, ctl->heap, &load->heap);
        for (size_t i = 0; r >= 0 && i < load->model.buffers.n; i++)
                r = shmc_set_alloc(draft, load->model.buffers.items[i].size, &buffers->tensors[i]);
        if (r >= 0 && load->model.metadata_size > 0)
                r = shmc_set_alloc(draft, load->model.metadata_size, &buffers->metadata);
        from_library(ctl, r);
        if (r != -EDQUOT && r != -ENOMEM)
                return r;

        /* The daemon's sentence is passed on where it knows more than the heap's size. */
        inspect_sets(ctl->connection, ctl->heap, note_refusal, &cannot_park);
        if (cannot_park || range_within(load->heap.reserved, load->model.size, load->heap.max_size))
                return refuse_size(load, r, SENTENCE("but %s; %s", ctl->error.text, remedy));
        left = load->heap.max_size - min_u64(load->heap.reserved, load->heap.max_size);
        return refuse_size(load, r,
                           SENTENCE("and the heap has %s (%" PRIu64 " bytes) of %s left; %s",
                                    SIZE_TEXT(left), left, SIZE_TEXT(load->heap.max_size), remedy));
}

static int build(struct load *load, shmc_set *draft) {
        struct shmctl *ctl = load->ctl;
        CLEANUP(model_buffers_done) struct model_buffers buffers = model_buffers_new(&load->model);
        int r;

        r = allocate(load, draft, &buffers);
        for (size_t i = 0; r >= 0 && i < count_entries(&load->model); i++) {
                struct shmc_entry entry = plan_entry(&load->model, i, &buffers);

                r = from_library(ctl, shmc_set_add(draft, entry.key, entry.buffer, entry.offset,
                                                   entry.size, entry.meta));
        }
        if (r >= 0)
                r = sweep_copy(&load->model, &buffers, &ctl->error);
        if (r >= 0)
                r = check_sources(load);
        return r;
}

static int commit(struct load *load, shmc_set *draft) {
        /* The library is about to make two more copies of the table. */
        model_free_entries(&load->model);
        malloc_trim(0);
        return from_library(load->ctl, shmc_set_commit(draft));
}

static void print_result(const struct load *load, uint64_t version, bool changed) {
        uint64_t msec = (now_usec() - load->start_usec) / USEC_PER_MSEC;
        const struct model *model = &load->model;

        if (changed)
                printf("Loaded %s, version %" PRIu64 ": %zu tensor%s, %s on %s in %" PRIu64
                       ".%02" PRIu64 " s.\n",
                       load->name, version, load->n_tensors, plural(load->n_tensors),
                       SIZE_TEXT(model->size), load->heap.device, msec / 1000, msec % 1000 / 10);
        else
                printf("%s is unchanged at version %" PRIu64 "; nothing to do.\n", load->name,
                       version);
        puts(SENTENCE("From %zu file%s%s%s:", model->sources.n, plural(model->sources.n),
                      *model->variant ? ", variant " : "", model->variant));
        ARRAY_FOREACH (source, &model->sources)
                printf("  %s\n", SENTENCE("%s", source->path));
}

static int report_result(struct load *load, uint64_t version, bool changed) {
        const struct model *model = &load->model;
        json_t *files = json_array();

        if (wants_legend(load->ctl))
                print_result(load, version, changed);
        ARRAY_FOREACH (source, &model->sources)
                json_array_append_new(files, text_to_json(source->path));
        return print_object(load->ctl,
                            OBJECT(TEXT("name", load->name), TEXT("device", load->heap.device),
                                   NUMBER("version", version), BOOLEAN("changed", changed),
                                   NUMBER("size", model->size),
                                   NUMBER("n_entries", load->n_tensors + model->has_metadata),
                                   NUMBER("n_files", model->sources.n), { "files", files },
                                   TEXT("variant", model->variant)));
}

static uint64_t footprint_in(const void *draft, uint64_t size) {
        return shmc_set_footprint(draft, size);
}

static int lay_out(struct load *load, const shmc_set *draft) {
        model_lay_out(&load->model, footprint_in, draft);
        if (load->model.size <= load->heap.max_size)
                return 0;
        return refuse_size(load, -EDQUOT,
                           SENTENCE("and the heap's limit is %s (%" PRIu64
                                    " bytes); choose a larger one with --heap",
                                    SIZE_TEXT(load->heap.max_size), load->heap.max_size));
}

static void print_warning(const struct error *warning) {
        if (warning->code != 0)
                fprintf(stderr, "shmctl: %s\n", warning->text);
}

static int prepare(struct load *load) {
        struct shmctl *ctl = load->ctl;
        int r;

        raise_file_limit();
        r = from_library(
                ctl, shmc_connect(SHMC_OPTIONS(connect, .address = ctl->socket, .name = "shmctl",
                                               .userdata = load, .should_stop = announce_wait),
                                  &ctl->connection));
        if (r >= 0)
                r = model_read(&load->model, load->path, ctl->variant, &ctl->error);
        if (r >= 0)
                r = from_library(ctl, shmc_heap_get_info(ctl->connection, ctl->heap, &load->heap));
        if (r < 0)
                return r;
        print_warning(&load->model.adapter_warning);
        print_warning(&load->model.metadata_warning);
        load->n_tensors = load->model.tensors.n;
        load->fingerprint = make_fingerprint(&load->model);
        return 0;
}

/* Returns 1 if is_to_stay(), else 0. */
static int publish(struct load *load) {
        CLEANUP(shmc_set_closep) shmc_set *draft = NULL;
        int r = open_draft(load, &draft);

        if (r >= 0)
                r = find_newest(load);
        if (r < 0 || is_to_stay(load))
                return r < 0 ? r : 1;
        r = lay_out(load, draft);
        if (r >= 0)
                r = load->ctl->force ? 0 : find_unchanged(load);
        if (r != 0)
                return r < 0 ? r : check_sources(load);

        r = build(load, draft) ?: commit(load, draft);
        load->newest = shmc_set_version(draft);
        load->is_new = true;
        return r;
}

int load_resident(struct shmctl *ctl, const struct msg_load *job, void (*on_wait)(void),
                  struct load_outcome *ret) {
        CLEANUP(load_done)
        struct load load = { .ctl = ctl,
                             .name = job->name,
                             .path = job->path,
                             .heap.struct_size = sizeof(load.heap),
                             .job = job,
                             .on_wait = on_wait };
        int r;

        ctl->heap = job->heap;
        ctl->variant = *job->variant ? job->variant : NULL;
        /* First without the draft, which a trainer may be holding. */
        r = prepare(&load) ?: find_newest(&load);
        if (r >= 0)
                r = is_to_stay(&load) ? 1 : publish(&load);
        if (r < 0)
                return r;
        text_copy(ret->fingerprint, sizeof(ret->fingerprint), load.fingerprint.text);
        ret->version = r > 0 ? job->version : load.newest;
        ret->is_new = load.is_new;
        return 0;
}

int verb_load(struct shmctl *ctl) {
        CLEANUP(load_done)
        struct load load = {
                .ctl = ctl,
                .name = ctl->operands[0],
                .path = ctl->operands[1],
                .heap.struct_size = sizeof(load.heap),
                .start_usec = now_usec(),
        };
        int r = prepare(&load) ?: publish(&load);

        return r < 0 ? r : report_result(&load, load.newest, load.is_new);
}
