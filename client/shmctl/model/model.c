/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/choice.h"
#include "client/shmctl/model/index.h"
#include "client/shmctl/model/reader.h"

int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error) {
        if (model->n_sources == MODEL_SOURCES_MAX)
                return fail(error, -E2BIG, "%s is one file more than the limit of %d", source->path,
                            MODEL_SOURCES_MAX);
        if (!array_reserve(&model->sources, &model->sources_capacity, model->n_sources + 1,
                           sizeof(*source)))
                return fail_oom(error);
        memmove(model->sources + index + 1, model->sources + index,
                (model->n_sources++ - index) * sizeof(*model->sources));
        model->sources[index] = *source;
        *source = (struct source){ .fd = -1 };
        return 0;
}

/* Copies the prefix and two strings into one allocation, and counts them. */
static int keep_texts(struct model *model, uint32_t source, const char *first, const char *second,
                      char **ret_first, const char **ret_second, struct error *error) {
        size_t first_size = strlen(model->checkpoint.prefix) + strlen(first) + 1;
        size_t second_size = strlen(second) + 1;

        model->text_size += first_size + second_size;
        if (model->text_size > MODEL_TEXT_MAX)
                return fail(error, -E2BIG,
                            "%s: the header is too large: at \"%.200s\" the model's names, shapes "
                            "and metadata pass the limit of %s",
                            model->sources[source].path, first, SIZE_TEXT(MODEL_TEXT_MAX));
        *ret_first = malloc(first_size + second_size);
        if (!*ret_first)
                return fail_oom(error);
        stpcpy(stpcpy(*ret_first, model->checkpoint.prefix), first);
        *ret_second = memcpy(*ret_first + first_size, second, second_size);
        return 0;
}

int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error) {
        int r;

        if (model->n_tensors == MODEL_TENSORS_MAX)
                return fail(error, -E2BIG, "%s: " TENSOR " is one more than the limit of %d",
                            model->sources[tensor.source].path, key, MODEL_TENSORS_MAX);
        if (strlen(model->checkpoint.prefix) + strlen(key) > MODEL_KEY_MAX)
                return fail(error, -E2BIG,
                            "%s: " TENSOR ": behind \"%s\" it passes the %d bytes of a key",
                            model->sources[tensor.source].path, key, model->checkpoint.prefix,
                            MODEL_KEY_MAX);
        if (!array_reserve(&model->tensors, &model->tensors_capacity, model->n_tensors + 1,
                           sizeof(tensor)))
                return fail_oom(error);
        r = keep_texts(model, tensor.source, key, meta, &tensor.key, &tensor.meta, error);
        if (r >= 0)
                model->tensors[model->n_tensors++] = tensor;
        return r;
}

int model_add_pair(struct model *model, const char *key, const char *value, uint32_t source,
                   struct error *error) {
        struct pair pair = { .source = source };
        int r;

        model->pairs_size += strlen(model->checkpoint.prefix) + strlen(key) + strlen(value);
        if (model->n_pairs == MODEL_PAIRS_MAX || model->pairs_size > MODEL_METADATA_MAX)
                return fail(error, -E2BIG,
                            "%s: the model's " METADATA_KEY " passes the limit of %s or %d items",
                            model->sources[source].path, SIZE_TEXT(MODEL_METADATA_MAX),
                            MODEL_PAIRS_MAX);
        if (!array_reserve(&model->pairs, &model->pairs_capacity, model->n_pairs + 1, sizeof(pair)))
                return fail_oom(error);
        r = keep_texts(model, source, key, value, &pair.key, &pair.value, error);
        if (r >= 0)
                model->pairs[model->n_pairs++] = pair;
        return r;
}

static int compare_tensors(const void *a, const void *b) {
        const struct tensor *x = a, *y = b;

        return strcmp(x->key, y->key) ?: compare_u32(&x->source, &y->source);
}

static void sort_tensors(struct model *model, size_t first) {
        if (model->n_tensors > first)
                qsort(model->tensors + first, model->n_tensors - first, sizeof(*model->tensors),
                      compare_tensors);
}

struct tensor *model_find_tensor(const struct model *model, const char *key, uint32_t source) {
        size_t first = model->checkpoint.first_tensor;
        char whole[2 * MODEL_KEY_MAX];

        if (model->n_tensors == first)
                return NULL;
        snprintf(whole, sizeof(whole), "%s%s", model->checkpoint.prefix, key);
        return bsearch(&(struct tensor){ .key = whole, .source = source }, model->tensors + first,
                       model->n_tensors - first, sizeof(*model->tensors), compare_tensors);
}

/* Of @n tensors with one key, the index must name exactly one. */
static int check_copies(const struct model *model, const struct tensor *copies, size_t n,
                        const struct source *index, struct error *error) {
        size_t n_indexed = copies->is_indexed;

        for (size_t i = 1; i < n; i++) {
                if (copies[i].source == copies[i - 1].source)
                        return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key",
                                    model->sources[copies[i].source].path, copies->key);
                n_indexed += copies[i].is_indexed;
        }
        if (n_indexed > 1)
                return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key", index->path,
                            copies->key);
        if (n_indexed == 0)
                return fail(error, -EBADMSG,
                            "%s: " TENSOR " is a duplicate key: %s has it too, and the index does "
                            "not say which to take",
                            model->sources[copies[1].source].path, copies->key,
                            model->sources[copies->source].path);
        return 0;
}

/* Leaves one tensor for each of the checkpoint's keys. */
static int drop_superseded(struct model *model, const struct source *index, struct error *error) {
        size_t n_kept = model->checkpoint.first_tensor, n;

        for (size_t i = n_kept; i < model->n_tensors; i += n) {
                struct tensor *copies = &model->tensors[i];

                for (n = 1; i + n < model->n_tensors && strcmp(copies->key, copies[n].key) == 0;)
                        n++;
                if (n > 1 && check_copies(model, copies, n, index, error) < 0)
                        return error->code;
                for (size_t j = 0; n > 1 && j < n; j++)
                        if (!copies[j].is_indexed)
                                free(TAKE(copies[j].key));
        }
        for (size_t i = n_kept; i < model->n_tensors; i++)
                if (model->tensors[i].key)
                        model->tensors[n_kept++] = model->tensors[i];
        model->n_tensors = n_kept;
        return 0;
}

static int read_sources(struct model *model, struct error *error) {
        int r = 0;

        for (size_t i = model->checkpoint.first_source; r >= 0 && i < model->n_sources; i++)
                r = safetensors_read(model, (uint32_t)i, error);
        sort_tensors(model, model->checkpoint.first_tensor);
        return r;
}

static int read_as_bytes(struct model *model, struct error *error) {
        const struct source *source = model->sources; /* a folder never gives such a file */
        char key[MODEL_KEY_MAX + 1], meta[64];

        text_copy(key, sizeof(key), basename(source->path));
        text_sanitize(key);
        snprintf(meta, sizeof(meta), "{\"dtype\":\"U8\",\"shape\":[%" PRIu64 "]}", source->size);
        return model_add_tensor(model, key, meta, (struct tensor){ .size = source->size }, error);
}

static int read_checkpoint(struct model *model, struct checkpoint *checkpoint,
                           struct error *error) {
        CLEANUP(source_done) struct source file = { .path = TAKE(checkpoint->path), .fd = -1 };
        bool is_safetensors;
        int r;

        model->checkpoint.prefix = checkpoint->prefix;
        model->checkpoint.first_source = model->n_sources;
        model->checkpoint.first_tensor = model->n_tensors;
        r = source_open(&file, error);
        if (r < 0)
                return r;

        is_safetensors = has_suffix(file.path, ".safetensors") || safetensors_is_recognized(&file);
        if (!is_safetensors && (name_is_index(basename(file.path)) || index_is_recognized(&file))) {
                r = index_add_shards(model, &file, checkpoint->folder_length, error)
                            ?: read_sources(model, error);
                if (r >= 0)
                        r = index_mark_tensors(model, &file, checkpoint->folder_length, error);
        } else {
                r = model_insert_source(model, model->n_sources, &file, error);
                if (r >= 0)
                        r = is_safetensors ? read_sources(model, error)
                                           : read_as_bytes(model, error);
        }
        return r < 0 ? r : drop_superseded(model, &file, error);
}

int model_read(struct model *model, const char *path, const char *variant, struct error *error) {
        CLEANUP(choice_done) struct choice choice = {};
        int r = choice_make(&choice, path, variant, error);

        for (size_t i = 0; r >= 0 && i < choice.n_checkpoints; i++)
                r = read_checkpoint(model, &choice.checkpoints[i], error);
        model->checkpoint.prefix = NULL;
        if (r < 0)
                return r;
        if (choice.n_checkpoints > 1)
                sort_tensors(model, 0);
        text_copy(model->variant, sizeof(model->variant), choice.variant);
        model->adapter_warning = choice.warning;
        return metadata_merge(model, error);
}

void model_hash(const struct model *model, uint64_t hash[2]) {
        hash_mix(hash, text_hash(model->variant, 0));
        for (size_t i = 0; i < model->n_sources; i++)
                source_hash_status(&model->sources[i], hash);
        for (size_t i = 0; i < model->n_tensors; i++) {
                hash_mix(hash, text_hash(model->tensors[i].key, 0));
                hash_mix(hash, model->tensors[i].source);
        }
}

void model_done(struct model *model) {
        for (size_t i = 0; i < model->n_sources; i++)
                source_done(&model->sources[i]);
        for (size_t i = 0; i < model->n_tensors; i++)
                free(model->tensors[i].key);
        for (size_t i = 0; i < model->n_pairs; i++)
                free(model->pairs[i].key);
        free(model->sources);
        free(model->tensors);
        free(model->pairs);
        free(model->metadata);
        *model = (struct model){};
}

static void end_part(struct model *model, uint64_t size) {
        model->part_sizes[model->n_parts++] = size;
        model->size = add_saturating(model->size, size);
}

void model_lay_out(struct model *model, footprint_fn *footprint, const void *userdata,
                   uint64_t part_size_min) {
        size_t length = model->metadata ? strlen(model->metadata) : 0;
        uint64_t total = 0, end = 0, next = 0, part_size;

        for (size_t i = 0; i < model->n_tensors; i++)
                total = add_saturating(total, model->tensors[i].size);
        part_size = max_u64(part_size_min, total / MODEL_PARTS_MAX);

        for (size_t i = 0; i < model->n_tensors; i++) {
                struct tensor *tensor = &model->tensors[i];

                if (end >= part_size && tensor->size > 0 && model->n_parts + 1 < MODEL_PARTS_MAX) {
                        end_part(model, align_up(next, page_size()));
                        next = 0;
                }
                tensor->part = (uint8_t)model->n_parts;
                tensor->offset = next;
                end = add_saturating(next, tensor->size);
                next = add_saturating(next, footprint(userdata, tensor->size));
        }
        if (length > MODEL_META_MAX) {
                model->metadata_size = length;
                end = add_saturating(next, length);
        }
        end_part(model, end);
}
