/* SPDX-License-Identifier: MIT */

/* Reads a tensor's meta, and walks through its elements. */

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "client/shmctl/memory.h"
#include "client/shmctl/model/view.h"

static bool read_counts(const json_t *array, uint64_t counts[]) {
        if (!json_is_array(array) || json_array_size(array) >= RANK_MAX)
                return false;
        for (size_t i = 0; i < json_array_size(array); i++) {
                const json_t *item = json_array_get(array, i);

                if (!json_is_integer(item) || json_integer_value(item) < 0)
                        return false;
                counts[i] = (uint64_t)json_integer_value(item);
        }
        return true;
}

/* Also sets the size. */
static bool describe_shape(struct view *view, bool is_complex) {
        uint64_t n_bits = (uint64_t)view->dtype->n_bits << is_complex;
        char *end = view->shape;

        *end = '\0';
        for (size_t i = 0; i < view->rank + is_complex; i++)
                end += sprintf(end, "%s%" PRIu64, i > 0 ? "," : "",
                               i < view->rank ? view->counts[i] : 2);
        for (size_t i = 0; i < view->rank; i++)
                if (__builtin_mul_overflow(n_bits, view->counts[i], &n_bits))
                        return false;
        view->size = n_bits / 8;
        return n_bits % 8 == 0;
}

/* Turns the strides into bytes, and finds the longest runs. */
static bool take_strides(struct view *view, uint64_t entry_size) {
        uint64_t span = view->item_size, reach;

        /* PyTorch keeps two F4 to an element, along the last dimension. */
        if (view->dtype->n_bits < 8) {
                if (view->dtype->n_bits != 4 || view->rank == 0 ||
                    view->counts[view->rank - 1] % 2 != 0)
                        return false;
                view->counts[view->rank - 1] /= 2;
        }
        for (size_t i = 0; i < view->rank; i++)
                if (__builtin_mul_overflow(view->strides[i], view->item_size, &view->strides[i]) ||
                    __builtin_mul_overflow(view->strides[i], view->counts[i] - 1, &reach) ||
                    __builtin_add_overflow(span, reach, &span))
                        return false;

        view->run_size = view->item_size;
        while (view->rank > 0 && (view->counts[view->rank - 1] == 1 ||
                                  view->strides[view->rank - 1] == view->run_size))
                view->run_size *= view->counts[--view->rank];
        return span == entry_size;
}

static bool read_tensor(struct view *view, const json_t *meta, uint64_t entry_size) {
        const json_t *strided = json_object_get(meta, "strided_dtype");
        const json_t *shape = json_object_get(meta, "shape");
        const json_t *strides = json_object_get(meta, "strides");
        const char *name = json_string_value(strided ?: json_object_get(meta, "dtype")) ?: "";
        bool is_complex = strcmp(name, "C128") == 0; /* safetensors lacks it, so it is pairs */

        view->dtype = dtype_find(is_complex ? "F64" : name);
        view->rank = json_array_size(shape);
        if (!view->dtype || !read_counts(shape, view->counts) || !describe_shape(view, is_complex))
                return false;
        view->item_size = (view->dtype->n_bits + 7) / 8 << is_complex;
        if (strided && view->size > 0)
                return json_array_size(strides) == view->rank &&
                       read_counts(strides, view->strides) && take_strides(view, entry_size);
        view->rank = 0;
        view->run_size = view->size;
        return view->size == entry_size;
}

void view_init(struct view *view, const char *meta, uint64_t entry_size) {
        json_auto_t *parsed = json_loads(meta, 0, NULL);

        if (read_tensor(view, parsed, entry_size))
                return;
        view->dtype = dtype_find("U8");
        snprintf(view->shape, sizeof(view->shape), "%" PRIu64, entry_size);
        view->size = view->run_size = entry_size;
        view->item_size = 1;
        view->rank = 0;
}

char *view_file_meta(const struct view *view) {
        return xasprintf("{\"dtype\":\"%s\",\"shape\":[%s]}", view->dtype->name, view->shape);
}

/* A place in the file's tensor, and where its run starts in the entry. */
struct cursor {
        uint64_t indices[RANK_MAX];
        uint64_t run, in_run;
};

static void seek(const struct view *view, struct cursor *cursor, uint64_t offset) {
        uint64_t n_runs = offset / view->run_size;

        *cursor = (struct cursor){ .in_run = offset % view->run_size };
        for (size_t i = view->rank; i-- > 0; n_runs /= view->counts[i]) {
                cursor->indices[i] = n_runs % view->counts[i];
                cursor->run += cursor->indices[i] * view->strides[i];
        }
}

static void next_run(const struct view *view, struct cursor *cursor) {
        cursor->in_run = 0;
        for (size_t i = view->rank; i-- > 0;) {
                cursor->run += view->strides[i];
                if (++cursor->indices[i] < view->counts[i])
                        return;
                cursor->run -= view->counts[i] * view->strides[i];
                cursor->indices[i] = 0;
        }
}

static void copy_runs(const struct view *view, uint64_t offset, uint8_t *to, const uint8_t *from,
                      size_t size, bool to_entry) {
        struct cursor cursor;

        seek(view, &cursor, offset);
        for (size_t done = 0, n; done < size; done += n, next_run(view, &cursor)) {
                uint64_t in_entry = cursor.run + cursor.in_run;

                n = min_u64(view->run_size - cursor.in_run, size - done);
                memcpy(to + (to_entry ? in_entry : done), from + (to_entry ? done : in_entry), n);
        }
}

void view_gather(const struct view *view, const uint8_t *entry, uint64_t offset, uint8_t *values,
                 size_t size) {
        copy_runs(view, offset, values, entry, size, false);
}

void view_scatter(const struct view *view, uint8_t *entry, uint64_t offset, const uint8_t *values,
                  size_t size) {
        copy_runs(view, offset, entry, values, size, true);
}
