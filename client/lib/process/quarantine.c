/* SPDX-License-Identifier: MIT */

/* The quarantine: a ring of address ranges, of which the oldest is given back first. */

#include <sys/mman.h>

#include "client/lib/process/process.h"
#include "client/lib/process/quarantine.h"

/* The oldest goes when either is exceeded, but the newest always stays. */
#define RANGES_MAX 1024
#define ADDRESSES_MAX (16 * GIB)

struct range {
        struct region *region;
        const struct hal_user *device;
        struct hal_mapping hal;
        unsigned generation;
};

/* Under the process lock */
static struct range ring[RANGES_MAX];
static size_t oldest, n_ranges;
static uint64_t n_addresses;

static uint64_t extent(const struct region *region) {
        return region->guarded_end - region->guarded_start;
}

static struct range take_oldest(void) {
        struct range range = ring[oldest];

        oldest = (oldest + 1) % RANGES_MAX;
        n_ranges--;
        n_addresses -= extent(range.region);
        return range;
}

static void give_back(struct range *range) {
        region_free(range->region);
        /* No driver takes back in a child what it gave the parent. */
        if (range->generation == fork_generation())
                range->device->release(&range->hal);
}

/* Unmapping from the middle of merged host ranges takes one more mapping, so at vm.max_map_count it
 * fails. A device's release() would not tell. */
static bool try_give_back(struct range *range) {
        if (!(range->region->features & HAL_CPU_ADDRESSABLE))
                give_back(range);
        else if (munmap((void *)range->region->guarded_start, extent(range->region)) == 0)
                region_free(range->region);
        else
                return false;
        return true;
}

static void append(struct range newest) {
        pthread_mutex_lock(&process_lock);
        while (n_ranges == RANGES_MAX ||
               (n_ranges > 0 && n_addresses + extent(newest.region) > ADDRESSES_MAX)) {
                struct range range = take_oldest();

                pthread_mutex_unlock(&process_lock);
                give_back(&range);
                pthread_mutex_lock(&process_lock);
        }
        ring[(oldest + n_ranges++) % RANGES_MAX] = newest;
        n_addresses += extent(newest.region);
        pthread_mutex_unlock(&process_lock);
}

void quarantine_add(struct region *region, const struct hal_user *device, struct hal_mapping hal) {
        __atomic_store_n(&region->released, true, __ATOMIC_SEQ_CST);
        device->unmap(&hal);
        append((struct range){ region, device, hal, fork_generation() });
}

bool quarantine_flush(void) {
        bool any = false;

        pthread_mutex_lock(&process_lock);
        for (size_t n_left = n_ranges; n_left > 0 && n_ranges > 0; n_left--) {
                struct range range = take_oldest();

                pthread_mutex_unlock(&process_lock);
                if (try_give_back(&range))
                        any = true;
                else
                        append(range);
                pthread_mutex_lock(&process_lock);
        }
        pthread_mutex_unlock(&process_lock);
        return any;
}
