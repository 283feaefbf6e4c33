/* SPDX-License-Identifier: MIT */
#include "tests/support/buffers.h"

struct shmc_heap_info heap_info(shmc *c, const char *heap) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };

        ASSERT_OK(shmc_heap_get_info(c, heap, &info));
        return info;
}

struct device_search {
        const char *name;
        struct msg_device found;
};

static int keep_device(const struct msg_device *device, void *userdata) {
        struct device_search *search = userdata;
        struct msg_device *copy = &search->found;
        const char **strings[] = { &copy->name,  &copy->model,   &copy->driver,
                                   &copy->route, &copy->problem, &copy->identity };

        if (strcmp(device->name, search->name) != 0)
                return 0;
        *copy = *device;
        for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
                *strings[i] = format("%s", *strings[i]);
        return 0;
}

struct msg_device device_info(shmc *c, const char *name) {
        struct shmc_heap_info ignored = { .struct_size = sizeof(ignored) };
        struct device_search search = { .name = name };

        /* This waits for a driver that is still loading, and so has listed nothing yet. */
        shmc_heap_get_info(c, format("@%s", name), &ignored);
        WAIT_UNTIL(ASSERT_OK(inspect_devices(c, keep_device, &search)) >= 0 &&
                   (!search.found.name || search.found.state != PROTO_DEVICE_OPENING));
        return search.found;
}

static int keep_status(const struct msg_status *status, void *userdata) {
        struct msg_status *copy = userdata;

        *copy = *status;
        copy->version = format("%s", status->version);
        copy->default_device = format("%s", status->default_device);
        copy->keeper_version = format("%s", status->keeper_version);
        copy->keeper_problem = format("%s", status->keeper_problem);
        return 0;
}

struct msg_status daemon_status(shmc *c) {
        struct msg_status status = {};

        ASSERT_OK(inspect_status(c, keep_status, &status));
        return status;
}

static uint64_t *make_contents(size_t size, uint64_t seed) {
        size_t n_words = size / sizeof(uint64_t) + 1;
        uint64_t *words = calloc(n_words, sizeof(*words));

        ASSERT(words, "out of memory");
        for (size_t i = 0; seed != 0 && i < n_words; i++)
                words[i] = scramble(seed) + i * UINT64_C(0x9e3779b97f4a7c15);
        return words;
}

void fill(shmc_buffer *b, uint64_t seed) {
        size_t size = shmc_buffer_size(b);
        CLEANUP_FREE uint64_t *contents = make_contents(size, seed);

        ASSERT_OK(shmc_write(b, 0, contents, size));
}

bool is_filled(shmc_buffer *b, uint64_t seed) {
        size_t size = shmc_buffer_size(b);
        CLEANUP_FREE uint64_t *expected = make_contents(size, seed);
        /* Starts out different, so that a read that copies nothing cannot pass. */
        CLEANUP_FREE uint64_t *actual = make_contents(size, ~seed);

        ASSERT_OK(shmc_read(b, 0, actual, size));
        return memcmp(actual, expected, size) == 0;
}
