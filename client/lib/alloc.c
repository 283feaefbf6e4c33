/* SPDX-License-Identifier: MIT */

/* Allocating. */

#include "base/clock.h"
#include "client/lib/work.h"

static int request_buffers(shmc *c, struct msg_alloc *request, uint64_t wait_until,
                           struct acquisition *acquisition, shmc_buffer *ret[],
                           struct error *error) {
        CLEANUP(call_end) struct call call = {};
        int r = call_begin(&call, c, PACKET_ALLOC, error);

        if (r < 0)
                return r;
        call.wait_until = wait_until;
        wire_record(call_out(&call), msg_alloc, request);
        for (size_t i = 0; i < acquisition->n; i++)
                wire_put(call_out(&call), msg_number, acquisition->sizes[i]);
        r = call_run(&call, error);
        return r < 0 ? r : buffers_acquire(&call, acquisition, ret, error);
}

static int request_with_retries(shmc *c, struct msg_alloc *request, uint64_t wait_until,
                                struct acquisition *acquisition, shmc_buffer *ret[],
                                struct error *error) {
        /* This connection's own unused mappings may be what takes the room. */
        bool may_be_in_the_way = mappings_pin_idle_memory(c);
        int r = request_buffers(c, request, may_be_in_the_way ? 0 : wait_until, acquisition, ret,
                                error);

        if (may_be_in_the_way && (r == -EDQUOT || r == -ENOMEM)) {
                mappings_drop_idle(c, true);
                r = request_buffers(c, request, wait_until, acquisition, ret, error);
        }
        /* Nobody asked for that guard, so it must not be why the allocation fails. */
        if (r < 0 && r != -ETIMEDOUT && r != -EINTR && acquisition->has_sampled_guard) {
                request->flags |= PROTO_NO_SAMPLE;
                r = request_buffers(c, request, wait_until, acquisition, ret, error);
        }
        return r;
}

static int allocate(shmc *c, size_t n, const uint64_t sizes[],
                    const struct shmc_alloc_options *given, shmc_buffer *ret[],
                    struct error *error) {
        struct shmc_alloc_options options;
        char heap[NAME_ARGUMENT_MAX];
        int r;

        r = connection_check(c, error);
        if (r >= 0)
                r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = proto_check_flags(options.flags, PROTO_ALLOC_FLAGS | PROTO_LIBRARY_FLAGS,
                                      "an allocation", error);
        if (r >= 0)
                r = proto_check_label(options.label, "label", error);
        if (r >= 0)
                r = proto_check_batch(n, error);
        if (r >= 0)
                r = library_resolve_name(options.heap, "heap", heap, error);
        if (r < 0)
                return r;
        if (n > 0 && (!sizes || !ret))
                return library_fail_null(sizes ? "the place for the result" : "the array of sizes",
                                         error);

        work_catch_up();
        mappings_expect_waiter(c, options.wait_usec > 0);
        r = request_with_retries(
                c,
                &(struct msg_alloc){ .heap = heap,
                                     .label = options.label,
                                     .flags = (options.flags & ~PROTO_LIBRARY_FLAGS) |
                                              (c->guards_everything ? PROTO_GUARD : 0),
                                     .alignment = options.alignment,
                                     .guard_size = options.guard_size },
                wait_deadline(options.wait_usec),
                &(struct acquisition){ .n = n, .flags = options.flags, .sizes = sizes }, ret,
                error);
        mappings_expect_waiter(c, -(options.wait_usec > 0));
        return r;
}

int shmc_alloc_many(shmc *c, size_t n, const uint64_t sizes[],
                    const struct shmc_alloc_options *options, shmc_buffer *ret[]) {
        return LIBRARY_CALL(allocate, c, n, sizes, options, ret);
}

int shmc_alloc(shmc *c, uint64_t size, const struct shmc_alloc_options *options,
               shmc_buffer **ret) {
        return LIBRARY_CALL(allocate, c, 1, &size, options, ret);
}
