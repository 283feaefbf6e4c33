/* SPDX-License-Identifier: MIT */

/* Makes files with a record of their layout, which is too nested for mutations to keep it valid. */

#include <endian.h>
#include <jansson.h>

#include "client/shmctl/model/record.h"
#include "tests/fuzz/model-layouts.h"

#define BLOCKS_MAX 3
#define TENSORS_MAX 4
#define DIMENSIONS_MAX 3

struct file {
        struct input input;
        json_t *header, *entries;
        json_int_t data_size;
        uint64_t block_sizes[BLOCKS_MAX];
        size_t n_blocks;
};

/* Mostly the value that fits. */
static json_int_t take_instead(struct input *input, uint64_t value) {
        return (json_int_t)(take_chance(input, 32) ? take_number(input) : value);
}

static void add_place(struct file *file, const char *key, uint64_t size, const json_t *meta) {
        struct input *input = &file->input;
        CLEANUP_FREE char *text = meta ? json_dumps(meta, JSON_COMPACT) : NULL;
        size_t block = take_byte(input) % file->n_blocks;
        uint64_t offset = take_byte(input) % 64;
        json_t *place = json_array();

        file->block_sizes[block] = max_u64(file->block_sizes[block], offset + size);
        json_array_append_new(place, json_integer(take_instead(input, block)));
        json_array_append_new(place, json_integer(take_instead(input, offset)));
        json_array_append_new(place, json_integer(take_instead(input, size)));
        if (text)
                json_array_append_new(place, json_string(text));
        json_object_set_new(file->entries, key, place);
}

static void add_tensor(struct file *file, const char *key) {
        static const char *const dtypes[] = { "U8", "F16", "F32" };
        struct input *input = &file->input;
        unsigned type = take_byte(input) % ARRAY_SIZE(dtypes), kind = take_byte(input) % 4;
        json_auto_t *shape = json_array(), *strides = json_array(), *meta = NULL;
        uint64_t size = UINT64_C(1) << type, span = size;

        for (unsigned n = take_byte(input) % (DIMENSIONS_MAX + 1); n > 0; n--) {
                uint64_t count = (take_byte(input) + 1) % 5, stride = take_byte(input) % 8;

                size *= count;
                span += (sub_saturating(count, 1) * stride) << type;
                json_array_append_new(shape, json_integer((json_int_t)count));
                json_array_append_new(strides, json_integer(take_instead(input, stride)));
        }
        json_object_set_new(file->header, key,
                            json_pack("{s:s, s:O, s:[II]}", "dtype", dtypes[type], "shape", shape,
                                      "data_offsets", file->data_size,
                                      file->data_size + (json_int_t)size));
        file->data_size += (json_int_t)size;

        /* It is contiguous, strided, no tensor, or was added after the file was saved. */
        if (kind == 1)
                meta = json_pack("{s:s, s:O, s:O}", "strided_dtype", dtypes[type], "shape", shape,
                                 "strides", strides);
        if (kind == 2)
                meta = json_object();
        if (kind < 3)
                add_place(file, key, kind == 1 && size > 0 ? span : size, meta);
}

static void add_record(struct file *file) {
        struct input *input = &file->input;
        unsigned flags = take_byte(input);
        json_auto_t *sizes = json_array(), *record = NULL;
        CLEANUP_FREE char *text = NULL;

        for (size_t i = 0; i < file->n_blocks; i++)
                json_array_append_new(sizes,
                                      json_integer(take_instead(input, file->block_sizes[i])));
        record = json_pack("{s:O, s:O, s:b, s:b}", "blocks", sizes, "entries", file->entries,
                           "buffers", flags & 1, "metadata", flags & 2);
        text = json_dumps(record, JSON_COMPACT);
        json_object_set_new(file->header, METADATA_KEY,
                            json_pack("{s:s, s:s}", "format", "pt", RECORD_KEY, text));
}

uint8_t *layout_make_file(struct input input, size_t *ret_size) {
        json_auto_t *header = json_object(), *entries = json_object();
        struct file file = { .input = input, .header = header, .entries = entries };
        size_t length, n_tensors = 1 + take_byte(&file.input) % TENSORS_MAX;
        uint8_t *bytes;

        file.n_blocks = 1 + take_byte(&file.input) % BLOCKS_MAX;
        for (size_t i = 0; i < n_tensors; i++)
                add_tensor(&file, (char[]){ (char)('a' + i), '\0' });
        add_record(&file);

        length = json_dumpb(header, NULL, 0, JSON_COMPACT);
        *ret_size = sizeof(uint64_t) + length + (size_t)file.data_size;
        bytes = or_exit(malloc(*ret_size));
        for (size_t i = 0; i < *ret_size; i++)
                bytes[i] = (uint8_t)scramble(i);
        memcpy(bytes, &(uint64_t){ htole64(length) }, sizeof(uint64_t));
        json_dumpb(header, (char *)bytes + sizeof(uint64_t), length, JSON_COMPACT);
        return bytes;
}
