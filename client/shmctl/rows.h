/* SPDX-License-Identifier: MIT */

/* What several verbs say about the rows of the daemon's listings. */

#pragma once

#include "client/shmclient.h"
#include "client/shmctl/json.h"
#include "client/shmctl/users.h"
#include "proto/listings.h"

static inline const char *refusal_name(size_t reason) {
        static const char *const names[PROTO_N_REFUSALS] = { [PROTO_REFUSAL_QUOTA] = "quota",
                                                             [PROTO_REFUSAL_FULL] = "full",
                                                             [PROTO_REFUSAL_ACCESS] = "access",
                                                             [PROTO_REFUSAL_OTHER] = "other" };

        return names[reason];
}

static inline const char *segment_state_name(uint32_t state) {
        static const char *const names[PROTO_N_SEGMENT_STATES] = {
                [PROTO_SEGMENT_CREATING] = "creating", [PROTO_SEGMENT_USED] = "used",
                [PROTO_SEGMENT_CACHED] = "cached",     [PROTO_SEGMENT_IDLE] = "idle",
                [PROTO_SEGMENT_DYING] = "dying",
        };

        return names[state];
}

static inline const char *version_state_name(uint32_t state) {
        return state == PROTO_VERSION_DRAFT    ? "draft"
               : state == PROTO_VERSION_NEWEST ? "newest"
                                               : "old";
}

static inline const char *resident_state_name(uint32_t state) {
        static const char *const names[PROTO_N_RESIDENT_STATES] = {
                [PROTO_RESIDENT_WAITING] = "waiting",   [PROTO_RESIDENT_LOADING] = "loading",
                [PROTO_RESIDENT_LOADED] = "loaded",     [PROTO_RESIDENT_FAILED] = "failed",
                [PROTO_RESIDENT_UNLINKED] = "unlinked",
        };

        return names[state];
}

/* Of a buffer or a segment. */
static inline bool is_guarded(uint64_t flags) {
        return flags & (PROTO_GUARD | PROTO_GUARD_FRONT | PROTO_SAMPLED);
}

static inline bool heap_is_nearly_full(const struct msg_heap *heap) {
        return heap->used > heap->max_size - heap->max_size / 10;
}

static inline json_t *words_to_json(const char *text) {
        json_t *array = json_array();

        for (size_t n; (n = strcspn(text, " ")) > 0; text += n + (text[n] == ' '))
                json_array_append_new(array, json_stringn(text, n));
        return array;
}

static inline json_t *heap_to_json(const struct msg_heap *heap) {
        return OBJECT(TEXT("name", heap->name), TEXT("device", heap->device),
                      NUMBER("max_size", heap->max_size), NUMBER("min_size", heap->min_size),
                      NUMBER("reserved", heap->reserved), NUMBER("used", heap->used),
                      NUMBER("n_buffers", heap->n_buffers), NUMBER("n_segments", heap->n_segments),
                      NUMBER("uid", heap->uid), TENANT(heap->tenant),
                      { "readers", words_to_json(heap->readers) }, NUMBER("gid", heap->gid),
                      NUMBER("mode", heap->mode), BOOLEAN("guard", heap->flags & SHMC_GUARD),
                      BOOLEAN("trust_readers", heap->flags & SHMC_TRUST_READERS),
                      BOOLEAN("fabric", heap->flags & SHMC_FABRIC));
}
