/* SPDX-License-Identifier: MIT */

/* Released guarded buffers. Their addresses hold no memory, and are kept from reuse so that a late
 * access faults and can be named. */

#include <sys/mman.h>

#include "client/lib/explain.h"
#include "client/lib/fork.h"

/* The oldest goes when either is exceeded, but the newest always stays. */
#define RANGES_MAX 1024
#define ADDRESSES_MAX (16 * GIB)

struct inmate {
        struct region *region;
        struct mapping *mapping;
        unsigned generation;
};

/* Under the process lock */
static struct inmate ring[RANGES_MAX];
static size_t oldest, n_inmates;
static uint64_t n_addresses;

static uint64_t extent(const struct region *region) {
        return region->guarded_end - region->guarded_start;
}

static struct inmate take_oldest(void) {
        struct inmate inmate = ring[oldest];

        oldest = (oldest + 1) % RANGES_MAX;
        n_inmates--;
        n_addresses -= extent(inmate.region);
        return inmate;
}

static void discharge(struct inmate inmate) {
        region_free(inmate.region);
        /* No driver takes back in a child what it gave the parent. */
        if (inmate.generation == fork_generation())
                mapping_free(inmate.mapping);
        else
                free(inmate.mapping);
}

/* Unmapping from the middle of merged host ranges takes one more mapping, so at vm.max_map_count it
 * fails. A device's release() would not tell. */
static bool try_discharge(struct inmate inmate) {
        if (!(inmate.mapping->features & HAL_CPU_ADDRESSABLE)) {
                discharge(inmate);
                return true;
        }
        if (munmap((void *)inmate.region->guarded_start, extent(inmate.region)) < 0)
                return false;
        region_free(inmate.region);
        free(inmate.mapping);
        return true;
}

static void admit(struct inmate newcomer) {
        process_lock();
        while (n_inmates == RANGES_MAX ||
               (n_inmates > 0 && n_addresses + extent(newcomer.region) > ADDRESSES_MAX)) {
                struct inmate inmate = take_oldest();

                process_unlock();
                discharge(inmate);
                process_lock();
        }
        ring[(oldest + n_inmates++) % RANGES_MAX] = newcomer;
        n_addresses += extent(newcomer.region);
        process_unlock();
}

void quarantine_add(struct region *region, struct mapping *mapping) {
        __atomic_store_n(&region->released, true, __ATOMIC_SEQ_CST);
        mapping->device->unmap(&mapping->hal);
        admit((struct inmate){ region, mapping, fork_generation() });
}

bool quarantine_flush(void) {
        bool any = false;

        process_lock();
        for (size_t n_left = n_inmates; n_left > 0 && n_inmates > 0; n_left--) {
                struct inmate inmate = take_oldest();

                process_unlock();
                if (try_discharge(inmate))
                        any = true;
                else
                        admit(inmate);
                process_lock();
        }
        process_unlock();
        return any;
}
