/* SPDX-License-Identifier: MIT */

/* Scope-based clean-up and checked arithmetic. */

#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
        ((type *)member_to_container(pointer, offsetof(type, member)))
#define PRINTF(format_index, first_argument) \
        __attribute__((format(printf, format_index, first_argument)))

#define CLEANUP(function) __attribute__((cleanup(function)))
#define CLEANUP_FREE CLEANUP(freep)
#define CLEANUP_CLOSE CLEANUP(closep)

/* Defines FUNCTIONp(), for use with CLEANUP(), from a destructor. */
#define DEFINE_CLEANUP(type, function)                                                 \
        static inline __attribute__((unused)) void function##p(type *p /* NOLINT */) { \
                if (*p)                                                                \
                        function(*p);                                                  \
        }

/* Moves a pointer out of a variable, so that the variable's clean-up leaves it alone. */
#define TAKE(variable)                                    \
        ({                                                \
                __typeof__(variable) taken_ = (variable); \
                (variable) = NULL;                        \
                taken_;                                   \
        })

static inline void *member_to_container(const void *member, size_t offset) {
        return member ? (char *)member - offset : NULL;
}

static inline void freep(void *p) {
        free(*(void **)p);
}

/* Closes *fd if it is open and marks it closed. errno is preserved. */
static inline void closep(int *fd) {
        if (*fd >= 0) {
                int saved = errno;

                close(*fd);
                errno = saved;
        }
        *fd = -1;
}

static inline int take_fd(int *fd) {
        int taken = *fd;

        *fd = -1;
        return taken;
}

/* -errno, and provably negative. */
static inline int negative_errno(void) {
        int r = -errno;

        return r < 0 ? r : -EIO;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
        return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
        return a > b ? a : b;
}

static inline int compare_u64(uint64_t a, uint64_t b) {
        return (a > b) - (a < b);
}

/* For qsort() and bsearch(). */
static inline int compare_u32(const void *a, const void *b) {
        return compare_u64(*(const uint32_t *)a, *(const uint32_t *)b);
}

static inline bool is_power_of_two(uint64_t n) {
        return n != 0 && (n & (n - 1)) == 0;
}

static inline uint64_t sub_saturating(uint64_t a, uint64_t b) {
        return a > b ? a - b : 0;
}

/* Sums stop at UINT64_MAX, which is past every limit and means "never" as a time. */
static inline uint64_t add_saturating(uint64_t a, uint64_t b) {
        uint64_t sum;

        return __builtin_add_overflow(a, b, &sum) ? UINT64_MAX : sum;
}

static inline uint64_t align_down(uint64_t n, uint64_t power_of_two) {
        return n & ~(power_of_two - 1);
}

/* Stops at UINT64_MAX likewise. */
static inline uint64_t align_up(uint64_t n, uint64_t power_of_two) {
        uint64_t sum;

        if (__builtin_add_overflow(n, power_of_two - 1, &sum))
                return UINT64_MAX;
        return align_down(sum, power_of_two);
}

/* Whether [offset, offset + size) lies within [0, total). */
static inline bool range_within(uint64_t offset, uint64_t size, uint64_t total) {
        return offset <= total && size <= total - offset;
}

/* A bijective scrambler for seeds and checksums; not for secrets. */
static inline uint64_t scramble(uint64_t x) {
        x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
        x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
        return x ^ (x >> 31);
}

static inline uint64_t page_size(void) {
        return (uint64_t)sysconf(_SC_PAGESIZE);
}
