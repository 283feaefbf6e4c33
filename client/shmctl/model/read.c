/* SPDX-License-Identifier: MIT */

/* Reads each checkpoint that a path stands for, and lets its index decide between duplicate keys.
 */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/choice.h"
#include "client/shmctl/model/index.h"
#include "client/shmctl/model/read.h"
#include "client/shmctl/model/safetensors.h"

/* Of @n tensors with one key, the index must name exactly one. */
static int check_copies(const struct model *model, const struct tensor *copies, size_t n,
                        const struct source *index, struct error *error) {
        size_t n_indexed = copies->is_indexed;

        for (size_t i = 1; i < n; i++) {
                if (copies[i].source == copies[i - 1].source)
                        return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key",
                                    model->sources.items[copies[i].source].path, copies->key);
                n_indexed += copies[i].is_indexed;
        }
        if (n_indexed > 1)
                return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key", index->path,
                            copies->key);
        if (n_indexed == 0)
                return fail(error, -EBADMSG,
                            "%s: " TENSOR " is a duplicate key: %s has it too, and the index does "
                            "not say which to take",
                            model->sources.items[copies[1].source].path, copies->key,
                            model->sources.items[copies->source].path);
        return 0;
}

/* Leaves one tensor for each of the checkpoint's keys. */
static int drop_superseded(struct model *model, const struct source *index, struct error *error) {
        size_t n_kept = model->checkpoint.first_tensor, n;

        for (size_t i = n_kept; i < model->tensors.n; i += n) {
                struct tensor *copies = &model->tensors.items[i];

                for (n = 1; i + n < model->tensors.n && strcmp(copies->key, copies[n].key) == 0;)
                        n++;
                if (n > 1 && check_copies(model, copies, n, index, error) < 0)
                        return error->code;
                for (size_t j = 0; n > 1 && j < n; j++)
                        if (!copies[j].is_indexed)
                                free(TAKE(copies[j].key));
        }
        for (size_t i = n_kept; i < model->tensors.n; i++)
                if (model->tensors.items[i].key)
                        model->tensors.items[n_kept++] = model->tensors.items[i];
        model->tensors.n = n_kept;
        return 0;
}

static int read_sources(struct model *model, struct error *error) {
        int r = 0;

        for (size_t i = model->checkpoint.first_source; r >= 0 && i < model->sources.n; i++)
                r = safetensors_read(model, (uint32_t)i, error);
        model_sort_tensors(model, model->checkpoint.first_tensor);
        return r;
}

static int read_as_bytes(struct model *model, struct error *error) {
        const struct source *source = model->sources.items; /* a folder never gives such a file */
        char key[MODEL_KEY_MAX + 1], meta[64];

        text_copy(key, sizeof(key), basename(source->path));
        text_sanitize(key);
        snprintf(meta, sizeof(meta), "{\"dtype\":\"U8\",\"shape\":[%" PRIu64 "]}", source->size);
        return model_add_tensor(model, key, meta, (struct tensor){ .size = source->size }, error);
}

static int read_checkpoint(struct model *model, struct checkpoint *checkpoint,
                           struct error *error) {
        CLEANUP(source_done) struct source file = { .fd = -1 };
        bool is_safetensors;
        int r;

        model->checkpoint.prefix = checkpoint->prefix;
        model->checkpoint.first_source = model->sources.n;
        model->checkpoint.first_tensor = model->tensors.n;
        r = source_open(&file, TAKE(checkpoint->path), error);
        if (r < 0)
                return r;

        is_safetensors = has_suffix(file.path, ".safetensors") || safetensors_is_recognized(&file);
        if (!is_safetensors && (name_is_index(basename(file.path)) || index_is_recognized(&file))) {
                r = index_add_shards(model, &file, checkpoint->folder_length, error)
                            ?: read_sources(model, error);
                if (r >= 0)
                        r = index_mark_tensors(model, &file, checkpoint->folder_length, error);
        } else {
                r = model_insert_source(model, model->sources.n, &file, error);
                if (r >= 0)
                        r = is_safetensors ? read_sources(model, error)
                                           : read_as_bytes(model, error);
        }
        return r < 0 ? r : drop_superseded(model, &file, error);
}

int model_read(struct model *model, const char *path, const char *variant, struct error *error) {
        CLEANUP(choice_done) struct choice choice = {};
        int r = choice_make(&choice, path, variant, error);

        for (size_t i = 0; r >= 0 && i < choice.checkpoints.n; i++)
                r = read_checkpoint(model, &choice.checkpoints.items[i], error);
        model->checkpoint.prefix = NULL;
        if (r < 0)
                return r;
        if (choice.checkpoints.n > 1)
                model_sort_tensors(model, 0);
        text_copy(model->variant, sizeof(model->variant), choice.variant);
        model->adapter_warning = choice.warning;
        return model_merge_metadata(model, error);
}
