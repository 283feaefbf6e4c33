/* SPDX-License-Identifier: MIT */
#include "daemon/model/layout.h"
#include "tests/support/asserts.h"

static const uint64_t granularities[] = { 4 * KIB, 16 * KIB, 64 * KIB, 2 * MIB };

/* Wide enough that nothing wraps in the test itself. */
typedef unsigned __int128 wide;

#define EXPECT(condition)                                                             \
        ASSERT(condition,                                                             \
               "%s: size %" PRIu64 ", alignment %" PRIu64 ", guard %" PRIu64          \
               ", granularity %" PRIu64 ", front %d, faulting %d",                    \
               #condition, r.size, r.alignment, r.guard_size, r.granularity, r.front, \
               r.guards_fault)

static void examine(struct layout_request r) {
        struct layout l = layout_guarded(&r);
        wide canary = r.guards_fault ? 0 : r.guard_size;
        wide lowest = (canary + r.alignment - 1) / r.alignment * r.alignment;
        wide least = lowest + r.size + canary, end = (wide)l.offset + r.size;

        if (least + r.granularity - 1 > UINT64_MAX) {
                EXPECT(l.segment_size == UINT64_MAX);
                return;
        }
        EXPECT(l.segment_size > 0 && (l.segment_size & (r.granularity - 1)) == 0);
        EXPECT(l.segment_size == r.granularity || l.segment_size - r.granularity < least);
        EXPECT(l.offset % r.alignment == 0);
        EXPECT(l.offset >= canary && end + canary <= l.segment_size);
        if (r.front)
                EXPECT(l.offset - canary < r.alignment);
        else
                EXPECT(l.segment_size - canary - end < r.alignment);

        EXPECT((l.guard_size & (r.granularity - 1)) == 0);
        if (r.guards_fault)
                EXPECT(l.guard_size >= r.guard_size && l.guard_size - r.guard_size < r.granularity);
        else
                EXPECT(l.guard_size == 0);
}

static void examine_size(uint64_t size, uint64_t granularity) {
        const uint64_t guards[] = {
                1, 4 * KIB, granularity - 1, granularity, granularity + 1, GIB
        };

        for (uint64_t alignment = 1; alignment <= 2 * MIB; alignment *= 2)
                for (size_t i = 0; i < ARRAY_SIZE(guards); i++)
                        for (unsigned mode = 0; mode < 4; mode++)
                                examine((struct layout_request){ .size = size,
                                                                 .alignment = alignment,
                                                                 .guard_size = guards[i],
                                                                 .granularity = granularity,
                                                                 .front = mode & 1,
                                                                 .guards_fault = mode & 2 });
}

TEST(guarded_layouts_are_tight_and_never_wrap, .n_loops = ARRAY_SIZE(granularities)) {
        uint64_t granularity = granularities[_i], seed = test_seed(4);
        /* Those below 0 are the very largest. */
        const uint64_t edges[] = { 0,
                                   granularity,
                                   2 * granularity,
                                   2 * MIB,
                                   4 * GIB,
                                   -granularity,
                                   -2 * granularity,
                                   -2 * GIB,
                                   UINT64_C(1) << 63 };

        for (size_t i = 0; i < ARRAY_SIZE(edges); i++)
                for (uint64_t size = edges[i] - 2; size != edges[i] + 3; size++)
                        examine_size(size, granularity);
        for (int i = 0; i < 200; i++)
                examine_size(random_below(&seed, 5 * granularity), granularity);
}

TEST(guarded_layouts_by_example) {
        static const struct {
                struct layout_request request;
                struct layout layout;
        } examples[] = {
                { { 100, 1, 4096, 4 * KIB, false, true }, { 4096, 3996, 4096 } },
                { { 100, 64, 4096, 16 * KIB, false, true }, { 16384, 16256, 16384 } },
                { { 65537, 64, 65537, 64 * KIB, true, true }, { 131072, 0, 131072 } },
                { { 0, 512, 4096, 2 * MIB, false, true }, { 2 * MIB, 2 * MIB, 2 * MIB } },
                { { 2 * MIB, 512, 4096, 2 * MIB, false, false }, { 4 * MIB, 2 * MIB - 4096, 0 } },
        };

        for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
                struct layout layout = layout_guarded(&examples[i].request);

                ck_assert_mem_eq(&layout, &examples[i].layout, sizeof(layout));
        }
}
