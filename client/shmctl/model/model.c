/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/reader.h"

bool has_suffix(const char *name, const char *suffix) {
        size_t length = strlen(name), wanted = strlen(suffix);

        return length >= wanted && strcasecmp(name + length - wanted, suffix) == 0;
}

int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error) {
        if (!array_reserve(&model->sources, &model->sources_capacity, model->n_sources + 1,
                           sizeof(*source)))
                return fail_oom(error);
        memmove(model->sources + index + 1, model->sources + index,
                (model->n_sources++ - index) * sizeof(*model->sources));
        model->sources[index] = *source;
        *source = (struct source){ .fd = -1 };
        return 0;
}

/* Copies two strings into one allocation, and counts them. */
static int keep_texts(struct model *model, uint32_t source, const char *first, const char *second,
                      char **ret_first, const char **ret_second, struct error *error) {
        size_t first_size = strlen(first) + 1, second_size = strlen(second) + 1;

        model->text_size += first_size + second_size;
        if (model->text_size > MODEL_TEXT_MAX)
                return fail(error, -E2BIG,
                            "%s: the header is too large: at \"%.200s\" the model's names, shapes "
                            "and metadata pass the limit of %s",
                            model->sources[source].path, first, SIZE_TEXT(MODEL_TEXT_MAX));
        *ret_first = malloc(first_size + second_size);
        if (!*ret_first)
                return fail_oom(error);
        memcpy(*ret_first, first, first_size);
        *ret_second = memcpy(*ret_first + first_size, second, second_size);
        return 0;
}

int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error) {
        int r;

        if (model->n_tensors == MODEL_TENSORS_MAX)
                return fail(error, -E2BIG, "%s: " TENSOR " is one more than the limit of %d",
                            model->sources[tensor.source].path, key, MODEL_TENSORS_MAX);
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

        model->pairs_size += strlen(key) + strlen(value);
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

static int compare_keys(const void *a, const void *b) {
        return strcmp(((const struct tensor *)a)->key, ((const struct tensor *)b)->key);
}

struct tensor *model_find_tensor(const struct model *model, const char *key) {
        if (model->n_tensors == 0)
                return NULL;
        return bsearch(&(struct tensor){ .key = (char *)key }, model->tensors, model->n_tensors,
                       sizeof(*model->tensors), compare_keys);
}

static int sort_by_key(struct model *model, struct error *error) {
        if (model->n_tensors > 1)
                qsort(model->tensors, model->n_tensors, sizeof(*model->tensors), compare_keys);

        for (size_t i = 1; i < model->n_tensors; i++) {
                const struct tensor *a = &model->tensors[i - 1], *b = a + 1;

                if (compare_keys(a, b) != 0)
                        continue;
                if (a->source == b->source)
                        return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key",
                                    model->sources[a->source].path, a->key);
                return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key: %s has it too",
                            model->sources[b->source].path, a->key, model->sources[a->source].path);
        }
        return 0;
}

static int read_sources(struct model *model, struct error *error) {
        int r = 0;

        for (uint32_t i = 0; r >= 0 && i < model->n_sources; i++)
                r = safetensors_read(model, i, error);
        if (r >= 0)
                r = sort_by_key(model, error);
        return r < 0 ? r : metadata_merge(model, error);
}

static int read_as_bytes(struct model *model, struct error *error) {
        const struct source *source = model->sources;
        char key[MODEL_KEY_MAX + 1], meta[64];

        text_copy(key, sizeof(key), basename(source->path));
        text_sanitize(key);
        snprintf(meta, sizeof(meta), "{\"dtype\":\"U8\",\"shape\":[%" PRIu64 "]}", source->size);
        return model_add_tensor(model, key, meta, (struct tensor){ .size = source->size }, error);
}

int model_read(struct model *model, const char *path, struct error *error) {
        CLEANUP(source_done) struct source file = { .fd = -1 };
        int r;

        r = folder_resolve(path, &file.path, error);
        if (r >= 0)
                r = source_open(&file, error);
        if (r < 0)
                return r;

        if (has_suffix(file.path, ".index.json") ||
            (has_suffix(file.path, ".json") && index_is_recognized(&file))) {
                r = index_list_shards(model, &file, error);
                if (r >= 0)
                        r = read_sources(model, error);
                return r < 0 ? r : index_verify(model, &file, error);
        }

        r = model_insert_source(model, 0, &file, error);
        if (r < 0)
                return r;
        return has_suffix(model->sources[0].path, ".safetensors") ? read_sources(model, error)
                                                                  : read_as_bytes(model, error);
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

void model_lay_out(struct model *model, uint64_t alignment, uint64_t part_size_min) {
        size_t length = model->metadata ? strlen(model->metadata) : 0;
        uint64_t total = 0, end = 0, part_size;

        for (size_t i = 0; i < model->n_tensors; i++)
                total = add_saturating(total, model->tensors[i].size);
        part_size = max_u64(part_size_min, total / MODEL_PARTS_MAX);

        for (size_t i = 0; i < model->n_tensors; i++) {
                struct tensor *tensor = &model->tensors[i];

                if (end >= part_size && tensor->size > 0 && model->n_parts + 1 < MODEL_PARTS_MAX) {
                        end_part(model, align_up(end, page_size()));
                        end = 0;
                }
                tensor->part = (uint8_t)model->n_parts;
                tensor->offset = align_up(end, alignment);
                end = add_saturating(tensor->offset, tensor->size);
        }
        if (length > MODEL_META_MAX) {
                model->metadata_size = length;
                end = add_saturating(align_up(end, alignment), length);
        }
        end_part(model, end);
}
