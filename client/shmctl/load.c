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
#include "client/shmctl/model/read.h"
#include "client/shmctl/sweep.h"
#include "client/shmctl/verbs.h"

#define FINGERPRINT_PREFIX "shmctl-load:"
#define UNPROVEN "unproven:"

/* An unlinked version may be about to give room back. */
#define ROOM_WAIT_USEC (500 * USEC_PER_MSEC)
#define QUIET_WAIT_USEC (500 * USEC_PER_MSEC)

struct load {
        struct shmctl *ctl;
        const char *name, *path;
        struct model model;
        size_t n_tensors; /* the model forgets them before the commit */
        struct shmc_heap_info heap;
        struct word fingerprint;
        uint64_t start_usec;
        uint64_t announce_usec; /* when to say that the draft is slow to come, or 0 */
        bool name_is_known;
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

/* Where the entry at @index has its buffer. */
static shmc_buffer **buffer_of_entry(const struct model *model, size_t index,
                                     struct model_buffers *buffers) {
        return index == model->tensors.n && model->metadata_size > 0 ? &buffers->metadata
                                                                     : &buffers->tensors;
}

/* The entry at @index as it is to be, without its buffer. */
static struct shmc_entry plan_entry(const struct model *model, size_t index) {
        if (index < model->tensors.n) {
                const struct tensor *tensor = &model->tensors.items[index];

                return (struct shmc_entry){ tensor->key, tensor->meta,
                                            .offset = tensor->size > 0 ? tensor->offset : 0,
                                            .size = tensor->size };
        }
        return (struct shmc_entry){ METADATA_KEY, model->metadata_size > 0 ? "" : model->metadata,
                                    .size = model->metadata_size };
}

/* Also finds the buffers. */
static bool has_layout(shmc_set *set, const struct model *model, struct model_buffers *buffers) {
        if (shmc_set_count(set) != count_entries(model))
                return false;
        for (size_t i = 0; i < count_entries(model); i++) {
                const struct shmc_entry *actual = shmc_set_entry(set, i);
                shmc_buffer **buffer = buffer_of_entry(model, i, buffers);
                struct shmc_entry planned = plan_entry(model, i);

                *buffer = *buffer ?: actual->buffer;
                if (actual->buffer != *buffer || actual->offset != planned.offset ||
                    actual->size != planned.size || strcmp(actual->key, planned.key) != 0 ||
                    strcmp(actual->meta, planned.meta) != 0)
                        return false;
        }
        return shmc_buffer_size(buffers->tensors) == model->tensors_size;
}

static int note_name(const struct msg_set_row *row, const struct msg_holder holders[],
                     void *userdata) {
        struct load *load = userdata;

        load->name_is_known |=
                row->state == PROTO_VERSION_NEWEST && strcmp(row->name, load->name) == 0;
        return 0;
}

/* Only this maps the set, and so brings it back if it is parked. */
static int compare_contents(struct load *load) {
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        struct shmctl *ctl = load->ctl;
        struct model_buffers buffers = {};
        int r = shmc_set_open(ctl->connection, load->name, SHMC_OPTIONS(set, .heap = ctl->heap),
                              &set);

        if (r < 0)
                return r == -ENOENT ? 0 : from_library(ctl, r);
        return has_layout(set, &load->model, &buffers)
                       ? sweep_compare(&load->model, &buffers, &ctl->error)
                       : 0;
}

/* Returns 1 with the newest version's number if that holds the model already, else 0. */
static int find_unchanged(struct load *load, uint64_t *ret_version) {
        CLEANUP(shmc_set_closep) shmc_set *set = NULL;
        struct shmctl *ctl = load->ctl;
        struct model_buffers buffers = {};
        const char *fingerprint;
        int r;

        /* Opening what is not there would put a refusal into the daemon's log. */
        r = inspect_sets(ctl->connection, ctl->heap, note_name, load);
        if (r >= 0 && !load->name_is_known)
                return 0;
        if (r >= 0)
                r = shmc_set_open(ctl->connection, load->name,
                                  SHMC_OPTIONS(set, .heap = ctl->heap, .flags = SHMC_NO_MAP), &set);
        if (r < 0)
                return r == -ENOENT ? 0 : from_library(ctl, r);

        *ret_version = shmc_set_version(set);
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
                             .fingerprint = load->fingerprint.text, .wait_usec = SHMC_FOREVER);
        int r;

        load->announce_usec = now_usec() + QUIET_WAIT_USEC;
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
        const char *remedy = "if there is no room for two versions, have the readers suspend and "
                             "run 'shmctl unlink' first";
        struct shmctl *ctl = load->ctl;
        bool cannot_park = false;
        uint64_t left;
        int r;

        /* The heap as it is before the model takes room. */
        r = shmc_heap_get_info(ctl->connection, ctl->heap, &load->heap);
        if (r >= 0)
                r = shmc_set_alloc(draft, load->model.tensors_size, &buffers->tensors);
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
        struct model_buffers buffers = {}; /* the draft's */
        int r;

        r = allocate(load, draft, &buffers);
        for (size_t i = 0; r >= 0 && i < count_entries(&load->model); i++) {
                struct shmc_entry entry = plan_entry(&load->model, i);
                shmc_buffer *buffer = *buffer_of_entry(&load->model, i, &buffers);

                r = from_library(ctl, shmc_set_add(draft, entry.key, buffer, entry.offset,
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

int verb_load(struct shmctl *ctl) {
        CLEANUP(load_done)
        struct load load = {
                .ctl = ctl,
                .name = ctl->operands[0],
                .path = ctl->operands[1],
                .heap.struct_size = sizeof(load.heap),
                .start_usec = now_usec(),
        };
        CLEANUP(shmc_set_closep) shmc_set *draft = NULL;
        uint64_t version = 0;
        int r;

        r = prepare(&load);
        if (r >= 0)
                r = open_draft(&load, &draft);
        if (r >= 0)
                r = lay_out(&load, draft);
        if (r >= 0)
                r = ctl->force ? 0 : find_unchanged(&load, &version);
        if (r < 0)
                return r;
        if (r > 0)
                return check_sources(&load) ?: report_result(&load, version, false);

        r = build(&load, draft) ?: commit(&load, draft);
        return r < 0 ? r : report_result(&load, shmc_set_version(draft), true);
}
