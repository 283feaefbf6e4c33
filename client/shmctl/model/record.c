/* SPDX-License-Identifier: MIT */

/* Reads a file's record of its layout, and checks it against the tensors. */

#include <jansson.h>
#include <string.h>

#include "client/shmctl/model/record.h"
#include "client/shmctl/model/view.h"

struct reading {
        struct model *model;
        const char *path;
        size_t first_block;
        struct error *error;
};

static int refuse(const struct reading *reading, const char *key) {
        return fail(reading->error, -EBADMSG,
                    "%s: \"" RECORD_KEY "\" in its " METADATA_KEY " %s%.200s%s: if the file was "
                    "changed after shmctl save, write it without that item",
                    reading->path, key ? "does not fit tensor \"" : "is malformed", key ?: "",
                    key ? "\"" : "");
}

static int read_blocks(const struct reading *reading, const json_t *sizes) {
        if (!json_is_array(sizes) || json_array_size(sizes) > MODEL_TENSORS_MAX)
                return refuse(reading, NULL);
        for (size_t i = 0; i < json_array_size(sizes); i++) {
                const json_t *size = json_array_get(sizes, i);

                if (!json_is_integer(size) || json_integer_value(size) < 0)
                        return refuse(reading, NULL);
                ARRAY_APPEND(&reading->model->blocks,
                             (struct block){ .size = (uint64_t)json_integer_value(size) });
        }
        return 0;
}

static int read_place(const struct reading *reading, struct tensor *tensor, json_t *description) {
        struct model *model = reading->model;
        json_int_t block = 0, offset = 0, size = 0;
        const char *meta = tensor->meta;
        CLEANUP_FREE char *file_meta = NULL;
        struct place *place;
        struct view view;

        if (json_unpack(description, "[III!]", &block, &offset, &size) < 0 &&
            json_unpack(description, "[IIIs!]", &block, &offset, &size, &meta) < 0)
                return refuse(reading, tensor->key);
        if ((uint64_t)block >= model->blocks.n - reading->first_block || offset < 0 || size < 0 ||
            strlen(meta) > MODEL_META_MAX ||
            !range_within((uint64_t)offset, (uint64_t)size,
                          model->blocks.items[reading->first_block + (size_t)block].size))
                return refuse(reading, tensor->key);
        view_init(&view, meta, (uint64_t)size);
        file_meta = view_file_meta(&view);
        if (strcmp(file_meta, tensor->meta) != 0)
                return refuse(reading, tensor->key);

        place = or_exit(malloc(sizeof(*place) + strlen(meta) + 1));
        *place = (struct place){ .block = reading->first_block + (size_t)block,
                                 .offset = (uint64_t)offset,
                                 .size = (uint64_t)size,
                                 .is_scattered = view.rank > 0 };
        memcpy(place->meta, meta, strlen(meta) + 1);
        ARRAY_APPEND(&model->places, place);
        tensor->place = place;
        return 0;
}

int record_read(struct model *model, uint32_t source, size_t first, const char *text,
                bool *ret_has_metadata, struct error *error) {
        struct reading reading = { model, model->sources.items[source].path, model->blocks.n,
                                   error };
        json_auto_t *record = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
        json_t *sizes = NULL, *entries = NULL;
        int are_buffers = false, has_metadata = true, r;
        size_t n_placed = 0;

        if (json_unpack(record, "{s:o, s:o, s:b, s:b !}", "blocks", &sizes, "entries", &entries,
                        "buffers", &are_buffers, "metadata", &has_metadata) < 0 ||
            !json_is_object(entries))
                return refuse(&reading, NULL);
        r = read_blocks(&reading, sizes);
        for (size_t i = first; r >= 0 && i < model->tensors.n; i++) {
                struct tensor *tensor = &model->tensors.items[i];
                json_t *description =
                        json_object_get(entries, tensor->key + strlen(model->checkpoint.prefix));

                n_placed += description != NULL;
                r = description ? read_place(&reading, tensor, description) : 0;
        }

        /* Together with other files, or with tensors that were added, they share one buffer. */
        model->blocks_are_buffers =
                are_buffers && source == 0 && n_placed == model->tensors.n && model->blocks.n > 0;
        *ret_has_metadata = has_metadata;
        return r;
}
