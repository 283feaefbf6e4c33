/* SPDX-License-Identifier: MIT */

/* Numbers the generations of a process, through a page that the kernel wipes in every child. */

#include <sys/mman.h>

#include "base/util.h"
#include "client/lib/process/process.h"

pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;

/* The current generation, or 0 in a child that has not looked yet. The kernel zeroes its page. */
static unsigned fallback_marker, *marker = &fallback_marker;
static unsigned n_generations;

unsigned fork_generation(void) {
        unsigned generation = __atomic_load_n(marker, __ATOMIC_RELAXED), next;

        if (generation != 0)
                return generation;
        next = __atomic_add_fetch(&n_generations, 1, __ATOMIC_RELAXED);
        return __atomic_compare_exchange_n(marker, &generation, next, false, __ATOMIC_RELAXED,
                                           __ATOMIC_RELAXED)
                       ? next
                       : generation;
}

void fork_start_generation(void) {
        *marker = 0;
}

void fork_set_up_generations(void) {
        void *page =
                mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (page != MAP_FAILED) {
                madvise(page, page_size(), MADV_WIPEONFORK);
                marker = page;
        }
}
