/* SPDX-License-Identifier: MIT */

/* What only shmctl asks of the daemon or of a set, apart from rows to show. */

#include <limits.h>

#include "base/text.h"
#include "client/lib/inspect.h"
#include "client/lib/set/draft.h"

const char *inspect_address(const shmc *c) {
        return c->address_text;
}

int inspect_next_load(shmc *c, int (*each)(const struct msg_load *, void *), void *userdata,
                      int *ret_fd) {
        CALL(call, c, PACKET_LOAD_NEXT);
        struct msg_load load;
        int r = LIBRARY_CALL(call_fetch, &call, msg_load, &load);

        if (r < 0)
                return r;
        if (load.id != 0)
                return each(&load, userdata);
        if (call.fds.n_fds == 0)
                return LIBRARY_CALL(library_fail_reply);
        *ret_fd = packet_fds_take(&call.fds, 0);
        return 0;
}

int inspect_finish_load(shmc *c, const struct msg_load_result *result) {
        CALL(call, c, PACKET_LOAD_RESULT);
        struct msg_load_result copy = *result;

        wire_record(&call.out, msg_load_result, &copy);
        return LIBRARY_CALL(call_run, &call);
}

static int stop_at_tenant(const struct msg_tenant *row, void *name) {
        return strcmp(row->name, name) == 0 ? -EEXIST : 0;
}

/* Its files cannot go in one step with the request's receipt, so a repeat may find it gone. */
int inspect_remove_tenant(shmc *c, const char *name) {
        CALL(call, c, PACKET_TENANT_REMOVE);
        int listed = inspect_tenants(c, stop_at_tenant, (void *)name), r;

        if (listed < 0 && listed != -EEXIST)
                return listed;
        wire_put(&call.out, msg_text, name);
        r = LIBRARY_CALL(call_run, &call);
        return r == -ENOENT && listed == -EEXIST ? 0 : r;
}

int inspect_reload(shmc *c) {
        return LIBRARY_CALL(call_bare, c, PACKET_RELOAD);
}

static int switch_card(shmc *c, const char *device, bool is_on, char *name, size_t size,
                       struct error *error) {
        CALL(call, c, is_on ? PACKET_ENABLE : PACKET_DRAIN);
        char resolved[NAME_ARGUMENT_MAX];
        struct msg_text answer;
        int r = library_resolve_name(device, "device", resolved, error);

        wire_put(&call.out, msg_text, resolved);
        if (r >= 0)
                r = call_fetch(&call, msg_text, &answer, error);
        if (r >= 0)
                text_copy(name, size, answer.value);
        return r;
}

int inspect_switch_card(shmc *c, const char *device, bool is_on, char *name, size_t size) {
        return LIBRARY_CALL(switch_card, c, device, is_on, name, size);
}

static int park(shmc *c, const char *heap, const char *name, uint64_t *ret_version,
                struct error *error) {
        CALL(call, c, PACKET_SET_PARK);
        char resolved[NAME_ARGUMENT_MAX];
        struct msg_number version;
        int r = proto_check_set_text(name, "set's name", error)
                        ?: library_resolve_name(heap, "heap", resolved, error);

        if (r < 0)
                return r;
        wire_put(&call.out, msg_set_name, resolved, name);
        r = call_fetch(&call, msg_number, &version, error);
        if (r >= 0)
                *ret_version = version.value;
        return r;
}

int inspect_park(shmc *c, const char *heap, const char *name, uint64_t *ret_version) {
        return LIBRARY_CALL(park, c, heap, name, ret_version);
}

static int drop(shmc *c, uint64_t id, struct error *error) {
        CALL(call, c, PACKET_DROP);
        struct msg_number n;
        int r;

        wire_put(&call.out, msg_number, id);
        r = call_fetch(&call, msg_number, &n, error);
        if (r < 0)
                return r;
        return n.value > INT_MAX ? library_fail_reply(error) : (int)n.value;
}

int inspect_drop(shmc *c, uint64_t id) {
        return LIBRARY_CALL(drop, c, id);
}

static int drop_unclaimed(shmc *c, const char *heap, struct msg_dropped *ret, struct error *error) {
        char resolved[NAME_ARGUMENT_MAX];
        int r = library_resolve_name(heap, "heap", resolved, error);

        *ret = (struct msg_dropped){ .cursor = 1 };
        while (r >= 0 && ret->cursor != 0) {
                CALL(call, c, PACKET_DROP_UNCLAIMED);
                struct msg_dropped page;

                wire_put(&call.out, msg_list, .cursor = ret->cursor, .heap = resolved);
                r = call_fetch(&call, msg_dropped, &page, error);
                if (r < 0)
                        break;
                ret->cursor = page.cursor;
                ret->n_revoked += page.n_revoked;
                ret->n_left += page.n_left;
        }
        return r;
}

int inspect_drop_unclaimed(shmc *c, const char *heap, struct msg_dropped *ret) {
        return LIBRARY_CALL(drop_unclaimed, c, heap, ret);
}

int inspect_open_backing(shmc_buffer *buffer) {
        return draft_open_backing(buffer, &(struct error){});
}

void *inspect_alloc_pinned(shmc_buffer *buffer, size_t size) {
        struct mapping *mapping = buffer->mapping;
        void *address;

        if (!mapping->device->alloc_pinned ||
            mapping->device->alloc_pinned(&mapping->hal, size, &address, &(struct error){}) < 0)
                return NULL;
        return address;
}

void inspect_free_pinned(shmc_buffer *buffer, void *address) {
        buffer->mapping->device->free_pinned(&buffer->mapping->hal, address);
}

shmc_buffer *inspect_next_buffer(shmc_set *set, shmc_buffer *previous) {
        return CONTAINER_OF(
                list_after(&set->buffers, previous ? &previous->set_link : &set->buffers),
                shmc_buffer, set_link);
}

void inspect_limit_wait(shmc_set *draft, uint64_t wait_usec) {
        draft->wait_usec = wait_usec;
}
