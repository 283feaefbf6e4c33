/* SPDX-License-Identifier: MIT */

/* The verb save writes a set as a safetensors file. Every key has its own contiguous tensor there,
 * so any reader gets the right values. What else load needs is in the metadata. */

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#include "client/shmctl/destination.h"
#include "client/shmctl/io.h"
#include "client/shmctl/layout.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/model/record.h"
#include "client/shmctl/model/view.h"
#include "client/shmctl/progress.h"
#include "client/shmctl/values.h"
#include "client/shmctl/verbs.h"

#define HEADER_ALIGNMENT 8

struct save {
        struct shmctl *ctl;
        shmc_set *set;
        ARRAY_OF(struct saved_entry) entries;
        char *header;
        size_t header_size;
        uint64_t text_size; /* as load counts it, or more */
        uint64_t data_size, n_written;
        struct destination destination;
        struct progress progress;
};

static void save_done(struct save *save) {
        progress_done(&save->progress);
        destination_done(&save->destination);
        free(save->entries.items);
        free(save->header);
        shmc_set_close(save->set);
}

static int list_entries(struct save *save) {
        for (size_t i = 0; i < shmc_set_count(save->set); i++) {
                const struct shmc_entry *entry = shmc_set_entry(save->set, i);
                CLEANUP_FREE char *file_meta = NULL;
                struct view view;

                if (!entry)
                        return fail(&save->ctl->error, -EBADMSG, "its entry %zu cannot be read", i);
                if (strcmp(entry->key, METADATA_KEY) == 0)
                        continue;
                view_init(&view, entry->meta, entry->size);
                file_meta = view_file_meta(&view);
                save->text_size += strlen(entry->key) + strlen(file_meta) + 2;
                ARRAY_APPEND(&save->entries,
                             (struct saved_entry){ entry, view.item_size,
                                                   strcmp(file_meta, entry->meta) == 0 });
        }
        return 0;
}

static int read_metadata(struct save *save, const struct shmc_entry *entry, json_t **ret) {
        CLEANUP_FREE char *text = NULL;
        const char *key;
        json_t *value;
        int r;

        if (entry->size > MODEL_TEXT_MAX)
                return fail(&save->ctl->error, -E2BIG, "its " METADATA_KEY " has more than %s",
                            SIZE_TEXT(MODEL_TEXT_MAX));
        text = or_exit(calloc(1, entry->size + 1));
        r = entry->size > 0 ? shmc_read(entry->buffer, entry->offset, text, entry->size) : 0;
        if (r < 0)
                return from_library(save->ctl, r);

        *ret = json_loads(entry->size > 0 ? text : entry->meta, JSON_ALLOW_NUL, NULL);
        json_object_foreach (*ret, key, value)
                r |= !json_is_string(value);
        if (r != 0 || !json_is_object(*ret))
                return fail(&save->ctl->error, -EBADMSG,
                            "its " METADATA_KEY " is not a JSON object of strings, as safetensors "
                            "needs");
        json_object_del(*ret, RECORD_KEY);
        return 0;
}

/* NULL in *@ret if the file needs none. */
static int make_metadata(struct save *save, char **ret) {
        const struct shmc_entry *entry = shmc_set_find(save->set, METADATA_KEY);
        struct error *error = &save->ctl->error;
        json_auto_t *record =
                layout_describe(save->set, save->entries.items, save->entries.n, error);
        CLEANUP_FREE char *text = record ? or_exit(json_dumps(record, JSON_COMPACT)) : NULL;
        json_auto_t *metadata = NULL;

        if (error->code < 0 || (entry && read_metadata(save, entry, &metadata) < 0))
                return error->code;
        /* Some of transformers' releases refuse metadata that does not name a format. */
        if (text && !metadata)
                metadata = OBJECT(TEXT("format", "pt"));
        if (text)
                json_object_set_new(metadata, RECORD_KEY, json_string(text));
        *ret = metadata ? or_exit(json_dumps(metadata, JSON_COMPACT | JSON_SORT_KEYS)) : NULL;
        if (*ret &&
            (strlen(*ret) > MODEL_METADATA_MAX || json_object_size(metadata) > MODEL_PAIRS_MAX))
                return fail(error, -E2BIG,
                            "its metadata and layout pass the %s or %d items that load reads",
                            SIZE_TEXT(MODEL_METADATA_MAX), MODEL_PAIRS_MAX);
        return 0;
}

/* As safetensors orders them, so that each is aligned in the file. */
static int compare_in_file(const void *a, const void *b) {
        const struct saved_entry *x = a, *y = b;

        return compare_u64(y->item_size, x->item_size) ?: strcmp(x->entry->key, y->entry->key);
}

static void put_tensor(struct save *save, FILE *header, const struct shmc_entry *entry) {
        json_auto_t *key = text_to_json(entry->key);
        uint64_t start = save->data_size;
        struct view view;

        view_init(&view, entry->meta, entry->size);
        save->data_size = add_saturating(start, view.size);
        json_dumpf(key, header, JSON_ENCODE_ANY);
        fprintf(header,
                ":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}",
                view.dtype->name, view.shape, start, save->data_size);
}

static int make_header(struct save *save) {
        CLEANUP_FREE char *metadata = NULL;
        uint64_t length = 0;
        FILE *header;
        int r = list_entries(save) ?: make_metadata(save, &metadata);

        if (r < 0)
                return r;
        if (save->entries.n > MODEL_TENSORS_MAX ||
            save->text_size + strlen(metadata ?: "") > MODEL_TEXT_MAX)
                return fail(&save->ctl->error, -E2BIG,
                            "it passes the %d tensors, or the %s of names, shapes and metadata, "
                            "that load reads",
                            MODEL_TENSORS_MAX, SIZE_TEXT(MODEL_TEXT_MAX));
        ARRAY_SORT(&save->entries, compare_in_file);

        header = or_exit(open_memstream(&save->header, &save->header_size));
        fwrite(&length, sizeof(length), 1, header);
        fprintf(header, "{%s%s", metadata ? "\"" METADATA_KEY "\":" : "", metadata ?: "");
        ARRAY_FOREACH (saved, &save->entries) {
                fputs(metadata || saved > save->entries.items ? "," : "", header);
                put_tensor(save, header, saved->entry);
        }
        fprintf(header, "}%*s", (int)(-(ftell(header) + 1) & (HEADER_ALIGNMENT - 1)), "");
        if (fclose(header) != 0)
                return fail_oom(&save->ctl->error);
        if (save->data_size > INT64_MAX - save->header_size)
                return fail(&save->ctl->error, -EFBIG, "its tensors are too large for any file");
        length = htole64(save->header_size - sizeof(length));
        memcpy(save->header, &length, sizeof(length));
        return 0;
}

static int write_chunk(const uint8_t *data, uint64_t offset, size_t size, void *userdata) {
        struct save *save = userdata;
        uint64_t before = save->n_written;

        save->n_written += size;
        if (before / CHUNK_SIZE != save->n_written / CHUNK_SIZE)
                progress_update(&save->progress, save->n_written);
        return write_fully(save->destination.fd, save->destination.name, data, size,
                           &save->ctl->error);
}

static int write_file(struct save *save) {
        struct error *error = &save->ctl->error;
        int r = destination_open(&save->destination, save->ctl->operands[1], error);

        if (r < 0)
                return r;
        progress_start(&save->progress, "Saving", save->header_size + save->data_size);
        r = write_chunk((const uint8_t *)save->header, 0, save->header_size, save);
        ARRAY_FOREACH (saved, &save->entries)
                r = r ?: values_read(saved->entry, write_chunk, save, error);
        progress_done(&save->progress);
        return r ?: destination_write(&save->destination, "", 0, error);
}

/* A parked one is read where it lies, so that it needs neither its card nor room there. */
static int open_set(struct save *save, const char *name) {
        const struct shmc_set_options *as_parked =
                SHMC_OPTIONS(set, .heap = save->ctl->heap, .flags = PROTO_AS_PARKED);
        int r = shmc_set_open(save->ctl->connection, name, as_parked, &save->set);

        /* Somebody may have brought it back between the reply and the mappings. */
        if (r == -EBADMSG || r == -ESTALE)
                r = shmc_set_open(save->ctl->connection, name, as_parked, &save->set);
        return from_library(save->ctl, r);
}

int verb_save(struct shmctl *ctl) {
        CLEANUP(save_done) struct save save = { .ctl = ctl, .destination.fd = -1 };
        const char *name = ctl->operands[0];
        int r;

        r = open_set(&save, name);
        if (r < 0)
                return r;
        r = make_header(&save);
        if (r < 0)
                return fail(&ctl->error, r, "cannot save %.200s: %s", name, ctl->error.text);
        r = write_file(&save);
        if (r < 0 || save.destination.is_stdout)
                return r;

        if (wants_legend(ctl))
                puts(SENTENCE("Saved %.200s, version %" PRIu64 ": %zu tensor%s, %s in %s.", name,
                              shmc_set_version(save.set), save.entries.n, plural(save.entries.n),
                              SIZE_TEXT(save.n_written), ctl->operands[1]));
        return print_object(
                ctl, OBJECT(TEXT("name", name), NUMBER("version", shmc_set_version(save.set)),
                            NUMBER("n_tensors", save.entries.n), NUMBER("size", save.n_written)));
}
