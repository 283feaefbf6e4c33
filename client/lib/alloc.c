/* SPDX-License-Identifier: MIT */

/* Public calls: allocating. */

#include "client/lib/alloc.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/work.h"

int alloc_read_options(const struct shmc_alloc_options *given, uint64_t allowed, const char *what,
                       struct shmc_alloc_options *ret, char heap[NAME_ARGUMENT_MAX],
                       struct error *error) {
        int r = library_read_options(given, ret, sizeof(*ret), error);

        if (r >= 0)
                r = proto_check_flags(ret->flags, allowed | PROTO_LIBRARY_FLAGS, what, error);
        if (r >= 0)
                r = proto_check_label(ret->label, "label", error);
        if (r >= 0)
                r = library_resolve_name(ret->heap, "heap", heap, error);
        ret->heap = heap;
        return r;
}

static int request_buffers(shmc *c, struct msg_alloc *request, uint64_t wait_until,
                           struct acquisition *acquisition, struct error *error) {
        CALL(call, c, PACKET_ALLOC);

        call.wait_until = wait_until;
        wire_record(&call.out, msg_alloc, request);
        for (size_t i = 0; i < acquisition->n; i++)
                wire_put(&call.out, msg_number, acquisition->sizes[i]);
        return buffers_acquire(&call, acquisition, error);
}

int alloc_buffers(shmc *c, size_t n, const uint64_t sizes[],
                  const struct shmc_alloc_options *options, shmc_buffer *ret[],
                  struct error *error) {
        struct acquisition acquisition = { n, options->flags, .sizes = sizes, .ret = ret };
        struct msg_alloc request = { .heap = options->heap,
                                     .label = options->label,
                                     .flags = (options->flags & ~PROTO_LIBRARY_FLAGS) |
                                              (c->guards_everything ? PROTO_GUARD : 0),
                                     .alignment = options->alignment,
                                     .guard_size = options->guard_size };
        uint64_t wait_until;
        bool may_be_in_the_way;
        int r;

        work_catch_up();
        wait_until = wait_deadline(options->wait_usec);
        mappings_count_waiter(c, wait_until > 0);
        /* This connection's own unused mappings may be what takes the room, or holds up a drain. */
        may_be_in_the_way = mappings_pin_idle_memory(c);
        r = request_buffers(c, &request, may_be_in_the_way ? 0 : wait_until, &acquisition, error);
        if (may_be_in_the_way && (r == -EDQUOT || r == -ENOMEM || r == -ENODEV)) {
                mappings_drop_idle(c, true);
                r = request_buffers(c, &request, wait_until, &acquisition, error);
        }
        /* Nobody asked for that guard, so it must not be why the allocation fails. */
        if (r < 0 && r != -ETIMEDOUT && r != -EINTR && acquisition.has_sampled_guard) {
                request.flags |= PROTO_NO_SAMPLE;
                r = request_buffers(c, &request, wait_until, &acquisition, error);
        }
        mappings_count_waiter(c, -(wait_until > 0));
        return r;
}

static int allocate(shmc *c, size_t n, const uint64_t sizes[],
                    const struct shmc_alloc_options *given, shmc_buffer *ret[],
                    struct error *error) {
        struct shmc_alloc_options options;
        char heap[NAME_ARGUMENT_MAX];
        int r = connection_check(c, error);

        if (r >= 0)
                r = alloc_read_options(given, PROTO_ALLOC_FLAGS, "an allocation", &options, heap,
                                       error);
        if (r >= 0)
                r = proto_check_batch(n, error);
        if (r < 0)
                return r;
        if (n > 0 && (!sizes || !ret))
                return library_fail_null(sizes ? "the place for the result" : "the array of sizes",
                                         error);
        return alloc_buffers(c, n, sizes, &options, ret, error);
}

int shmc_alloc_many(shmc *c, size_t n, const uint64_t sizes[],
                    const struct shmc_alloc_options *options, shmc_buffer *ret[]) {
        return LIBRARY_CALL(allocate, c, n, sizes, options, ret);
}

int shmc_alloc(shmc *c, uint64_t size, const struct shmc_alloc_options *options,
               shmc_buffer **ret) {
        return LIBRARY_CALL(allocate, c, 1, &size, options, ret);
}
