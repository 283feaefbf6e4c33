/* SPDX-License-Identifier: MIT */

/* A safetensors file: the header's length in 8 little-endian bytes, the header in JSON, and then
 * the tensors, which must cover the rest of the file exactly once. */

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/dtype.h"
#include "client/shmctl/model/record.h"
#include "client/shmctl/model/safetensors.h"
#include "client/shmctl/model/scanner.h"

#define HEADER_MAX 100000000 /* the format's own limit */

/* What the header says of one tensor. */
struct description {
        const struct dtype *dtype;
        char shape[SHAPE_TEXT_MAX]; /* "4096,4096" */
        uint64_t n_elements;        /* stops at UINT64_MAX */
        uint64_t begin, end;
};

static void read_dtype(struct scanner *s, struct description *d) {
        const struct dtype *dtype;

        scan_string(s);
        dtype = s->failed ? NULL : dtype_find(s->text);
        if (dtype)
                d->dtype = dtype;
        else if (!s->failed)
                scan_fail(s, -EBADMSG, "the dtype \"%.32s\" is unknown", s->text);
}

static void read_shape(struct scanner *s, struct description *d) {
        size_t length = 0, rank = 0;

        d->n_elements = 1;
        for (scan_enter(s, '['); scan_item(s); rank++) {
                uint64_t n = scan_u64(s);

                if (rank == RANK_MAX) {
                        scan_fail(s, -E2BIG, "its shape has more than %d dimensions", RANK_MAX);
                        return;
                }
                length += (size_t)snprintf(d->shape + length, sizeof(d->shape) - length,
                                           "%s%" PRIu64, rank > 0 ? "," : "", n);
                if (d->n_elements < UINT64_MAX &&
                    __builtin_mul_overflow(d->n_elements, n, &d->n_elements))
                        d->n_elements = UINT64_MAX;
        }
}

static void read_offsets(struct scanner *s, struct description *d) {
        size_t n = 0;

        for (scan_enter(s, '['); scan_item(s); n++)
                *(n == 0 ? &d->begin : &d->end) = scan_u64(s);
        if (n != 2)
                scan_fail(s, -EBADMSG, "its data_offsets must be two numbers, not %zu", n);
}

/* Other members are ignored, as safetensors itself does. */
static void read_description(struct scanner *s, struct description *d) {
        static const struct {
                const char *name;
                void (*read)(struct scanner *, struct description *);
        } fields[] = {
                { "dtype", read_dtype },
                { "shape", read_shape },
                { "data_offsets", read_offsets },
        };
        bool seen[ARRAY_SIZE(fields)] = {};

        for (scan_enter(s, '{'); scan_member(s);) {
                size_t i = 0;

                while (i < ARRAY_SIZE(fields) && !scan_is(s, fields[i].name))
                        i++;
                if (i == ARRAY_SIZE(fields)) {
                        scan_skip(s);
                } else if (seen[i]) {
                        scan_fail(s, -EBADMSG, "\"%s\" is a duplicate key", fields[i].name);
                } else {
                        seen[i] = true;
                        fields[i].read(s, d);
                }
        }
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
                if (!seen[i])
                        scan_fail(s, -EBADMSG, "it has no \"%s\"", fields[i].name);
}

static void check_description(struct scanner *s, const struct description *d, uint64_t data_size) {
        uint64_t n_bits;

        if (d->end < d->begin)
                scan_fail(s, -EBADMSG,
                          "its data_offsets [%" PRIu64 ", %" PRIu64 "] end before they begin",
                          d->begin, d->end);
        else if (__builtin_mul_overflow(d->n_elements, d->dtype->n_bits, &n_bits))
                scan_fail(s, -EBADMSG, "its shape [%.100s] is too large for any file", d->shape);
        else if (n_bits % 8 != 0)
                scan_fail(s, -EBADMSG, "its shape [%.100s] of %s does not fill whole bytes",
                          d->shape, d->dtype->name);
        else if (n_bits / 8 != d->end - d->begin)
                scan_fail(s, -EBADMSG,
                          "its shape [%.100s] of %s takes %" PRIu64
                          " bytes, but its data_offsets [%" PRIu64 ", %" PRIu64 "] span %" PRIu64,
                          d->shape, d->dtype->name, n_bits / 8, d->begin, d->end,
                          d->end - d->begin);
        else if (d->end > data_size)
                scan_fail(s, -EBADMSG,
                          "its data_offsets [%" PRIu64 ", %" PRIu64
                          "] are out of range, as only %" PRIu64
                          " bytes follow the header: the file is truncated or damaged",
                          d->begin, d->end, data_size);
}

static void read_tensor(struct scanner *s, struct model *model, uint32_t source) {
        char key[MODEL_KEY_MAX + 1], meta[SHAPE_TEXT_MAX + 64];
        struct description d = { .dtype = dtype_find("U8") };

        scan_take_key(s, key, sizeof(key));
        read_description(s, &d);
        if (!s->failed)
                check_description(s, &d, model->sources.items[source].size - s->end);
        s->tensor = NULL;
        if (s->failed)
                return;

        snprintf(meta, sizeof(meta), "{\"dtype\":\"%s\",\"shape\":[%s]}", d.dtype->name, d.shape);
        s->failed = model_add_tensor(model, key, meta,
                                     (struct tensor){ .size = d.end - d.begin,
                                                      .position = s->end + d.begin,
                                                      .source = source },
                                     s->error);
}

static void read_metadata(struct scanner *s, struct model *model, uint32_t source,
                          char **ret_record) {
        if (scan_peek(s) == 'n') { /* null */
                scan_skip(s);
                return;
        }

        model->has_metadata = true;
        for (scan_enter(s, '{'); scan_member_escaped(s);) {
                CLEANUP_FREE char *key = or_exit(strdup(s->text));

                if (scan_peek(s) != '"')
                        scan_fail(s, -EBADMSG, "\"%.200s\" in " METADATA_KEY " is not a string",
                                  key);
                if (strcmp(key, RECORD_KEY) == 0 && !*ret_record) {
                        scan_string(s);
                        *ret_record = s->failed ? NULL : or_exit(strdup(s->text));
                        continue;
                }
                scan_string_escaped(s);
                if (!s->failed)
                        s->failed = model_add_pair(model, key, s->text, source, s->error);
        }
}

static int read_header(struct model *model, uint32_t source, uint64_t end, struct error *error) {
        const struct source *file = &model->sources.items[source];
        CLEANUP(scanner_done) struct scanner s;
        size_t first_tensor = model->tensors.n, first_pair = model->pairs.n;
        bool has_metadata = false, model_had_metadata = model->has_metadata;
        CLEANUP_FREE char *record = NULL;
        int r;

        scanner_init(&s, file, sizeof(uint64_t), end, error);
        for (scan_enter(&s, '{'); scan_member(&s);) {
                if (!scan_is(&s, METADATA_KEY)) {
                        read_tensor(&s, model, source);
                } else if (has_metadata) {
                        scan_fail(&s, -EBADMSG, METADATA_KEY " is a duplicate key");
                } else {
                        has_metadata = true;
                        read_metadata(&s, model, source, &record);
                }
        }
        r = scan_end(&s);
        if (r < 0 || !record)
                return r;

        r = record_read(model, source, first_tensor, record, &has_metadata, error);
        /* Then save has added the one item, for other readers' sake. */
        if (r >= 0 && !has_metadata && model->pairs.n == first_pair + 1) {
                free(model->pairs.items[--model->pairs.n].key);
                model->has_metadata = model_had_metadata;
        }
        return r;
}

/* What a file that is named like safetensors often turns out to be. */
static const char *guess_format(const char *start) {
        if (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "\x80\2", 2) == 0)
                return "it looks like a PyTorch checkpoint, which must be converted to safetensors";
        if (memcmp(start, "GGUF", 4) == 0)
                return "it looks like GGUF";
        if (start[0] == '<')
                return "it looks like a web page, so download it again";
        return "the file is damaged or not safetensors";
}

static int read_header_end(const struct source *file, uint64_t *ret, struct error *error) {
        uint64_t start, size;
        int r;

        if (file->size < sizeof(start))
                return fail(error, -EBADMSG,
                            "%s is truncated: its %" PRIu64 " bytes cannot hold a header",
                            file->path, file->size);
        r = source_read(file, 0, &start, sizeof(start), error);
        if (r < 0)
                return r;

        size = le64toh(start);
        if (size > HEADER_MAX)
                return fail(error, -E2BIG,
                            "%s: the header is too large, with %" PRIu64
                            " bytes where the limit is %d: %s",
                            file->path, size, HEADER_MAX, guess_format((const char *)&start));
        if (size > file->size - sizeof(start))
                return fail(error, -EBADMSG,
                            "%s is truncated: its header takes %" PRIu64
                            " bytes, but the file has only %" PRIu64,
                            file->path, size, file->size);
        *ret = sizeof(start) + size;
        return 0;
}

static int compare_positions(const void *a, const void *b) {
        const struct tensor *x = a, *y = b;

        return compare_u64(x->position, y->position) ?: compare_u64(x->size, y->size) ?: strcmp(x->key, y->key);
}

/* @first is the first of @file's tensors, and @position where its data starts. */
static int check_coverage(struct model *model, const struct source *file, size_t first,
                          uint64_t position, struct error *error) {
        const char *previous = NULL;

        ARRAY_SORT_FROM(&model->tensors, first, compare_positions);

        for (size_t i = first; i < model->tensors.n; i++) {
                const struct tensor *tensor = &model->tensors.items[i];

                if (previous && strcmp(tensor->key, previous) == 0)
                        return fail(error, -EBADMSG, "%s: " TENSOR " is a duplicate key",
                                    file->path, tensor->key);
                if (previous && tensor->position < position)
                        return fail(error, -EBADMSG, "%s: " TENSOR " overlaps " TENSOR, file->path,
                                    tensor->key, previous);
                if (tensor->position > position)
                        return fail(error, -EBADMSG,
                                    "%s: " TENSOR " follows a gap of %" PRIu64
                                    " bytes, which safetensors forbids",
                                    file->path, tensor->key, tensor->position - position);
                position += tensor->size;
                previous = tensor->key;
        }
        if (position < file->size)
                return fail(error, -EBADMSG,
                            "%s: its last %" PRIu64
                            " bytes belong to no tensor, which safetensors forbids",
                            file->path, file->size - position);
        return 0;
}

/* By its start alone, so that a truncated file is refused and not taken for plain bytes. */
bool safetensors_is_recognized(const struct source *file) {
        CLEANUP(scanner_done) struct scanner s = {};
        struct error ignored;
        uint64_t size;

        if (source_read(file, 0, &size, sizeof(size), &ignored) < 0 || le64toh(size) > HEADER_MAX)
                return false;
        scanner_init(&s, file, sizeof(size), min_u64(sizeof(size) + le64toh(size), file->size),
                     &ignored);
        scan_enter(&s, '{');
        return scan_peek(&s) == '"' || scan_peek(&s) == '}';
}

int safetensors_read(struct model *model, uint32_t source, struct error *error) {
        const struct source *file = &model->sources.items[source];
        size_t first = model->tensors.n;
        uint64_t header_end = 0;
        int r;

        r = read_header_end(file, &header_end, error);
        if (r >= 0)
                r = read_header(model, source, header_end, error);
        return r < 0 ? r : check_coverage(model, file, first, header_end, error);
}
