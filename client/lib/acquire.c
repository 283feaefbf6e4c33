/* SPDX-License-Identifier: MIT */

/* From a reply to buffers that are ready for use. */

#include <string.h>

#include "base/text.h"
#include "client/lib/annotate.h"
#include "client/lib/buffer.h"
#include "proto/token.h"

/* Beside a caller's flags: the buffer has just been allocated. */
#define BUFFER_IS_NEW (UINT64_C(1) << 62)
/* Those of a reference's flags that come from the caller, and not from the daemon. */
#define OWN_FLAGS (PROTO_NO_MAP | PROTO_LIBRARY_FLAGS)

static shmc_buffer *buffer_new(struct call *call, const struct msg_buffer *record, uint64_t flags) {
        size_t device_size = strlen(record->device) + 1, heap_size = strlen(record->heap) + 1;
        size_t label_size = strlen(record->label) + 1;
        shmc_buffer *b = malloc(sizeof(*b) + device_size + heap_size + label_size);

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
        memcpy(b->strings, record->device, device_size);
        b->region.heap = memcpy(b->strings + device_size, record->heap, heap_size);
        b->region.label = memcpy(b->strings + device_size + heap_size, record->label, label_size);
        list_init(&b->set_link);
        connection_ref(call->c, 1);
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

/* It has its mapping. */
static int place_buffer(shmc_buffer *b, struct error *error) {
        const struct hal_mapping *hal = &b->mapping->hal;
        struct region *region = &b->region;

        region->address = (uintptr_t)hal->address + b->offset;
        region->guarded_start = (uintptr_t)hal->address - hal->guard_size;
        region->guarded_end = (uintptr_t)hal->address + hal->size + hal->guard_size;
        region->guard_size = hal->guard_size;
        /* A set sees to its own. */
        if (!(b->mapping->flags & (MAPPING_EXCLUSIVE | PROTO_NO_INHERIT)) &&
            b->mapping->features & HAL_CPU_ADDRESSABLE)
                region->inherited =
                        (struct msg_inherited){ .id = region->id,
                                                .writable = buffer_reference(b).writable };
        region_list(region);

        if (!range_within(b->offset, region->size, hal->size))
                return library_fail_reply(error);
        annotate_buffer(b->mapping, b->offset, region->size);
        return 0;
}

static int map_buffer(shmc_buffer *b, const struct msg_buffer *record, struct hal_name device,
                      struct grant *grant, struct error *error) {
        struct mapping *mapping;
        int r = mapping_acquire(b->c, b->epoch, record, device, grant, &mapping, error);

        if (r < 0)
                return r;
        b->mapping = mapping;
        return place_buffer(b, error);
}

int buffer_prepare(shmc_buffer *b, uint64_t flags, struct error *error) {
        struct mapping *mapping = b->mapping;
        int r = 0;

        if (!mapping || b->region.size == 0)
                return 0;
        if (flags & PROTO_POPULATE && mapping->device->populate)
                r = mapping->device->populate(&mapping->hal, b->offset, b->region.size,
                                              flags & BUFFER_IS_NEW, error);
        /* Any other segment is new. */
        if (r >= 0 && flags & PROTO_ZERO && b->region.flags & PROTO_PACKED)
                r = mapping->device->clear(&mapping->hal, b->offset, b->region.size, error);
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
        struct hal_name device = {};
        int r = check_record(record, flags, &device, error);

        if (r < 0)
                return r;
        *ret = buffer_new(call, record, flags);
        if (!*ret)
                return fail_oom(error);
        if (flags & PROTO_NO_MAP)
                return 0;
        record->flags |= flags & (MAPPING_EXCLUSIVE |
                                  (record->features & HAL_CPU_ADDRESSABLE ? PROTO_NO_INHERIT : 0));
        return map_buffer(*ret, record, device, grant, error) ?: buffer_prepare(*ret, flags, error);
}

int buffer_remap(shmc_buffer *b, uint64_t epoch, const struct msg_buffer *record,
                 struct error *error) {
        uint64_t own = b->region.flags & OWN_FLAGS;
        struct hal_name device;
        int r;

        r = check_record(record, MAPPING_EXCLUSIVE | own, &device, error);
        if (r >= 0 && b->mapping)
                r = mapping_replace(b->c, b->mapping, record, device, error);
        if (r < 0)
                return r;
        b->epoch = epoch;
        b->region.is_vacant = false;
        b->region.id = record->id;
        b->region.flags = record->flags | own;
        b->region.allocator_pid = record->allocator_pid;
        return 0;
}

/* The last buffer of a reply that was made from scratch. Most of a batch are like it. */
struct pattern {
        const shmc_buffer *buffer;
        struct msg_buffer record;
        const uint8_t *tail;
        size_t tail_size;
};

/* Updates @pattern->record. Returns 1 if only its id and range have changed, and otherwise 0. */
static int read_record(struct wire *in, struct pattern *pattern) {
        uint64_t last_segment = pattern->record.segment;
        size_t mark = wire_record_open(in);
        bool is_alike;

        msg_buffer_head_fields(in, &pattern->record);
        is_alike = pattern->buffer && pattern->record.segment == last_segment &&
                   pattern->record.flags & PROTO_PACKED &&
                   in->size - in->position == pattern->tail_size &&
                   memcmp(in->data + in->position, pattern->tail, pattern->tail_size) == 0;
        if (!is_alike) {
                pattern->tail = in->data + in->position;
                pattern->tail_size = in->size - in->position;
                msg_buffer_tail_fields(in, &pattern->record);
        }
        return wire_record_close(in, mark) ?: is_alike;
}

/* *@ret may be set even if this fails. */
static int buffer_make_alike(const struct pattern *pattern, uint64_t flags, shmc_buffer **ret,
                             struct error *error) {
        const shmc_buffer *first = pattern->buffer;
        const size_t start = offsetof(shmc_buffer, region.address);
        size_t size =
                (size_t)(first->region.label - (char *)first) + strlen(first->region.label) + 1;
        shmc_buffer *b = *ret = malloc(max_u64(size, sizeof(*b)));

        if (!b)
                return fail_oom(error);
        /* Not the region's links, which other threads change. */
        memcpy((char *)b + start, (const char *)first + start, size - start);
        b->region.id = pattern->record.id;
        b->region.size = pattern->record.size;
        b->region.heap = b->strings + (first->region.heap - first->strings);
        b->region.label = b->strings + (first->region.label - first->strings);
        b->offset = pattern->record.offset;
        list_init(&b->set_link);
        connection_ref(b->c, 1);
        if (!b->mapping)
                return 0;
        mapping_share(b->c, b->mapping);
        return place_buffer(b, error) ?: buffer_prepare(b, flags, error);
}

/* *@ret may be set even if this fails. */
static int acquire_one(struct call *call, struct acquisition *acquisition, size_t index,
                       struct grant *grant, struct pattern *pattern, shmc_buffer **ret,
                       struct error *error) {
        struct msg_buffer *record = &pattern->record;
        int r = read_record(&call->in, pattern);
        struct grant remote;

        if (r < 0 || (acquisition->sizes && (record->size != acquisition->sizes[index] ||
                                             record->flags & (PROTO_READ_ONLY | PROTO_REMOTE))))
                return library_fail_reply(error);
        if (r > 0)
                return buffer_make_alike(pattern, acquisition->flags, ret, error);

        acquisition->has_sampled_guard |= (record->flags & PROTO_SAMPLED) != 0;
        if (record->flags & PROTO_REMOTE) {
                grant = &remote;
                if (grant_from_token(acquisition->tokens[index], record, call->epoch, grant,
                                     error) < 0)
                        return error->code;
        }
        r = buffer_make(call, record, acquisition->flags, grant, ret, error);
        pattern->buffer = *ret;
        return r;
}

int buffers_acquire(struct call *call, struct acquisition *acquisition, shmc_buffer *ret[],
                    struct error *error) {
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        struct pattern pattern = {};
        struct grant grant;
        size_t n = 0;
        int r;

        if (acquisition->sizes)
                acquisition->flags |= BUFFER_IS_NEW;
        r = grant_read(call, &grant, error);
        if (r < 0) {
                call_undo(call, false);
                return r;
        }
        for (; r >= 0 && n < acquisition->n; n++) {
                buffers[n] = NULL;
                r = acquire_one(call, acquisition, n, &grant, &pattern, &buffers[n], error);
        }
        grant_give_back(call->c, &grant);

        if (r < 0) {
                buffers_abandon(n, buffers);
                call_undo(call, true);
                return r;
        }
        for (size_t i = 0; i < n; i++)
                ret[i] = buffers[i];
        return 0;
}
