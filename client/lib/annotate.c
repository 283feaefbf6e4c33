/* SPDX-License-Identifier: MIT */
#include "client/lib/annotate.h"

#ifdef HAVE_VALGRIND_MEMCHECK_H
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_NOACCESS(address, size) 0
#define VALGRIND_MAKE_MEM_DEFINED(address, size) 0
#endif

#define HOST_QUANTUM 64 /* packed buffers start at multiples of this */

/* Weak, so that they are NULL unless the program brings the sanitizer's runtime. */
void __asan_poison_memory_region(const volatile void *address, size_t size) __attribute__((weak));
void __asan_unpoison_memory_region(const volatile void *address, size_t size) __attribute__((weak));

static void mark(const struct mapping *mapping, uint64_t offset, uint64_t size, bool usable) {
        const uint8_t *address = (const uint8_t *)mapping->hal.address + offset;

        if (usable) {
                if (__asan_unpoison_memory_region)
                        __asan_unpoison_memory_region(address, size);
                (void)VALGRIND_MAKE_MEM_DEFINED(address, size);
        } else {
                if (__asan_poison_memory_region)
                        __asan_poison_memory_region(address, size);
                (void)VALGRIND_MAKE_MEM_NOACCESS(address, size);
        }
}

/* Any other segment has only its tail marked, which spares the shadow of a huge buffer. */
static uint64_t marked_from(const struct mapping *mapping) {
        return mapping->flags & PROTO_PACKED ? 0 : align_down(mapping->hal.size - 1, page_size());
}

void annotate_mapped(struct mapping *mapping) {
        mapping->is_annotated = (__asan_poison_memory_region || RUNNING_ON_VALGRIND) &&
                                mapping->features & HAL_CPU_ADDRESSABLE &&
                                !(mapping->flags & PROTO_GUARD);
        if (mapping->is_annotated)
                mark(mapping, marked_from(mapping), mapping->hal.size - marked_from(mapping),
                     false);
}

void annotate_buffer(const struct mapping *mapping, uint64_t offset, uint64_t size) {
        uint64_t start, end = offset + size, slack_end;

        if (!mapping->is_annotated)
                return;
        start = max_u64(offset, marked_from(mapping));
        slack_end = min_u64(align_up(offset + max_u64(size, 1), HOST_QUANTUM), mapping->hal.size);

        /* An earlier buffer here may have been longer. The body comes second, because it shares a
         * shadow byte with the slack and must win. */
        mark(mapping, end, slack_end - end, false);
        if (start < end)
                mark(mapping, start, end - start, true);
}

void annotate_unmapping(const struct mapping *mapping) {
        if (mapping->is_annotated)
                mark(mapping, marked_from(mapping), mapping->hal.size - marked_from(mapping), true);
}
