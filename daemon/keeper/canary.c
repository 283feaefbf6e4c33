/* SPDX-License-Identifier: MIT */

/* Writes and checks the pattern around a guarded buffer. */

#include <string.h>

#include "daemon/keeper/canary.h"

#define CHUNK_MAX (256 * KIB)
#define EACH_BYTE UINT64_C(0x0101010101010101)

/* No byte is 0, 0xff or ASCII, so the commonest stray writes cannot match it by chance. */
static uint64_t canary_word(uint64_t seed, uint64_t index) {
        uint64_t low_bits = scramble(seed + index) & 0x7f * EACH_BYTE;
        uint64_t all_ones = (low_bits + EACH_BYTE) >> 7 & EACH_BYTE;

        return (low_bits ^ all_ones * 0x5a) | 0x80 * EACH_BYTE;
}

/* Makes the pattern for @size bytes from @offset on in @words, and returns where it starts. */
static const uint8_t *make_pattern(uint64_t seed, uint64_t offset, size_t size, uint64_t *words) {
        for (size_t i = 0; i * 8 < offset % 8 + size; i++)
                words[i] = canary_word(seed, offset / 8 + i);
        return (const uint8_t *)words + offset % 8;
}

static void compare(const uint8_t *found, const uint8_t *pattern, uint64_t offset, size_t size,
                    struct keeper_damage *damage) {
        if (memcmp(found, pattern, size) == 0)
                return;
        for (size_t i = 0; i < size; i++)
                if (found[i] != pattern[i]) {
                        if (damage->n_bytes++ == 0)
                                damage->first = offset + i;
                        damage->last = offset + i;
                }
}

/* Writes the pattern, or compares with it if there is a @damage to fill in. */
static int visit(const struct canary_target *target, uint64_t start, uint64_t end,
                 struct keeper_damage *damage, struct error *error) {
        size_t room = min_u64(end - start, CHUNK_MAX) + 2 * sizeof(uint64_t);
        CLEANUP_FREE uint64_t *words = calloc(1, room);
        CLEANUP_FREE uint8_t *found = damage ? malloc(room) : NULL;
        int r = 0;

        if (!words || (damage && !found))
                return fail_oom(error);

        for (uint64_t at = start; r >= 0 && at < end; at += CHUNK_MAX) {
                size_t size = min_u64(end - at, CHUNK_MAX);
                const uint8_t *pattern = make_pattern(target->canary.seed, at, size, words);

                r = target->owner->transfer(target->segment,
                                            damage ? HAL_TRANSFER(HAL_READ, at, size, found)
                                                   : HAL_TRANSFER(HAL_WRITE, at, size, pattern),
                                            error);
                if (damage && r >= 0)
                        compare(found, pattern, at, size, damage);
        }
        return r;
}

static int visit_slack(const struct canary_target *target, struct keeper_damage *damage,
                       struct error *error) {
        const struct keeper_canary *canary = &target->canary;
        int r;

        if (canary->seed == 0)
                return 0;
        r = visit(target, 0, canary->offset, damage, error);
        if (r < 0)
                return r;
        return visit(target, canary->offset + canary->size, target->segment_size, damage, error);
}

int canary_write(const struct canary_target *target, struct error *error) {
        return visit_slack(target, NULL, error);
}

int canary_check(const struct canary_target *target, struct keeper_damage *ret,
                 struct error *error) {
        *ret = (struct keeper_damage){};
        return visit_slack(target, ret, error);
}
