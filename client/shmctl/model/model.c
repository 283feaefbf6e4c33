/* SPDX-License-Identifier: MIT */

/* Keeps a model's files, tensors and metadata within their limits, and lays the tensors out. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/model.h"

int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error) {
        if (model->sources.n == MODEL_SOURCES_MAX)
                return fail(error, -E2BIG, "%s is one file more than the limit of %d", source->path,
                            MODEL_SOURCES_MAX);
        ARRAY_APPEND(&model->sources, *source);
        memmove(model->sources.items + index + 1, model->sources.items + index,
                (model->sources.n - 1 - index) * sizeof(*source));
        model->sources.items[index] = *source;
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
                            model->sources.items[source].path, first, SIZE_TEXT(MODEL_TEXT_MAX));
        *ret_first = or_exit(malloc(first_size + second_size));
        stpcpy(stpcpy(*ret_first, model->checkpoint.prefix), first);
        *ret_second = memcpy(*ret_first + first_size, second, second_size);
        return 0;
}

int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error) {
        int r;

        if (model->tensors.n == MODEL_TENSORS_MAX)
                return fail(error, -E2BIG, "%s: " TENSOR " is one more than the limit of %d",
                            model->sources.items[tensor.source].path, key, MODEL_TENSORS_MAX);
        if (strlen(model->checkpoint.prefix) + strlen(key) > MODEL_KEY_MAX)
                return fail(error, -E2BIG,
                            "%s: " TENSOR ": behind \"%s\" it passes the %d bytes of a key",
                            model->sources.items[tensor.source].path, key, model->checkpoint.prefix,
                            MODEL_KEY_MAX);
        r = keep_texts(model, tensor.source, key, meta, &tensor.key, &tensor.meta, error);
        if (r >= 0)
                ARRAY_APPEND(&model->tensors, tensor);
        return r;
}

int model_add_pair(struct model *model, const char *key, const char *value, uint32_t source,
                   struct error *error) {
        struct pair pair = { .source = source };
        int r;

        model->pairs_size += strlen(model->checkpoint.prefix) + strlen(key) + strlen(value);
        if (model->pairs.n == MODEL_PAIRS_MAX || model->pairs_size > MODEL_METADATA_MAX)
                return fail(error, -E2BIG,
                            "%s: the model's " METADATA_KEY " passes the limit of %s or %d items",
                            model->sources.items[source].path, SIZE_TEXT(MODEL_METADATA_MAX),
                            MODEL_PAIRS_MAX);
        r = keep_texts(model, source, key, value, &pair.key, &pair.value, error);
        if (r >= 0)
                ARRAY_APPEND(&model->pairs, pair);
        return r;
}

static int compare_tensors(const void *a, const void *b) {
        const struct tensor *x = a, *y = b;

        return strcmp(x->key, y->key) ?: compare_u32(&x->source, &y->source);
}

void model_sort_tensors(struct model *model, size_t first) {
        ARRAY_SORT_FROM(&model->tensors, first, compare_tensors);
}

struct tensor *model_find_tensor(const struct model *model, const char *key, uint32_t source) {
        size_t first = model->checkpoint.first_tensor;
        char whole[2 * MODEL_KEY_MAX];

        if (model->tensors.n == first)
                return NULL;
        snprintf(whole, sizeof(whole), "%s%s", model->checkpoint.prefix, key);
        return bsearch(&(struct tensor){ .key = whole, .source = source },
                       model->tensors.items + first, model->tensors.n - first,
                       sizeof(*model->tensors.items), compare_tensors);
}

void model_hash(const struct model *model, uint64_t hash[2]) {
        hash_mix(hash, text_hash(model->variant, 0));
        ARRAY_FOREACH (source, &model->sources)
                source_hash_status(&source->status, hash);
        ARRAY_FOREACH (tensor, &model->tensors) {
                hash_mix(hash, text_hash(tensor->key, 0));
                hash_mix(hash, tensor->source);
        }
}

void model_free_entries(struct model *model) {
        while (model->tensors.n > 0)
                free(model->tensors.items[--model->tensors.n].key);
        while (model->pairs.n > 0)
                free(model->pairs.items[--model->pairs.n].key);
        while (model->places.n > 0)
                free(model->places.items[--model->places.n]);
        model->runs.n = 0;
        free(TAKE(model->runs.items));
        free(TAKE(model->places.items));
        free(TAKE(model->tensors.items));
        free(TAKE(model->pairs.items));
        free(TAKE(model->metadata));
}

void model_done(struct model *model) {
        model_free_entries(model);
        ARRAY_FOREACH (source, &model->sources)
                source_done(source);
        free(model->sources.items);
        free(model->blocks.items);
        free(model->buffers.items);
}

static void lay_out_buffers(struct model *model) {
        ARRAY_FOREACH (block, &model->blocks) {
                block->offset = model->tensors_size;
                model->tensors_size = add_saturating(model->tensors_size, block->size);
                ARRAY_APPEND(&model->buffers, *block);
        }
        ARRAY_FOREACH (tensor, &model->tensors)
                tensor->offset =
                        model->blocks.items[tensor->place->block].offset + tensor->place->offset;
}

static void lay_out_blocks(struct model *model, footprint_fn *footprint, const void *userdata) {
        uint64_t next = 0;

        ARRAY_FOREACH (tensor, &model->tensors) {
                struct block own = { .size = tensor->size };
                struct block *block = tensor->place && tensor->size > 0
                                              ? &model->blocks.items[tensor->place->block]
                                              : &own;

                if (!block->has_offset) {
                        block->has_offset = true;
                        block->offset = next;
                        if (block->size > 0)
                                model->tensors_size = add_saturating(next, block->size);
                        next = add_saturating(next, footprint(userdata, block->size));
                }
                tensor->offset = block->offset + (block == &own ? 0 : tensor->place->offset);
        }
        ARRAY_APPEND(&model->buffers, (struct block){ .size = model->tensors_size });
}

static int compare_offsets(const void *a, const void *b) {
        const struct tensor *x = a, *y = b;

        return compare_u64(x->offset, y->offset) ?: strcmp(x->key, y->key);
}

/* Of tensors that overlap, each gives the bytes that none before it has. */
static void find_runs(struct model *model) {
        struct place *furthest = NULL;
        uint64_t end = 0, copied = 0;
        size_t n_runs = 0;

        ARRAY_FOREACH (tensor, &model->tensors)
                if (tensor->size > 0)
                        ARRAY_APPEND(&model->runs, *tensor);
        ARRAY_SORT(&model->runs, compare_offsets);
        ARRAY_FOREACH (run, &model->runs) {
                struct place *place = run->place;
                uint64_t skipped = sub_saturating(copied, run->offset);

                if (place && furthest && run->offset < end)
                        place->overlaps = furthest->overlaps = true;
                if (place && run->offset + place->size > end) {
                        end = run->offset + place->size;
                        furthest = place;
                }
                if ((place && place->is_scattered) || skipped >= run->size)
                        continue;
                copied = run->offset + run->size;
                run->offset += skipped;
                run->position += skipped;
                run->size -= skipped;
                model->runs.items[n_runs++] = *run;
        }
        model->runs.n = n_runs;
}

void model_lay_out(struct model *model, footprint_fn *footprint, const void *userdata) {
        size_t length = model->metadata ? strlen(model->metadata) : 0;

        model->blocks_are_buffers &= model->sources.n == 1;
        if (model->blocks_are_buffers)
                lay_out_buffers(model);
        else
                lay_out_blocks(model, footprint, userdata);
        if (model->places.n > 0)
                find_runs(model);
        model->metadata_size = length > MODEL_META_MAX ? length : 0;
        model->size = add_saturating(model->tensors_size, model->metadata_size);
}

/* The index of the first tensor that ends beyond @offset. */
static size_t find_tensor_beyond(const struct tensor tensors[], size_t n, uint64_t offset) {
        size_t low = 0, high = n;

        while (low < high) {
                size_t middle = low + (high - low) / 2;
                const struct tensor *tensor = &tensors[middle];

                if (tensor->offset + tensor->size <= offset)
                        low = middle + 1;
                else
                        high = middle;
        }
        return low;
}

int model_fetch(const struct model *model, uint64_t offset, uint8_t *data, size_t size,
                struct error *error) {
        const struct tensor *runs = model->places.n > 0 ? model->runs.items : model->tensors.items;
        size_t n = model->places.n > 0 ? model->runs.n : model->tensors.n;
        uint64_t at = offset, end = offset + size;

        for (size_t i = find_tensor_beyond(runs, n, offset); i < n && runs[i].offset < end; i++) {
                const struct tensor *tensor = &runs[i];
                uint64_t start = max_u64(tensor->offset, at);
                int r;

                memset(data + (at - offset), 0, start - at);
                at = min_u64(tensor->offset + tensor->size, end);
                r = source_read(&model->sources.items[tensor->source],
                                tensor->position + (start - tensor->offset),
                                data + (start - offset), at - start, error);
                if (r < 0)
                        return r;
        }
        memset(data + (at - offset), 0, end - at);
        return 0;
}
