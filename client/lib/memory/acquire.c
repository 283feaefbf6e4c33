/* SPDX-License-Identifier: MIT */

/* From a reply to buffers that are checked, mapped and ready for use. */

#include <string.h>

#include "base/text.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/session.h"
#include "proto/token.h"

/* Beside a caller's flags: the buffer has just been allocated. */
#define BUFFER_IS_NEW (UINT64_C(1) << 62)
/* Those of a reference's flags that come from the caller, and not from the daemon. */
#define OWN_FLAGS (PROTO_NO_MAP | PROTO_LIBRARY_FLAGS)

/* Leaves its strings to be filled in. */
static shmc_buffer *buffer_new(struct call *call, const struct msg_buffer *record, uint64_t flags,
                               size_t strings_size) {
        shmc_buffer *b = malloc(sizeof(*b) + strings_size);

        if (!b)
                return NULL;
        *b = (shmc_buffer){ .region = { .size = record->size,
                                        .id = record->id,
                                        .flags = record->flags | (flags & OWN_FLAGS),
                                        .features = record->features,
                                        .allocator_pid = record->allocator_pid },
                            .c = call->c,
                            .epoch = call->epoch,
                            .offset = record->offset };
        list_init(&b->set_link);
        session_ref(call->c);
        return b;
}

/* The daemon here knows nothing of another server's segment, so the token stands in for a grant. */
static int grant_from_token(const char *text, const struct msg_buffer *record, uint64_t epoch,
                            struct grant *ret, struct error *error) {
        struct token_text token;

        if (!text || token_parse(text, &token, error) < 0 || !token.fabric)
                return library_fail_reply(error);
        *ret = (struct grant){ .record = { .segment = record->segment,
                                           .size = token.segment_size,
                                           .alignment = PROTO_ALIGNMENT_MAX,
                                           .writable = !(record->flags & PROTO_READ_ONLY),
                                           .handle = token.handle },
                               .epoch = epoch };
        return 0;
}

static int list_region(shmc_buffer *b, struct error *error) {
        const struct hal_mapping *hal = &b->mapping->hal;
        struct region *region = &b->region;

        region->address = (uintptr_t)hal->address + b->offset;
        region->guarded_start = (uintptr_t)hal->address - hal->guard_size;
        region->guarded_end = (uintptr_t)hal->address + hal->size + hal->guard_size;
        region->guard_size = hal->guard_size;
        /* A child holds a set's buffers through their version; see set_let_children_hold(). */
        if (!(b->mapping->flags & (MAPPING_EXCLUSIVE | PROTO_NO_INHERIT)) &&
            b->mapping->features & HAL_CPU_ADDRESSABLE)
                region->inherited =
                        (struct msg_inherited){ .id = region->id,
                                                .writable = buffer_reference(b).writable };
        region_list(region);

        if (!range_within(b->offset, region->size, hal->size))
                return library_fail_reply(error);
        annotate_buffer(b->mapping->annotation, region->address, region->size);
        return 0;
}

int buffer_prepare(shmc_buffer *b, uint64_t flags, struct error *error) {
        struct mapping *mapping = b->mapping;
        int r = 0;

        if (!mapping || b->region.size == 0)
                return 0;
        if (flags & PROTO_POPULATE && mapping->device->populate)
                r = mapping->device->populate(&mapping->hal, b->offset, b->region.size,
                                              flags & BUFFER_IS_NEW, error);
        /* A segment that is not packed is new, and so zero already. */
        if (r >= 0 && flags & PROTO_ZERO && b->region.flags & PROTO_PACKED)
                r = mapping->device->transfer(
                        &mapping->hal, HAL_TRANSFER(HAL_CLEAR, b->offset, b->region.size, NULL),
                        error);
        return r;
}

static int check_record(const struct msg_buffer *record, uint64_t flags,
                        struct hal_name *ret_device, struct error *error) {
        if (!text_is_printable(record->heap) || !text_is_printable(record->label) ||
            !text_is_printable(record->identity) ||
            record->flags & (OWN_FLAGS | MAPPING_EXCLUSIVE) ||
            (record->flags & PROTO_PACKED && record->flags & (PROTO_GUARD | PROTO_REMOTE)) ||
            (flags & MAPPING_EXCLUSIVE &&
             (record->offset != 0 ||
              record->flags & (PROTO_PACKED | PROTO_GUARD | PROTO_REMOTE))) ||
            (flags & PROTO_READ_ONLY && !(record->flags & PROTO_READ_ONLY)))
                return library_fail_reply(error);

        if (hal_name_parse(record->device, ret_device, error) >= 0)
                return 0;
        if (error->code != -ENODEV)
                return library_fail_reply(error);
        if (flags & PROTO_NO_MAP)
                return 0;
        return fail(error, -ENODEV,
                    "this libshmclient is too old to map memory of %.64s: upgrade it",
                    record->device);
}

int buffer_make(struct call *call, struct msg_buffer *record, uint64_t flags, struct grant *grant,
                shmc_buffer **ret, struct error *error) {
        size_t size = strlen(record->device) + strlen(record->heap) + strlen(record->label) + 3;
        struct hal_name device = {};
        int r = check_record(record, flags, &device, error);
        shmc_buffer *b;
        char *next;

        if (r < 0)
                return r;
        b = *ret = buffer_new(call, record, flags, size);
        if (!b)
                return fail_oom(error);
        b->region.heap = next = stpcpy(b->strings, record->device) + 1;
        b->region.label = next = stpcpy(next, record->heap) + 1;
        stpcpy(next, record->label);
        if (flags & PROTO_NO_MAP)
                return 0;
        record->flags |= flags & (MAPPING_EXCLUSIVE |
                                  (record->features & HAL_CPU_ADDRESSABLE ? PROTO_NO_INHERIT : 0));
        r = mapping_acquire(call->c, call->epoch, record, device, grant, &b->mapping, error);
        return r < 0 ? r : list_region(b, error) ?: buffer_prepare(b, flags, error);
}

int buffer_remap(shmc_buffer *b, uint64_t epoch, const struct msg_buffer *record,
                 struct error *error) {
        uint64_t own = b->region.flags & OWN_FLAGS;
        struct hal_name device;
        int r;

        r = check_record(record, MAPPING_EXCLUSIVE | own, &device, error);
        if (r >= 0 && b->mapping)
                r = mapping_replace(b->c, b->mapping, record, error);
        if (r < 0)
                return r;
        b->epoch = epoch;
        b->region.is_vacant = false;
        b->region.id = record->id;
        b->region.flags = record->flags | own;
        b->region.allocator_pid = record->allocator_pid;
        return 0;
}

/* Most buffers of a batch lie in the same packed segment as the one before, with the same label. */
static bool is_alike(const shmc_buffer *b, const struct msg_buffer *record) {
        return b && b->mapping && record->flags & PROTO_PACKED &&
               record->segment == b->mapping->segment &&
               record->flags == (b->region.flags & ~OWN_FLAGS) &&
               strcmp(record->label, b->region.label) == 0;
}

/* Taking the strings and the mapping from @other saves a batch a third of this side's work. */
static int buffer_make_beside(struct call *call, const struct msg_buffer *record, uint64_t flags,
                              const shmc_buffer *other, shmc_buffer **ret, struct error *error) {
        size_t label = (size_t)(other->region.label - other->strings);
        size_t size = label + strlen(other->region.label) + 1;
        shmc_buffer *b = *ret = buffer_new(call, record, flags, size);

        if (!b)
                return fail_oom(error);
        memcpy(b->strings, other->strings, size);
        b->region.heap = b->strings + (other->region.heap - other->strings);
        b->region.label = b->strings + label;
        b->mapping = other->mapping;
        b->mapping->n_users++;
        return list_region(b, error) ?: buffer_prepare(b, flags, error);
}

/* @previous is NULL for the first. *@ret may be set even if this fails. */
static int acquire_one(struct call *call, struct acquisition *acquisition, size_t index,
                       struct grant *grant, const shmc_buffer *previous, shmc_buffer **ret,
                       struct error *error) {
        struct msg_buffer record;
        struct grant remote;

        if (wire_record(&call->in, msg_buffer, &record) < 0 ||
            (acquisition->sizes && (record.size != acquisition->sizes[index] ||
                                    record.flags & (PROTO_READ_ONLY | PROTO_REMOTE))))
                return library_fail_reply(error);
        if (is_alike(previous, &record))
                return buffer_make_beside(call, &record, acquisition->flags, previous, ret, error);

        acquisition->has_sampled_guard |= (record.flags & PROTO_SAMPLED) != 0;
        if (record.flags & PROTO_REMOTE) {
                grant = &remote;
                if (grant_from_token(acquisition->tokens[index], &record, call->epoch, grant,
                                     error) < 0)
                        return error->code;
        }
        return buffer_make(call, &record, acquisition->flags, grant, ret, error);
}

int buffers_acquire(struct call *call, struct acquisition *acquisition, struct error *error) {
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        struct release_batch batch;
        struct grant grant;
        size_t n = 0;
        int r = call_run(call, error) ?: grant_read(call, &grant, error);

        if (r < 0) {
                call_undo(call, false);
                return r;
        }
        if (acquisition->sizes)
                acquisition->flags |= BUFFER_IS_NEW;
        for (; r >= 0 && n < acquisition->n; n++) {
                buffers[n] = NULL;
                r = acquire_one(call, acquisition, n, &grant, n > 0 ? buffers[n - 1] : NULL,
                                &buffers[n], error);
        }
        grant_give_back(call->c, &grant);
        if (r >= 0) {
                for (size_t i = 0; i < n; i++)
                        acquisition->ret[i] = buffers[i];
                return 0;
        }

        batch.n_buffers = 0;
        for (size_t i = 0; i < n && buffers[i]; i++)
                release_add(&batch, buffers[i], false);
        release_flush(&batch);
        call_undo(call, true);
        return r;
}
