/* SPDX-License-Identifier: MIT */
#include "daemon/keeper/canary.h"

#define CHUNK_MAX (256 * KIB)

/* Never 0, 0xff or ASCII, so the commonest stray writes cannot match it by chance. */
static uint8_t canary_byte(uint64_t seed, uint64_t offset) {
        uint8_t byte = (uint8_t)(scramble(seed + offset / 8) >> (offset % 8 * 8)) | 0x80;

        return byte == 0xff ? 0xa5 : byte;
}

/* Writes the pattern, or compares with it if there is a @damage to fill in. */
static int visit(const struct canary_target *target, uint64_t start, uint64_t end,
                 struct keeper_damage *damage, struct error *error) {
        CLEANUP_FREE uint8_t *chunk = malloc(min_u64(end - start, CHUNK_MAX) + 1);
        uint64_t seed = target->canary.seed;
        int r = 0;

        if (!chunk)
                return fail_oom(error);

        for (uint64_t at = start; r >= 0 && at < end; at += CHUNK_MAX) {
                size_t size = min_u64(end - at, CHUNK_MAX);

                if (!damage) {
                        for (size_t i = 0; i < size; i++)
                                chunk[i] = canary_byte(seed, at + i);
                        r = target->owner->write(target->segment, at, chunk, size, error);
                        continue;
                }

                r = target->owner->read(target->segment, at, chunk, size, error);
                for (size_t i = 0; r >= 0 && i < size; i++)
                        if (chunk[i] != canary_byte(seed, at + i)) {
                                if (damage->n_bytes++ == 0)
                                        damage->first = at + i;
                                damage->last = at + i;
                        }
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
