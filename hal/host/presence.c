/* SPDX-License-Identifier: MIT */

/*
 * The kernel does not tell a client which pages of a mapping exist: mincore() claims all of them in
 * a file that the caller could not open for writing. So a range is touched in steps, each of which
 * would fit even if all its pages were new. Those that exist then take none of the room.
 */

#include "hal/host/presence.h"
#include "base/cgroup.h"
#include "base/text.h"
#include "hal/host/pages.h"

#define UNCHECKED_MAX (2 * MIB) /* well within what cgroup_safe_room() leaves */
#define STEP_MIN MIB
#define STEP_MAX (32 * MIB) /* others in the cgroup may be growing too */
#define WORD_BITS 64
#define PAUSE_USEC 1000
#define PAUSES_MAX 2000 /* a forked child inherits claims that nobody will end */

enum touch {
        TOUCH_ANY,
        TOUCH_DRAFT, /* with huge pages, as all of its segment is going to have pages */
        TOUCH_NEW,   /* likewise, and nobody has used the range yet */
};

/* The driver_data of a mapping whose segment lacked pages. Threads share it. */
struct presence {
        uint64_t n_missing; /* bytes, when it was mapped */
        bool is_draft;
        uint64_t touched[]; /* a bit for each page that is known to exist */
};

/* What this process may have added since it last looked at its cgroup. */
static uint64_t n_unchecked;
/* What its threads have found room for, and may not have touched yet. */
static uint64_t n_claimed;

int presence_reset(struct hal_mapping *mapping, uint64_t n_missing, bool is_draft) {
        size_t n_words = mapping->size / page_size() / WORD_BITS + 1;
        struct presence *presence = mapping->driver_data;

        for (size_t i = 0; presence && n_missing > 0 && i < n_words; i++)
                __atomic_store_n(&presence->touched[i], 0, __ATOMIC_RELAXED);
        if (!presence && n_missing > 0) {
                presence = calloc(1, sizeof(*presence) + n_words * sizeof(uint64_t));
                if (!presence)
                        return -ENOMEM;
                mapping->driver_data = presence;
        }
        if (presence) {
                __atomic_store_n(&presence->n_missing, n_missing, __ATOMIC_RELAXED);
                __atomic_store_n(&presence->is_draft, is_draft, __ATOMIC_RELAXED);
        }
        return 0;
}

/* Where this is 0 somebody else has paid, and making huge pages would move their cost here. */
static uint64_t missing_at_first(const struct hal_mapping *mapping) {
        const struct presence *presence = mapping ? mapping->driver_data : NULL;

        return presence ? __atomic_load_n(&presence->n_missing, __ATOMIC_RELAXED) : 0;
}

void presence_free(struct hal_mapping *mapping) {
        free(TAKE(mapping->driver_data));
}

/* Returns the bytes in the range's pages that had no bit, and with @mark gives them one. */
static uint64_t count_untouched(struct presence *presence, uint64_t offset, uint64_t size,
                                bool mark) {
        unsigned shift = (unsigned)__builtin_ctzll(page_size());
        uint64_t first = offset >> shift, last = (offset + size - 1) >> shift, n = 0;

        for (uint64_t i = first / WORD_BITS; i <= last / WORD_BITS; i++) {
                uint64_t bits = ~__atomic_load_n(&presence->touched[i], __ATOMIC_RELAXED);

                if (i == first / WORD_BITS)
                        bits &= UINT64_MAX << first % WORD_BITS;
                if (i == last / WORD_BITS)
                        bits &= UINT64_MAX >> (WORD_BITS - 1 - last % WORD_BITS);
                if (bits == 0)
                        continue;
                n += (uint64_t)__builtin_popcountll(bits);
                if (mark)
                        __atomic_fetch_or(&presence->touched[i], bits, __ATOMIC_RELAXED);
        }
        return n << shift;
}

static int fault_in(const struct hal_mapping *mapping, uint64_t offset, uint64_t size, bool is_new,
                    struct error *error) {
        uint64_t start = align_down(offset, page_size()), end = offset + size;
        uint8_t *address = mapping->address;

        if (is_new && missing_at_first(mapping) > 0)
                pages_make_huge(address, offset, end);
        /* Existing pages map several times faster for reading, and can then be written too. */
        if (TEMP_FAILURE_RETRY(madvise(address + start, end - start,
                                       is_new ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)) == 0)
                return 0;
        if (errno != EINVAL)
                return fail(
                        error, -ENOMEM,
                        "cannot fault in %s: the machine or this process's cgroup is out of memory",
                        SIZE_TEXT(size));

        /* An older kernel. Reading allocates the page too, and cannot race with a writer. */
        for (; offset < end; offset = align_down(offset, page_size()) + page_size())
                (void)*(volatile uint8_t *)(address + offset);
        return 0;
}

/* Chooses where the next step from @offset towards @end stops. Of the bytes between them, @least
 * are sure to lack pages, and no more than @most do. Other threads have @claimed some room. */
static int plan_step(uint64_t offset, uint64_t end, uint64_t least, uint64_t most, uint64_t claimed,
                     uint64_t *ret_stop, struct error *error) {
        struct cgroup_memory memory = cgroup_own_memory();
        uint64_t room, step = max_u64(STEP_MAX, huge_page_size());

        memory.room -= min_u64(memory.room, claimed);
        room = cgroup_safe_room(memory);
        most = min_u64(most, end - offset);
        if (most > room && (least > room || room < STEP_MIN))
                return cgroup_check_room(memory, most, error);
        if (most > room)
                step = min_u64(step, room);

        *ret_stop = memory.limit == UINT64_MAX ? end : min_u64(offset + step, end);
        if (*ret_stop < end && align_down(*ret_stop, huge_page_size()) > offset)
                *ret_stop = align_down(*ret_stop, huge_page_size());
        return 0;
}

/* Plans a step and takes it. If only other threads' steps are in the way, it waits for them. */
static int take_step(const struct hal_mapping *mapping, uint64_t offset, uint64_t end,
                     uint64_t least, uint64_t most, bool is_new, uint64_t *ret_stop,
                     struct error *error) {
        uint64_t claim = min_u64(most, max_u64(STEP_MAX, huge_page_size()));

        for (unsigned n_pauses = 0;; n_pauses++) {
                uint64_t earlier = __atomic_fetch_add(&n_claimed, claim, __ATOMIC_SEQ_CST);
                uint64_t claimed = n_pauses < PAUSES_MAX ? earlier : 0;
                int r = plan_step(offset, end, least, most, claimed, ret_stop, error);
                bool waits = r < 0 && claimed > 0;

                if (r >= 0)
                        r = fault_in(mapping, offset, *ret_stop - offset, is_new, error);
                __atomic_sub_fetch(&n_claimed, claim, __ATOMIC_SEQ_CST);
                if (!waits)
                        return r;
                usleep(PAUSE_USEC);
        }
}

/* Returns 1 if it had to fault the range in, and 0 if that is safe anyway. */
static int prepare(struct hal_mapping *mapping, uint64_t offset, uint64_t size, enum touch touch,
                   struct error *error) {
        struct presence *presence = mapping->driver_data;
        uint64_t n_missing = missing_at_first(mapping), most, least = 0, stop = 0;

        most = n_missing ? min_u64(n_missing, count_untouched(presence, offset, size, false)) : 0;
        if (most == 0)
                return 0;
        if (__atomic_add_fetch(&n_unchecked, most, __ATOMIC_RELAXED) < UNCHECKED_MAX) {
                count_untouched(presence, offset, size, true);
                return 0;
        }

        /* So large a new buffer has a new segment, and is refused before it crowds the cgroup. */
        if (touch == TOUCH_NEW && size > STEP_MAX / 2)
                least = most - min_u64(most, mapping->size - size);
        for (uint64_t at = offset; at < offset + size; at = stop) {
                int r = take_step(mapping, at, offset + size, at == offset ? least : 0, most,
                                  touch != TOUCH_ANY, &stop, error);

                if (r < 0)
                        return r;
                count_untouched(presence, at, stop - at, true);
        }
        __atomic_store_n(&n_unchecked, 0, __ATOMIC_RELAXED);
        return 1;
}

int presence_prepare(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                     struct error *error) {
        const struct presence *presence = mapping->driver_data;
        uint64_t start = transfer->offset, end = start + transfer->size;
        enum touch touch = TOUCH_ANY;
        int r;

        if (presence && __atomic_load_n(&presence->is_draft, __ATOMIC_RELAXED) &&
            transfer->direction == HAL_WRITE &&
            start < align_down(mapping->size, huge_page_size())) {
                touch = TOUCH_DRAFT;
                start = align_down(start, huge_page_size());
                end = min_u64(align_up(end, huge_page_size()), mapping->size);
        }
        r = prepare(mapping, start, end - start, touch, error);
        return r < 0 ? r : 0;
}

int presence_populate(struct hal_mapping *mapping, uint64_t offset, uint64_t size, bool is_new,
                      struct error *error) {
        int r = prepare(mapping, offset, size, is_new ? TOUCH_NEW : TOUCH_ANY, error);

        return r == 0 ? fault_in(mapping, offset, size, is_new, error) : r < 0 ? r : 0;
}

int presence_back(struct hal_mapping *mapping, const struct hal_handle *handle, uint64_t size,
                  struct error *error) {
        bool makes_huge = missing_at_first(mapping) > 0;
        uint64_t n_missing, at = 0, stop = 0;

        for (; at < size && (n_missing = pages_missing(handle->fd)) > 0; at = stop) {
                int r = plan_step(at, size, n_missing, n_missing, 0, &stop, error);

                if (r >= 0 && makes_huge)
                        pages_make_huge(mapping->address, at, stop);
                if (r < 0 || (r = pages_make(handle->fd, at, stop - at, error)) < 0)
                        return r;
        }
        /* The builder may have touched small pages itself. */
        if (makes_huge)
                pages_make_huge(mapping->address, at, size);
        return 0;
}
