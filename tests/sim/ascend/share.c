/* SPDX-License-Identifier: MIT */
/* Sharing VMM handles. The V1 and V2 calls reach the same objects. */

#include "tests/sim/ascend/driver.h"

#define WHITELIST_MAX 65535
#define V3_EVERYONE (-2)
#define V2_SERVER_SHIFT 22 /* in a super-pod device id */

/* The part of a V2 handle that an export fills. */
union blob {
        uint32_t type;
        struct {
                uint32_t type, super_pod_device, logical, physical, number;
        } v2;
        struct {
                uint32_t type, padding;
                uint64_t token;
        } v3;
};

static uint64_t token_of(const struct object *share) {
        uint64_t place = driver.model->v3 ? share->device | (uint64_t)share->server << 16
                                          : (uint64_t)logical_of_physical(share->device);

        return place << 32 | share->number;
}

static struct object *find_share(uint32_t server, int64_t device, uint32_t number) {
        LIST_FOREACH (share)
                if (share->kind == SHARE && share->number == number && share->server == server &&
                    share->device == device)
                        return share;
        return NULL;
}

/* v2 reads the exporter's logical id with the caller's numbering. */
static struct object *share_of_token(uint64_t token) {
        if (driver.model->v3)
                return find_share((uint32_t)(token >> 48), (uint16_t)(token >> 32),
                                  (uint32_t)token);
        return find_share(driver.server, device_of_logical((uint8_t)(token >> 32)),
                          (uint32_t)token);
}

static int unknown_token(void) {
        return by_manager(DRV_INVALID_HANDLE, DRV_PARA_ERROR);
}

static int export_handle(struct drv_handle *handle, const struct object **ret) {
        const struct object *object = handle_object(handle);
        struct object *memory = object_find(object->memory);

        if ((object->flags & IMPORTED) || (memory->flags & EXPORTED))
                return DRV_PARA_ERROR;
        memory->flags |= EXPORTED;
        *ret = object_add((struct object){ .kind = SHARE,
                                           .server = driver.server,
                                           .device = memory->device,
                                           .size = memory->size,
                                           .memory = memory->id,
                                           .source = object->id });
        return 0;
}

int halMemExportToShareableHandle(struct drv_handle *handle, uint32_t type, uint64_t flags,
                                  uint64_t *ret) {
        CALL(device_of_handle(handle));
        const struct object *share;
        int r;

        if (!handle || !ret)
                return DRV_INVALID_VALUE;
        if (type != SHARE_LOCAL || flags != 0)
                return DRV_NOT_SUPPORTED;
        r = export_handle(handle, &share);
        if (r == 0)
                *ret = token_of(share);
        return r;
}

static size_t blob_size(void) {
        union blob blob;

        return driver.model->v3 ? sizeof(blob.v3) : sizeof(blob.v2);
}

int halMemExportToShareableHandleV2(struct drv_handle *handle, uint32_t type, uint64_t flags,
                                    struct drv_blob *ret) {
        CALL(device_of_handle(handle));
        const struct object *share;
        union blob blob = { .v3 = { .type = type } };
        int r;

        if (!handle || !ret)
                return DRV_INVALID_VALUE;
        if (type > SHARE_FABRIC || flags != 0)
                return DRV_NOT_SUPPORTED;
        r = export_handle(handle, &share);
        if (r != 0)
                return r;

        if (driver.model->v3) {
                blob.v3.token = token_of(share);
        } else {
                blob.v2.super_pod_device = share->server << V2_SERVER_SHIFT | share->device;
                blob.v2.logical = (uint32_t)logical_of_physical(share->device);
                blob.v2.physical = share->device;
                blob.v2.number = share->number;
        }
        memcpy(ret, &blob, blob_size());
        return 0;
}

struct reference {
        uint32_t server;
        uint64_t token;
        const struct object *share; /* NULL if there is none */
};

static int read_blob(uint32_t type, const struct drv_blob *bytes, struct reference *ret) {
        union blob blob = { .v2 = { 0 } };

        if (!bytes)
                return DRV_INVALID_VALUE;
        memcpy(&blob, bytes, blob_size());
        if (type > SHARE_FABRIC || blob.type != type)
                return DRV_INVALID_VALUE;

        if (driver.model->v3) {
                ret->token = blob.v3.token;
                ret->server = (uint32_t)(ret->token >> 48);
        } else {
                ret->token = (uint64_t)blob.v2.logical << 32 | blob.v2.number;
                ret->server = blob.v2.super_pod_device >> V2_SERVER_SHIFT;
        }
        if (driver.model->v3 || ret->server == driver.server)
                ret->share = share_of_token(ret->token);
        else
                ret->share = find_share(ret->server, blob.v2.physical, blob.v2.number);
        return 0;
}

static int64_t device_of_blob(uint32_t type, const struct drv_blob *blob) {
        struct reference reference;

        return read_blob(type, blob, &reference) == 0 ? device_of(reference.share) : NO_DEVICE;
}

int halMemTransShareableHandle(uint32_t type, struct drv_blob *blob, uint32_t *ret_server,
                               uint64_t *ret_token) {
        CALL(device_of_blob(type, blob));
        struct reference reference;

        if (!ret_server || !ret_token || read_blob(type, blob, &reference) != 0)
                return DRV_INVALID_VALUE;
        *ret_server = reference.server;
        *ret_token = reference.token;
        return 0;
}

static int import_share(const struct object *share, uint32_t type, uint32_t device,
                        struct drv_handle **ret) {
        bool remote;
        int r;

        r = ret ? require_device(device) : DRV_INVALID_VALUE;
        if (r != 0)
                return r;
        if (!share)
                return unknown_token();
        if (is_mine(share))
                return violation(by_manager(DRV_IOCTL_FAIL, DRV_PARA_ERROR), "documented",
                                 "the exporter cannot import its own handle");

        remote = share->server != driver.server;
        if (remote && type != SHARE_FABRIC)
                return violation(DRV_PARA_ERROR, "documented", "only fabric handles cross servers");
        if (remote && !driver.model->fabric)
                return DRV_NOT_SUPPORTED;
        r = check_import(share, device, by_manager(DRV_IOCTL_FAIL, DRV_PARA_ERROR));
        if (r != 0)
                return r;

        *ret = handle_pointer(object_add((struct object){ .kind = HANDLE,
                                                          .flags = IMPORTED | (remote ? REMOTE : 0),
                                                          .device = driver.physical[device],
                                                          .size = share->size,
                                                          .memory = share->memory,
                                                          .source = share->id }));
        return 0;
}

int halMemImportFromShareableHandle(uint64_t token, uint32_t device, struct drv_handle **ret) {
        CALL(device_of_logical(device));

        return import_share(share_of_token(token), SHARE_LOCAL, device, ret);
}

int halMemImportFromShareableHandleV2(uint32_t type, struct drv_blob *blob, uint32_t device,
                                      struct drv_handle **ret) {
        CALL(device_of_logical(device));
        struct reference reference;
        int r = read_blob(type, blob, &reference);

        return r != 0 ? r : import_share(reference.share, type, device, ret);
}

static int open_to_all(struct object *share) {
        if (share->n_pids > 0)
                return DRV_NOT_PERMITTED;
        share->flags |= OPEN_TO_ALL;
        return 0;
}

static int admit(struct object *share, int pid) {
        if (driver.model->v3 && pid == V3_EVERYONE)
                return violation(open_to_all(share), "exposure", "pid -2 admits everyone");
        if (share->flags & OPEN_TO_ALL)
                return DRV_NOT_PERMITTED;
        /* v2 does not even refresh an entry of a full list. */
        if (share->n_pids >= min_u64(WHITELIST_MAX, driver.whitelist_max) &&
            !(driver.model->v3 && whitelist_get(share, pid) != 0))
                return DRV_PARA_ERROR;
        whitelist_add(share, pid);
        return 0;
}

int halMemSetPidToShareableHandle(uint64_t token, int *pids, uint32_t count) {
        CALL(device_of(share_of_token(token)));
        struct object *share = share_of_token(token);
        int r = DRV_PARA_ERROR;

        if (!pids || count == 0 || count > WHITELIST_MAX)
                return DRV_INVALID_VALUE;
        if (!share)
                return unknown_token();
        if (!is_mine(share))
                return by_manager(DRV_IOCTL_FAIL, DRV_NOT_PERMITTED);

        for (uint32_t i = 0; i < count; i++) {
                if (pids[i] == 0)
                        continue;
                r = admit(share, pids[i]);
                if (r != 0)
                        break;
        }
        return r;
}

int halMemShareHandleSetAttribute(uint64_t token, uint32_t type, struct drv_attribute attribute) {
        CALL(device_of(share_of_token(token)));
        struct object *share = share_of_token(token);

        if (type != 0)
                return DRV_INVALID_VALUE;
        if (attribute.enable != 1)
                return attribute.enable == 0 ? DRV_NOT_SUPPORTED : DRV_PARA_ERROR;
        if (!share)
                return unknown_token();
        return is_mine(share) ? open_to_all(share) : DRV_NOT_PERMITTED;
}
