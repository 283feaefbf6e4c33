/* SPDX-License-Identifier: MIT */

/* The arithmetic of guards. */

#include "daemon/model/layout.h"

struct layout layout_guarded(const struct layout_request *request) {
        uint64_t inner_guard = request->guards_fault ? 0 : request->guard_size;
        uint64_t lowest = align_up(inner_guard, request->alignment);
        uint64_t needed = add_saturating(add_saturating(lowest, request->size), inner_guard);
        struct layout layout = {
                .segment_size = align_up(max_u64(needed, 1), request->granularity),
                .offset = lowest,
        };

        if (request->guards_fault)
                layout.guard_size = align_up(request->guard_size, request->granularity);
        if (!request->front && layout.segment_size != UINT64_MAX)
                layout.offset = align_down(layout.segment_size - inner_guard - request->size,
                                           request->alignment);
        return layout;
}
