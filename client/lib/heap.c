/* SPDX-License-Identifier: MIT */

/* Public calls: creating, removing and describing heaps. */

#include <string.h>

#include "base/account.h"
#include "base/readers.h"
#include "base/text.h"
#include "client/lib/memory/mapping.h"
#include "proto/tenants.h"

static int create(shmc *c, const char *heap, const struct shmc_heap_options *given,
                  struct error *error) {
        char name[NAME_ARGUMENT_MAX], device[NAME_ARGUMENT_MAX];
        uint32_t uid = NO_ID, gid = NO_ID;
        char readers[READERS_SIZE] = "";
        const char *tenant = NULL;
        struct shmc_heap_options options;
        int r = connection_check(c, error);

        if (r >= 0)
                r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = library_resolve_name(heap, "heap", name, error);
        if (r >= 0)
                r = library_resolve_name(options.device, "device", device, error);
        /* Names are looked up here, where waiting for a directory service holds up nobody else. */
        if (r >= 0 && options.owner) {
                tenant = account_as_tenant(options.owner);
                r = tenant ? tenant_name_check(tenant, error)
                           : account_find_user(options.owner, &uid, error);
        }
        if (r >= 0 && options.readers)
                r = readers_add(readers, options.readers, true, error);
        if (r >= 0 && options.group)
                r = account_find_group(options.group, &gid, error);
        if (r < 0)
                return r;

        CALL(call, c, tenant || *readers ? PACKET_HEAP_CREATE_WITH : PACKET_HEAP_CREATE);
        wire_put(&call.out, msg_heap_create, .name = name, .device = device, .flags = options.flags,
                 .max_size = options.max_size, .mode = options.mode, .uid = uid, .gid = gid);
        if (tenant || *readers)
                wire_put(&call.out, msg_heap_users, tenant, readers);
        return call_run(&call, error);
}

int shmc_heap_create(shmc *c, const char *heap, const struct shmc_heap_options *options) {
        return LIBRARY_CALL(create, c, heap, options);
}

static int call_about(struct call *call, const char *heap, struct error *error) {
        char name[NAME_ARGUMENT_MAX];
        int r = connection_check(call->c, error) ?: library_resolve_name(heap, "heap", name, error);

        if (r < 0)
                return r;
        wire_put(&call->out, msg_text, name);
        return call_run(call, error);
}

static int remove_heap(shmc *c, const char *heap, struct error *error) {
        CALL(call, c, PACKET_HEAP_REMOVE);
        int r = call_about(&call, heap, error);

        /* Nothing would ever displace an unused mapping of that heap. */
        if (r >= 0)
                mappings_drop_idle(c, true);
        return r;
}

int shmc_heap_remove(shmc *c, const char *heap) {
        return LIBRARY_CALL(remove_heap, c, heap);
}

static int get_info(shmc *c, const char *heap, struct shmc_heap_info *ret, struct error *error) {
        CALL(call, c, PACKET_HEAP_INFO);
        struct shmc_heap_info info;
        struct msg_heap record;
        int r;

        if (!ret)
                return library_fail_null("the place for the result", error);
        r = library_check_struct_size(ret->struct_size, sizeof(info), error);
        if (r >= 0)
                r = call_about(&call, heap, error);
        if (r < 0)
                return r;

        wire_record(&call.in, msg_heap, &record);
        info = (struct shmc_heap_info){ .struct_size = ret->struct_size,
                                        .flags = record.flags,
                                        .max_size = record.max_size,
                                        .reserved = record.reserved,
                                        .used = record.used,
                                        .n_buffers = record.n_buffers,
                                        .uid = record.uid,
                                        .gid = record.gid,
                                        .mode = record.mode };
        if (call.in.error || !text_is_printable(record.device) ||
            !text_copy(info.device, sizeof(info.device), record.device))
                return library_fail_reply(error);
        memset(ret, 0, info.struct_size);
        memcpy(ret, &info, min_u64(info.struct_size, sizeof(info)));
        return 0;
}

int shmc_heap_get_info(shmc *c, const char *heap, struct shmc_heap_info *info) {
        return LIBRARY_CALL(get_info, c, heap, info);
}
