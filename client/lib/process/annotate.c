/* SPDX-License-Identifier: MIT */

/* Marks ranges as usable or not, for whichever memory checker is present. */

#include "client/lib/process/annotate.h"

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

static void mark(uintptr_t start, uintptr_t end, bool usable) {
        if (start >= end)
                return;
        if (usable) {
                if (__asan_unpoison_memory_region)
                        __asan_unpoison_memory_region((void *)start, end - start);
                (void)VALGRIND_MAKE_MEM_DEFINED(start, end - start);
        } else {
                if (__asan_poison_memory_region)
                        __asan_poison_memory_region((void *)start, end - start);
                (void)VALGRIND_MAKE_MEM_NOACCESS(start, end - start);
        }
}

struct annotation annotate_segment(uintptr_t address, uint64_t size, bool is_packed) {
        struct annotation segment = { address, address + size };

        if (!__asan_poison_memory_region && !RUNNING_ON_VALGRIND)
                return (struct annotation){};
        /* A huge buffer's shadow would be costly, and only its last page has any slack. */
        if (!is_packed)
                segment.start += align_down(size - 1, page_size());
        mark(segment.start, segment.end, false);
        return segment;
}

void annotate_buffer(struct annotation segment, uintptr_t address, uint64_t size) {
        if (segment.end == 0)
                return;
        /* An earlier buffer here may have been longer. The body comes second, because it shares a
         * shadow byte with the slack and must win. */
        mark(address + size,
             min_u64(align_up(address + max_u64(size, 1), HOST_QUANTUM), segment.end), false);
        mark(max_u64(address, segment.start), address + size, true);
}

void annotate_clear(struct annotation segment) {
        mark(segment.start, segment.end, true);
}
