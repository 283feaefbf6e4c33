/* SPDX-License-Identifier: MIT */

/*
 * A model's files. An input that starts with '{' is an index and up to two shards "a" and "b",
 * parted by form feeds; a shard is its header and, after a vertical tab, its data. Any other input
 * is a safetensors file as it stands, but one that starts with 'C' or 'P' has a config.json or a
 * model_index.json before a form feed, and one with 'L' is choices for layout_make_file(). What is
 * accepted must be what jansson reads there too.
 */

#include <endian.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>

#include "client/shmctl/model/read.h"
#include "client/shmctl/model/record.h"
#include "client/shmctl/model/view.h"
#include "tests/fuzz/model-layouts.h"

#define ALIGNMENT 64
#define PADDING 32
#define FETCH_MAX MIB /* a record can claim blocks of any size */
#define INDEX "model.safetensors.index.json"
#define SINGLE "model.safetensors"
#define CONFIG "config.json"
#define PIPELINE "model_index.json"

static const char *const shards[] = { "a", "b" };
static char folder[PATH_MAX];
static int folder_fd = -1;

static void remove_files(void) {
        unlinkat(folder_fd, INDEX, 0);
        unlinkat(folder_fd, SINGLE, 0);
        unlinkat(folder_fd, CONFIG, 0);
        unlinkat(folder_fd, PIPELINE, 0);
        for (size_t i = 0; i < ARRAY_SIZE(shards); i++)
                unlinkat(folder_fd, shards[i], 0);
}

static void remove_folder(void) {
        rmdir(folder);
}

static void make_folder(void) {
        snprintf(folder, sizeof(folder), "%s/shmd-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
        folder_fd = open(folder, O_PATH | O_CLOEXEC);
}

static void append_to(const char *name, const void *data, size_t size) {
        CLEANUP_CLOSE int fd =
                openat(folder_fd, name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

        REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size);
}

static struct input take_until(struct input *input, char separator) {
        const uint8_t *end = memchr(input->data, separator, input->size);
        struct input part = take_bytes(input, end ? (size_t)(end - input->data) : input->size);

        take_byte(input);
        return part;
}

static void write_sharded(struct input input) {
        struct input index = take_until(&input, '\f');

        append_to(INDEX, index.data, index.size);
        for (size_t i = 0; i < ARRAY_SIZE(shards) && input.size > 0; i++) {
                struct input data = take_until(&input, '\f'), header = take_until(&data, '\v');
                uint64_t length = htole64(header.size);

                append_to(shards[i], &length, sizeof(length));
                append_to(shards[i], header.data, header.size);
                append_to(shards[i], data.data, data.size);
        }
}

/* A pipeline's one component can be found in the root, which then needs a configuration. */
static void write_described(struct input input) {
        bool is_pipeline = take_byte(&input) == 'P';
        struct input text = take_until(&input, '\f');

        append_to(is_pipeline ? PIPELINE : CONFIG, text.data, text.size);
        if (is_pipeline)
                append_to(CONFIG, "{}", 2);
        append_to(SINGLE, input.data, input.size);
}

static void write_saved(struct input input) {
        size_t size;
        CLEANUP_FREE uint8_t *bytes = layout_make_file(input, &size);

        append_to(SINGLE, bytes, size);
}

/* NULL only for valid JSON that jansson has no way to hold. */
static json_t *parse(const char *text, size_t size) {
        json_error_t error;
        json_t *value = json_loadb(text, size, JSON_ALLOW_NUL, &error);

        REQUIRE(value || json_error_code(&error) == json_error_numeric_overflow ||
                json_error_code(&error) == json_error_null_byte_in_key);
        return value;
}

static void check_tensor(const struct tensor *tensor, const json_t *expected, uint64_t start) {
        json_auto_t *meta = parse(tensor->meta, strlen(tensor->meta));
        const json_t *offsets = json_object_get(expected, "data_offsets");
        uint64_t begin = (uint64_t)json_integer_value(json_array_get(offsets, 0));

        REQUIRE(json_equal(json_object_get(meta, "dtype"), json_object_get(expected, "dtype")));
        REQUIRE(json_equal(json_object_get(meta, "shape"), json_object_get(expected, "shape")));
        REQUIRE(tensor->position == start + begin);
        REQUIRE(begin + tensor->size == (uint64_t)json_integer_value(json_array_get(offsets, 1)));
}

static bool is_from_other_source(const struct model *model, const char *key, uint32_t source) {
        for (size_t i = 0; i < model->tensors.n; i++)
                if (strcmp(model->tensors.items[i].key, key) == 0)
                        return model->tensors.items[i].source != source &&
                               model->tensors.items[i].is_indexed;
        return false;
}

/* A file's record is no metadata, nor is the one item that save adds beside it. */
static void merge_metadata(json_t *merged, json_t *metadata) {
        json_auto_t *record =
                json_loads(json_string_value(json_object_get(metadata, RECORD_KEY)) ?: "", 0, NULL);

        json_object_del(metadata, RECORD_KEY);
        if (!json_is_false(json_object_get(record, "metadata")) || json_object_size(metadata) != 1)
                json_object_update_missing(merged, metadata);
}

/* Also adds the file's metadata to @merged. False if jansson cannot read the header. */
static bool check_source(const struct model *model, uint32_t index, json_t *merged) {
        const struct source *source = &model->sources.items[index];
        CLEANUP_FREE char *bytes = malloc(source->size);
        struct input file = { (uint8_t *)bytes, source->size };
        json_auto_t *header = NULL;
        uint64_t length, covered;
        json_t *description;
        const char *key;
        size_t n = 0;

        REQUIRE(bytes && pread(source->fd, bytes, source->size, 0) == (ssize_t)source->size);
        length = take_integer(&file, sizeof(length));
        REQUIRE(length <= file.size);
        header = parse((const char *)file.data, length);
        if (!header)
                return false;
        merge_metadata(merged, json_object_get(header, METADATA_KEY));
        json_object_del(header, METADATA_KEY);

        covered = length;
        for (size_t i = 0; i < model->tensors.n; i++) {
                const struct tensor *tensor = &model->tensors.items[i];

                if (tensor->source != index)
                        continue;
                check_tensor(tensor, json_object_get(header, tensor->key), sizeof(length) + length);
                REQUIRE(range_within(tensor->position, tensor->size, source->size));
                covered += tensor->size;
                n++;
        }
        /* A tensor that is left out is one that another shard gave. */
        json_object_foreach (header, key, description) {
                const json_t *offsets = json_object_get(description, "data_offsets");

                if (!is_from_other_source(model, key, index))
                        continue;
                covered += (uint64_t)(json_integer_value(json_array_get(offsets, 1)) -
                                      json_integer_value(json_array_get(offsets, 0)));
                n++;
        }
        REQUIRE(n == json_object_size(header) && covered == file.size);
        return true;
}

static void check_contents(const struct model *model) {
        json_auto_t *expected = json_object(), *actual = NULL;
        bool complete = true;

        for (uint32_t i = 0; i < model->sources.n; i++)
                complete &= check_source(model, i, expected);
        if (model->has_metadata) {
                REQUIRE(text_is_printable(model->metadata));
                actual = parse(model->metadata, strlen(model->metadata));
        }
        REQUIRE(!complete || (actual ? json_equal(actual, expected) : !json_object_size(expected)));
}

static uint64_t footprint(const void *userdata, uint64_t size) {
        return size > 0 ? align_up(size + PADDING, ALIGNMENT) : 0;
}

/* A range that starts and ends within tensors, if they are long enough. */
static void check_fetch(const struct model *model, const uint8_t *expected) {
        uint64_t offset = model->tensors_size / 3, size = model->tensors_size / 2;
        CLEANUP_FREE uint8_t *actual = memset(or_exit(malloc(size + 1)), 1, size);

        REQUIRE(model_fetch(model, offset, actual, size, &(struct error){}) == 0);
        REQUIRE(memcmp(actual, expected + offset, size) == 0);
}

static void check_layout(const struct model *model) {
        CLEANUP_FREE uint8_t *buffer = or_exit(calloc(1, model->tensors_size + 1));
        uint64_t end = 0;

        for (size_t i = 0; i < model->tensors.n; i++) {
                const struct tensor *tensor = &model->tensors.items[i];

                REQUIRE(i == 0 || strcmp(tensor[-1].key, tensor->key) < 0);
                REQUIRE(text_is_utf8(tensor->key));
                REQUIRE(tensor->offset >= end && tensor->offset % ALIGNMENT == 0);
                end = tensor->offset + footprint(NULL, tensor->size);
                if (tensor->size == 0)
                        continue;
                REQUIRE(range_within(tensor->offset, tensor->size, model->tensors_size));
                REQUIRE(source_read(&model->sources.items[tensor->source], tensor->position,
                                    buffer + tensor->offset, tensor->size, &(struct error){}) == 0);
        }
        check_fetch(model, buffer);
}

/* @buffer has all that model_fetch() gives. */
static void check_values(const struct model *model, const struct tensor *tensor, uint8_t *buffer) {
        CLEANUP_FREE uint8_t *values = or_exit(malloc(tensor->size));
        const struct place *place = tensor->place;
        struct view view;

        REQUIRE(source_read(&model->sources.items[tensor->source], tensor->position, values,
                            tensor->size, &(struct error){}) == 0);
        if (place && place->is_scattered) {
                /* Of the exact size, so that a sanitizer sees a stride that leaves it. */
                CLEANUP_FREE uint8_t *entry = or_exit(calloc(1, place->size));

                view_init(&view, place->meta, place->size);
                REQUIRE(view.size == tensor->size);
                view_scatter(&view, entry, 0, values, tensor->size);
                view_gather(&view, entry, 0, values, tensor->size);
        } else if (!place || !place->overlaps) {
                REQUIRE(memcmp(buffer + tensor->offset, values, tensor->size) == 0);
        }
}

static uint64_t extent_of(const struct tensor *tensor) {
        return tensor->place ? tensor->place->size : tensor->size;
}

static bool meets_another(const struct model *model, const struct tensor *tensor) {
        ARRAY_FOREACH (other, &model->tensors)
                if (other != tensor && other->size > 0 &&
                    other->offset < tensor->offset + extent_of(tensor) &&
                    tensor->offset < other->offset + extent_of(other))
                        return true;
        return false;
}

/* Tensors that a record places may overlap, but then they must be known to. */
static void check_places(const struct model *model) {
        CLEANUP_FREE uint8_t *buffer = or_exit(malloc(model->tensors_size + 1));

        REQUIRE(model_fetch(model, 0, buffer, model->tensors_size, &(struct error){}) == 0);
        ARRAY_FOREACH (tensor, &model->tensors) {
                const struct block *home = &model->buffers.items[model_buffer_of(model, tensor)];

                if (tensor->size == 0)
                        continue;
                REQUIRE(range_within(tensor->offset - home->offset, extent_of(tensor), home->size));
                REQUIRE(meets_another(model, tensor) == (tensor->place && tensor->place->overlaps));
                check_values(model, tensor, buffer);
        }
        check_fetch(model, buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        CLEANUP(model_done) struct model model = {};
        struct error error;
        int r;

        if (folder_fd < 0)
                make_folder();
        if (size > 0 && data[0] == '{')
                write_sharded((struct input){ data, size });
        else if (size > 0 && (data[0] == 'C' || data[0] == 'P'))
                write_described((struct input){ data, size });
        else if (size > 0 && data[0] == 'L')
                write_saved((struct input){ data + 1, size - 1 });
        else
                append_to(SINGLE, data, size);
        r = model_read(&model, folder, NULL, &error);
        remove_files();

        if (r < 0) {
                REQUIRE_SENTENCE(r, error.text);
                REQUIRE(strncmp(error.text, folder, strlen(folder)) == 0);
                return 0;
        }
        model_lay_out(&model, footprint, NULL);
        if (size == 0 || data[0] != 'P') /* its keys are not the file's */
                check_contents(&model);
        if (model.places.n == 0)
                check_layout(&model);
        else if (model.tensors_size <= FETCH_MAX)
                check_places(&model);
        return 0;
}
