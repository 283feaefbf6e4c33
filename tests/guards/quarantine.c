/* SPDX-License-Identifier: MIT */
#include <sys/mman.h>

#include "tests/guards/probe.h"

#define RANGES_MAX 1024

static shmc *start(void) {
        return daemon_connect(DAEMON_START(.config = "[Heap small]\nMaxSize=1M\n"));
}

/* Whether @address is still put down to that buffer. A later one may have taken its place. */
static bool is_remembered(shmc *c, uintptr_t address, uint64_t id) {
        char text[512];

        return shmc_explain(c, (void *)address, text, sizeof(text)) >= 0 &&
               strstr(text, format("use after release: offset 0 of buffer %" PRIu64 " ", id));
}

static bool is_reserved(uintptr_t address) {
        return msync((void *)align_down(address, page_size()), 1, MS_ASYNC) == 0;
}

/* Releases one more than fits. */
static void overflow(size_t n_fitting, uint64_t guard_size) {
        uintptr_t *addresses = test_alloc((n_fitting + 1) * sizeof(*addresses));
        uint64_t *ids = test_alloc((n_fitting + 1) * sizeof(*ids));
        shmc *c = start();

        for (size_t i = 0; i <= n_fitting; i++) {
                shmc_buffer *b = ALLOC(c, 1, .heap = "small", .flags = SHMC_GUARD,
                                       .guard_size = guard_size, .wait_usec = PATIENCE_USEC);

                ASSERT(i == 0 || is_remembered(c, addresses[0], ids[0]), "gone after %zu", i);
                addresses[i] = start_of(b);
                ids[i] = shmc_buffer_id(b);
                shmc_release(b);
        }

        ASSERT(!is_reserved(addresses[0]), "the oldest range is still reserved");
        ASSERT(!is_remembered(c, addresses[0], ids[0]), "the oldest buffer is still named");
        for (size_t i = 1; i <= n_fitting; i++) {
                ASSERT_EQ(cpu_access(addresses[i], i % 2), ACCESS_FORBIDDEN);
                ASSERT(is_remembered(c, addresses[i], ids[i]), "number %zu is forgotten", i);
        }

        /* It holds addresses, and no memory. */
        ASSERT_EQ(count_mappings("/memfd:"), 0);
        drain_heap(c, "small");
        shmc_disconnect(c);
}

TEST(quarantine_holds_1024_ranges) {
        overflow(RANGES_MAX, 0);
}

TEST(quarantine_holds_16_gib_of_addresses) {
        overflow(7, GIB);
}

TEST(range_stays_usable_until_its_last_reference_here_goes) {
        shmc *c = start();
        shmc_buffer *b = ALLOC(c, 100, .flags = SHMC_GUARD), *again = IMPORT(c, EXPORT(b));
        uintptr_t address = start_of(again);
        uint64_t id = shmc_buffer_id(b);

        shmc_release(b);
        ASSERT_EQ(cpu_access(address, true), ACCESS_WORKS);
        ASSERT(!is_remembered(c, address, id), "a live buffer is called released");
        shmc_release(again);
        shmc_disconnect(c);
        ASSERT_EQ(cpu_access(address, false), ACCESS_FORBIDDEN);
        ASSERT(is_remembered(NULL, address, id), "it went with the connection");
}
