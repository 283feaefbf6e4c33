/* SPDX-License-Identifier: MIT */

/* Mapping segments from grants, finding them again, and keeping a few that are unused. */

#include <stdio.h>

#include "base/text.h"
#include "client/lib/memory/mapping.h"
#include "client/lib/process/quarantine.h"
#include "client/lib/request/notice.h"

#define IDLE_MAX 64 /* however many heaps there are */
#define DEVICE_BITS 9

/* What a child does not inherit is mapped apart, so that it can be left out. */
static uint64_t key_of(const struct msg_buffer *buffer, unsigned device) {
        _Static_assert(PROTO_ID_BITS + DEVICE_BITS + 2 <= 64, "a key fits");
        return (buffer->segment << DEVICE_BITS | device) << 2 |
               !(buffer->flags & PROTO_NO_INHERIT) << 1 | !(buffer->flags & PROTO_READ_ONLY);
}

static void give_back(shmc *c, uint64_t epoch, uint64_t segment) {
        if (segment != 0)
                NOTICE(c, epoch, PACKET_RELEASE, msg_release, .segment = segment, .n_grants = 1);
}

int grant_read(struct call *call, struct grant *ret, struct error *error) {
        struct msg_grant *record = &ret->record;

        *ret = (struct grant){ .epoch = call->epoch };
        if (wire_record(&call->in, msg_grant, record) < 0 ||
            (record->segment != 0 &&
             (record->size == 0 || record->size > PROTO_SEGMENT_SIZE_MAX ||
              !is_power_of_two(record->alignment) || record->alignment > PROTO_ALIGNMENT_MAX ||
              record->guard_size > 2 * PROTO_GUARD_SIZE_MAX))) {
                record->segment = 0;
                return library_fail_reply(error);
        }
        /* The descriptor stays the call's. */
        if (record->has_fd && call->fds.n_fds > 0)
                record->handle.fd = call->fds.fds[0];
        ret->fd_was_lost = record->has_fd && call->fds.lost;
        return 0;
}

int grant_request(struct call *call, struct msg_reference buffer, struct grant *ret,
                  struct error *error) {
        wire_record(&call->out, msg_reference, &buffer);
        return call_run(call, error) ?: grant_read(call, ret, error);
}

void grant_give_back(shmc *c, const struct grant *grant) {
        give_back(c, grant->epoch, grant->record.segment);
}

void mapping_free(struct mapping *mapping) {
        annotate_clear(mapping->annotation);
        mapping->device->release(&mapping->hal);
        free(mapping);
}

static void discard(shmc *c, struct mapping *mapping) {
        uint64_t epoch = mapping->epoch, segment = mapping_granted_segment(mapping);

        mapping_free(mapping);
        give_back(c, epoch, segment);
}

static void discard_all(shmc *c, struct list *mappings) {
        LIST_FOREACH (struct mapping, mapping, mappings, idle_link)
                discard(c, mapping);
}

static void unindex(shmc *c, struct mapping *mapping) {
        if (mapping->node.key != 0)
                tree_remove(&c->mappings, &mapping->node);
        mapping->node.key = 0;
}

/* Adds a use to the mapping with @key and returns it. If there is none, @fresh becomes that
 * mapping, unless it is NULL. */
static struct mapping *find_or_add(shmc *c, uint64_t epoch, uint64_t key, struct mapping *fresh) {
        LOCKED(&c->lock);
        struct mapping *mapping = TREE_FIND(&c->mappings, key, struct mapping);

        if (mapping && mapping->epoch == epoch) {
                mapping->n_users++;
                list_remove(&mapping->idle_link);
                return mapping;
        }
        if (mapping)
                unindex(c, mapping);
        if (fresh) {
                fresh->node.key = key;
                tree_insert(&c->mappings, &fresh->node);
        }
        return fresh;
}

static int call_device(struct mapping *mapping, const struct hal_map_request *request,
                       struct error *error) {
        /* A fork() between mapping and marking would leave a child with the memory. */
        bool excludes_fork = request->uninherited && mapping->features & HAL_CPU_ADDRESSABLE;
        int r;

        if (excludes_fork)
                pthread_mutex_lock(&process_lock);
        r = (mapping->hal.address ? mapping->device->remap
                                  : mapping->device->map)(request, &mapping->hal, error);
        if (excludes_fork)
                pthread_mutex_unlock(&process_lock);
        return r;
}

/* Uses up the grant if it succeeds, and gives back the one that @mapping had. */
static int map_grant(shmc *c, struct mapping *mapping, const struct msg_buffer *buffer,
                     struct grant *grant, struct error *error) {
        struct msg_grant *record = &grant->record;
        struct hal_map_request request = { .handle = &record->handle,
                                           .size = record->size,
                                           .alignment = record->alignment,
                                           .guard_size = record->guard_size,
                                           .home = record->home,
                                           .target = mapping->device_number,
                                           .target_identity = buffer->identity,
                                           .remote = buffer->flags & PROTO_REMOTE,
                                           .writable = record->writable,
                                           .is_draft = buffer->flags & PROTO_DRAFT,
                                           .uninherited = mapping->flags &
                                                          (PROTO_NO_INHERIT | MAPPING_EXCLUSIVE) };
        bool is_new = !mapping->hal.address;
        int r;

        if (grant->fd_was_lost)
                return library_fail_descriptor(-EMFILE, error);
        if (!is_new &&
            (record->size != mapping->hal.size || record->guard_size != mapping->hal.guard_size))
                return library_fail_reply(error);
        r = call_device(mapping, &request, error);
        /* Addresses that are only being kept may be what this process has run out of. */
        if (r == -ENOMEM && is_new && quarantine_flush() + mappings_drop_idle(c, false) > 0)
                r = call_device(mapping, &request, error);
        if (r < 0)
                return r;

        if (is_new && mapping->features & HAL_CPU_ADDRESSABLE && !(mapping->flags & PROTO_GUARD))
                mapping->annotation =
                        annotate_segment((uintptr_t)mapping->hal.address, mapping->hal.size,
                                         mapping->flags & PROTO_PACKED);
        give_back(c, mapping->epoch, mapping_granted_segment(mapping));
        mapping->epoch = grant->epoch;
        mapping->heap = record->heap;
        mapping->segment = record->segment;
        record->segment = 0;
        return 0;
}

static bool fits(const struct grant *grant, const struct msg_buffer *buffer) {
        return grant->record.segment != 0 && grant->record.segment == buffer->segment &&
               grant->record.writable == !(buffer->flags & PROTO_READ_ONLY);
}

int mapping_replace(shmc *c, struct mapping *mapping, const struct msg_buffer *buffer,
                    struct error *error) {
        CALL(call, c, PACKET_MAP);
        struct msg_reference reference = { buffer->id, !(buffer->flags & PROTO_READ_ONLY) };
        struct grant grant = {};
        int r = grant_request(&call, reference, &grant, error);

        if (r >= 0)
                r = fits(&grant, buffer) ? map_grant(c, mapping, buffer, &grant, error)
                                         : library_fail_reply(error);
        if (r < 0)
                call_undo(&call, false);
        return r;
}

void mapping_suspend(shmc *c, struct mapping *mapping) {
        mapping->device->unmap(&mapping->hal);
        give_back(c, mapping->epoch, mapping_granted_segment(mapping));
        mapping->segment = 0;
}

int mapping_acquire(shmc *c, uint64_t epoch, const struct msg_buffer *buffer,
                    struct hal_name device, struct grant *grant, struct mapping **ret,
                    struct error *error) {
        uint64_t key = key_of(buffer, device.number);
        bool is_shared = !(buffer->flags & MAPPING_EXCLUSIVE);
        struct mapping *mapping;
        int r;

        if (buffer->segment == 0 || buffer->segment >> PROTO_ID_BITS ||
            device.number >> DEVICE_BITS)
                return library_fail_reply(error);
        *ret = is_shared ? find_or_add(c, epoch, key, NULL) : NULL;
        if (*ret)
                return 0;

        mapping = malloc(sizeof(*mapping));
        if (!mapping)
                return fail_oom(error);
        *mapping = (struct mapping){ .device = hal_user(device.kind),
                                     .device_number = device.number,
                                     .flags = buffer->flags,
                                     .features = buffer->features,
                                     .n_users = 1 };
        list_init(&mapping->idle_link);
        if (*buffer->identity)
                text_copy(mapping->target, sizeof(mapping->target), buffer->identity);
        else if (mapping->device->resolve_local)
                snprintf(mapping->target, sizeof(mapping->target), "%u", device.number);
        r = fits(grant, buffer) ? map_grant(c, mapping, buffer, grant, error)
                                : mapping_replace(c, mapping, buffer, error);
        if (r < 0) {
                free(mapping);
                return r;
        }
        *ret = is_shared ? find_or_add(c, mapping->epoch, key, mapping) : mapping;
        if (*ret != mapping) /* another thread was quicker */
                discard(c, mapping);
        return 0;
}

static void evict(shmc *c, struct mapping *mapping, struct list *evicted) {
        unindex(c, mapping);
        list_append(evicted, &mapping->idle_link);
}

/* One unused segment per heap stays mapped, so that allocating after releasing is still warm. */
static void keep_idle(shmc *c, struct mapping *mapping, struct list *evicted) {
        size_t n_kept = 0;

        LIST_FOREACH (struct mapping, other, &c->idle_mappings, idle_link)
                if (other->epoch != c->epoch ||
                    (other->heap == mapping->heap && other->segment != mapping->segment))
                        evict(c, other, evicted);
                else
                        n_kept++;
        if (n_kept >= IDLE_MAX)
                evict(c, LIST_FIRST(&c->idle_mappings, struct mapping, idle_link), evicted);
        list_append(&c->idle_mappings, &mapping->idle_link);
}

bool mapping_put(shmc *c, struct mapping *mapping) {
        struct list evicted;
        bool is_last;

        list_init(&evicted);
        pthread_mutex_lock(&c->lock);
        is_last = --mapping->n_users == 0;
        if (is_last && mapping->flags & PROTO_PACKED && mapping->epoch == c->epoch &&
            !(mapping->features & HAL_MAPPINGS_PIN &&
              __atomic_load_n(&c->n_waiting_for_room, __ATOMIC_RELAXED) > 0)) {
                keep_idle(c, mapping, &evicted);
                is_last = false;
        }
        if (is_last)
                unindex(c, mapping);
        pthread_mutex_unlock(&c->lock);

        discard_all(c, &evicted);
        return is_last;
}

bool mappings_drop_idle(shmc *c, bool only_pinning) {
        struct list evicted;
        bool any;

        list_init(&evicted);
        pthread_mutex_lock(&c->lock);
        LIST_FOREACH (struct mapping, mapping, &c->idle_mappings, idle_link)
                if (!only_pinning || mapping->features & HAL_MAPPINGS_PIN)
                        evict(c, mapping, &evicted);
        pthread_mutex_unlock(&c->lock);

        any = !list_is_empty(&evicted);
        discard_all(c, &evicted);
        return any;
}

bool mappings_pin_idle_memory(shmc *c) {
        LOCKED(&c->lock);

        LIST_FOREACH (struct mapping, mapping, &c->idle_mappings, idle_link)
                if (mapping->features & HAL_MAPPINGS_PIN)
                        return true;
        return false;
}
