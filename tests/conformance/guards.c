/* SPDX-License-Identifier: MIT */
#include "tests/conformance/target.h"
#include "tests/guards/probe.h"

#define SHAPES_MAX 256

struct shape {
        uint64_t size, flags, alignment, guard_size;
};

static size_t add_sizes_around(uint64_t unit, uint64_t alignment, struct shape shapes[], size_t n) {
        for (uint64_t size = unit - 1; size <= unit + 1; size++) {
                shapes[n++] = (struct shape){ size, SHMC_GUARD, alignment, 0 };
                shapes[n++] = (struct shape){ size, SHMC_GUARD_FRONT, alignment, 0 };
        }
        return n;
}

/* A guarded buffer on a device costs a whole granule, so only host gets every combination. */
static size_t list_shapes(const struct target *t, struct shape shapes[SHAPES_MAX]) {
        const uint64_t units[] = { 1, page_size(), 2 * MIB, 2 * page_size(), 4 * MIB };
        const uint64_t alignments[] = { 1, 8, 512, page_size(), 2 * MIB };
        size_t n = 0;

        for (size_t i = 0; i < (t->is_host ? ARRAY_SIZE(units) : 3); i++)
                for (size_t j = 0; j < (t->is_host ? ARRAY_SIZE(alignments) : 1); j++)
                        n = add_sizes_around(units[i], alignments[j], shapes, n);
        shapes[n++] = (struct shape){ 1000, SHMC_GUARD, 512, 1 };
        shapes[n++] = (struct shape){ 1000, SHMC_GUARD, 2 * MIB, t->granularity + 1 };
        if (t->features & HAL_GUARDS_FAULT)
                shapes[n++] = (struct shape){ 2 * t->granularity + 1, SHMC_GUARD, 1, GIB };
        return n;
}

static shmc_buffer *allocate_shape(struct target *t, const struct shape *shape) {
        t->uses_quarantine = true;
        return ALLOC(t->c, shape->size, .heap = t->heap, .flags = shape->flags,
                     .alignment = shape->alignment, .guard_size = shape->guard_size,
                     .wait_usec = PATIENCE_USEC);
}

static void expect_access(const struct target *t, const shmc_buffer *b, uintptr_t address,
                          enum access expected) {
        /* Straying on a real card would take a kernel. */
        if (!t->is_host && !t->model)
                return;
        for (int write = 0; write <= 1; write++)
                ASSERT((t->is_host ? cpu_access : device_access)(address, write) == expected,
                       "%s at offset %td of %" PRIu64 " bytes with flags %#" PRIx64 " %s",
                       write ? "writing" : "reading", (ptrdiff_t)(address - start_of(b)),
                       shmc_buffer_size(b), shmc_buffer_flags(b),
                       expected == ACCESS_WORKS ? "faults" : "meets no guard");
}

static void examine(const struct target *t, const shmc_buffer *b, const struct shape *shape) {
        uint64_t guard = shape->guard_size ?: page_size();
        uint64_t canary_guard = t->features & HAL_GUARDS_FAULT ? 0 : guard;
        uint64_t padding = hal_padded_size(t->features, shape->size) - shape->size;
        uintptr_t first = start_of(b) - slack_before(b), last = end_of(b) + slack_after(b);

        ASSERT_EQ(shmc_buffer_flags(b), shape->flags | SHMC_GUARD);
        ASSERT_EQ(start_of(b) % shape->alignment, 0);
        ASSERT(slack_before(b) >= canary_guard && slack_after(b) >= canary_guard + padding,
               "the canary is shorter than guard_size and the padding");
        if (shape->flags & SHMC_GUARD_FRONT)
                ASSERT_EQ(slack_before(b), canary_guard);
        else
                ASSERT(slack_after(b) - canary_guard - padding < shape->alignment,
                       "%" PRIu64 " bytes end too far from the rear guard", shape->size);

        for (uintptr_t at = start_of(b); at < end_of(b); at += t->granularity)
                expect_access(t, b, at, ACCESS_WORKS);
        if (shape->size > 0)
                expect_access(t, b, end_of(b) - 1, ACCESS_WORKS);
        if (canary_guard > 0)
                return;
        expect_access(t, b, first - 1, ACCESS_FORBIDDEN);
        expect_access(t, b, first - guard, ACCESS_FORBIDDEN);
        expect_access(t, b, last, ACCESS_FORBIDDEN);
        expect_access(t, b, last + guard - 1, ACCESS_FORBIDDEN);
}

static void release_and_examine(const struct target *t, shmc_buffer *b) {
        uintptr_t address = start_of(b);

        shmc_release(b);
        if (t->features & HAL_KEEPS_ADDRESSES && (t->is_host || t->model))
                ASSERT_EQ((t->is_host ? cpu_access : device_access)(address, false),
                          ACCESS_FORBIDDEN);
}

static void import_each(struct child *parent, void *argument) {
        const struct target *t = argument;
        struct shape shapes[SHAPES_MAX];
        size_t n = list_shapes(t, shapes);
        shmc *c = CONNECT();

        for (size_t i = 0; i < n; i++) {
                shmc_buffer *b = IMPORT(c, hear(parent));

                examine(t, b, &shapes[i]);
                release_and_examine(t, b);
                tell(parent, "done");
        }
}

CONFORMANCE(guards_stand_for_owner_and_importer) {
        struct child *importer = child_start(import_each, t);
        struct shape shapes[SHAPES_MAX];
        size_t n = list_shapes(t, shapes);

        for (size_t i = 0; i < n; i++) {
                shmc_buffer *b = allocate_shape(t, &shapes[i]);

                tell(importer, EXPORT(b));
                examine(t, b, &shapes[i]);
                hear(importer);
                ASSERT_OK(shmc_check(b));
                release_and_examine(t, b);
        }
        child_join(importer);
}

/* The count can only be right if every byte is compared. */
CONFORMANCE(canary_covers_all_slack_and_nothing_else) {
        static const struct shape shapes[] = { { 1001, SHMC_GUARD, 512, 0 },
                                               { 2 * MIB + 3, SHMC_GUARD_FRONT, 1, 0 } };

        for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
                shmc_buffer *b = allocate_shape(t, &shapes[i]);
                int64_t size = (int64_t)shapes[i].size, before = (int64_t)slack_before(b);
                struct msg_damage damage;

                invert(b, 0, shapes[i].size);
                ASSERT_OK(shmc_check(b));

                invert(b, size, 1);
                ASSERT_FAILS(shmc_check(b), -EUCLEAN, "1 byte overwritten up to 1 byte past the");

                invert(b, size + 1, slack_after(b) - 1);
                invert(b, -before, slack_before(b));
                damage = find_damage(t->c, b);
                ASSERT_EQ(damage.n_bytes, slack_before(b) + slack_after(b));
                ASSERT_EQ(damage.first, before > 0 ? -before : size);
                ASSERT_EQ(damage.last, shapes[i].size + slack_after(b) - 1);
                shmc_release(b);
        }
}
