/* SPDX-License-Identifier: MIT */
/* ACL: opening devices, each thread's current context, user ids and peer access. */

#include "tests/sim/ascend/copy.h"
#include "tests/sim/ascend/driver.h"

#define CREATED_CONTEXTS_MAX 1024

struct context {
        unsigned references; /* 0 if it does not exist */
        int32_t user;
};

/* First each user id's default context, then those of aclrtCreateContext(). */
static struct context contexts[DEVICES_MAX + CREATED_CONTEXTS_MAX];
static PER_THREAD struct context *thread_context;

static struct context *live_context(const void *pointer) {
        uintptr_t offset = (uintptr_t)pointer - (uintptr_t)contexts;
        size_t index = offset / sizeof(*contexts);

        if (offset >= sizeof(contexts) || offset % sizeof(*contexts) != 0)
                return NULL;
        return contexts[index].references > 0 ? &contexts[index] : NULL;
}

const void *current_context(void) {
        return live_context(thread_context);
}

int64_t current_device(void) {
        return live_context(thread_context) ? device_of_user(thread_context->user) : NO_DEVICE;
}

static bool finds_device_packages(void) {
        const char *installed = sim_setting("CANN"), *home = getenv("ASCEND_HOME_PATH");

        return !installed ||
               strcmp(installed, text_is_empty(home) ? "/usr/local/Ascend/latest" : home) == 0;
}

static int retain(struct context *context, int32_t user) {
        int r;

        if (!driver.initialized)
                return violation(ACL_UNINITIALIZED, "order", "aclInit must come first");
        if (!finds_device_packages())
                return ACL_RT_DEVICE_SETUP_ERROR;
        r = device_open(driver.logical_by_user[user]);
        if (r != 0)
                return r;
        context->user = user;
        context->references++;
        thread_context = context;
        return 0;
}

/* A device closes with its last context. */
static void release(struct context *context, unsigned references) {
        context->references -= references;
        for (size_t i = 0; i < ARRAY_SIZE(contexts); i++)
                if (contexts[i].references > 0 && contexts[i].user == context->user)
                        return;
        device_close(driver.logical_by_user[context->user]);
}

int aclInit(const char *configuration) {
        CALL(NO_DEVICE);

        if (driver.finalized)
                return ACL_REPEAT_FINALIZE;
        if (driver.initialized && !text_is_empty(configuration))
                violation(0, "order", "a second aclInit ignores its configuration file");
        if (driver.initialized)
                return ACL_REPEAT_INITIALIZE;
        driver.initialized = true;
        return 0;
}

int aclFinalize(void) {
        CALL(NO_DEVICE);

        if (driver.finalized)
                return ACL_REPEAT_FINALIZE;
        driver.initialized = false;
        driver.finalized = true;
        for (size_t i = 0; i < ARRAY_SIZE(contexts); i++)
                if (contexts[i].references > 0)
                        release(&contexts[i], contexts[i].references);
        return violation(0, "finalize", "nobody in this process can use a device any more");
}

const char *aclrtGetSocName(void) {
        CALL_OR_RETURN(NO_DEVICE, NULL);

        return driver.n_devices > 0 ? driver.model->soc : NULL;
}

int aclrtGetDeviceCount(uint32_t *ret) {
        CALL(NO_DEVICE);

        if (!ret)
                return ACL_INVALID_PARAM;
        if (driver.n_user_devices == 0)
                return ACL_RT_NO_DEVICE;
        *ret = driver.n_user_devices;
        return 0;
}

int aclrtSetDevice(int32_t user) {
        CALL(device_of_user(user));

        return device_of_user(user) < 0 ? ACL_RT_INVALID_DEVICE : retain(&contexts[user], user);
}

static int check_context_query(const void *ret) {
        if (!ret)
                return ACL_INVALID_PARAM;
        return current_device() < 0 ? ACL_RT_CONTEXT_NULL : 0;
}

int aclrtGetDevice(int32_t *ret) {
        CALL(current_device());
        int r = check_context_query(ret);

        if (r == 0)
                *ret = thread_context->user;
        return r;
}

static int reset(int32_t user, bool force) {
        if (device_of_user(user) < 0)
                return ACL_RT_INVALID_DEVICE;
        LIST_FOREACH (object)
                if (is_mine(object) && object->device == device_of_user(user) &&
                    object->kind != MEMORY && object->kind != RESERVATION) {
                        violation(0, "reset", "user device %d was reset while in use", user);
                        break;
                }
        if (contexts[user].references == 0)
                return ACL_RT_CONTEXT_RELEASE;
        release(&contexts[user], force ? contexts[user].references : 1);
        return 0;
}

int aclrtResetDevice(int32_t user) {
        CALL(device_of_user(user));

        return reset(user, false);
}

int aclrtResetDeviceForce(int32_t user) {
        CALL(device_of_user(user));

        return reset(user, true);
}

int aclrtCreateContext(void **ret, int32_t user) {
        CALL(device_of_user(user));
        struct context *context = &contexts[DEVICES_MAX];
        int r;

        if (!ret)
                return ACL_INVALID_PARAM;
        if (device_of_user(user) < 0)
                return ACL_RT_INVALID_DEVICE;
        while (context->references > 0)
                if (++context == contexts + ARRAY_SIZE(contexts))
                        return ACL_RT_DRIVER_ERROR;
        r = retain(context, user);
        if (r == 0)
                *ret = context;
        return r;
}

int aclrtDestroyContext(void *context) {
        CALL(NO_DEVICE);
        struct context *found = live_context(context);

        if (!context)
                return ACL_INVALID_PARAM;
        if (!found || found < &contexts[DEVICES_MAX])
                return ACL_RT_PARAM_INVALID;
        if (thread_context == found)
                thread_context = NULL;
        release(found, 1);
        return 0;
}

int aclrtGetCurrentContext(void **ret) {
        CALL(current_device());
        int r = check_context_query(ret);

        if (r == 0)
                *ret = thread_context;
        return r;
}

/* NULL is refused, so a thread that had no context cannot simply be given none again. */
int aclrtSetCurrentContext(void *context) {
        CALL(NO_DEVICE);

        if (!context)
                return ACL_INVALID_PARAM;
        if (!live_context(context))
                return ACL_RT_PARAM_INVALID;
        thread_context = context;
        return 0;
}

int aclrtGetLogicDevIdByUserDevId(int32_t user, int32_t *ret) {
        CALL(device_of_user(user));

        if (!ret)
                return ACL_INVALID_PARAM;
        if (device_of_user(user) < 0)
                return ACL_RT_INVALID_DEVICE;
        *ret = (int32_t)driver.logical_by_user[user];
        return 0;
}

int aclrtGetUserDevIdByLogicDevId(int32_t device, int32_t *ret) {
        CALL(device_of_logical((uint32_t)device));

        if (!ret)
                return ACL_INVALID_PARAM;
        for (uint32_t user = 0; user < driver.n_user_devices; user++) {
                if (driver.logical_by_user[user] == (uint32_t)device) {
                        *ret = (int32_t)user;
                        return 0;
                }
        }
        return ACL_RT_INVALID_DEVICE;
}

static int check_pair(int32_t user, int32_t peer) {
        if (user == peer)
                return ACL_INVALID_PARAM;
        return device_of_user(user) < 0 || device_of_user(peer) < 0 ? ACL_RT_INVALID_DEVICE : 0;
}

int aclrtDeviceCanAccessPeer(int32_t *ret, int32_t user, int32_t peer) {
        CALL(device_of_user(user));
        int r = ret ? check_pair(user, peer) : ACL_RT_PARAM_INVALID;

        if (r == 0)
                *ret = 1;
        return r;
}

/* One way only: from the thread's current device to @peer. */
static int set_peer_access(int32_t peer, bool enable) {
        uint64_t *peers, bit;
        int r;

        r = current_device() < 0 ? ACL_RT_CONTEXT_NULL : check_pair(thread_context->user, peer);
        if (r != 0)
                return r;
        peers = &driver.peers[driver.logical_by_user[thread_context->user]];
        bit = UINT64_C(1) << driver.physical[driver.logical_by_user[peer]];
        *peers = enable ? *peers | bit : *peers & ~bit;
        return 0;
}

int aclrtDeviceEnablePeerAccess(int32_t peer, uint32_t flags) {
        CALL(current_device());

        return flags != 0 ? ACL_FEATURE_UNSUPPORTED : set_peer_access(peer, true);
}

int aclrtDeviceDisablePeerAccess(int32_t peer) {
        CALL(current_device());

        return set_peer_access(peer, false);
}

static int runtime_code(int hal_code) {
        if (hal_code == 0)
                return 0;
        return hal_code == DRV_INVALID_VALUE ? ACL_RT_PARAM_INVALID : ACL_RT_DRIVER_ERROR;
}

int aclrtMemcpy(void *destination, size_t room, const void *source, size_t size, uint32_t kind) {
        uint64_t to = (uintptr_t)destination, from = (uintptr_t)source;
        CALL(device_of_copy(to, from));

        if (current_device() < 0)
                return ACL_RT_CONTEXT_NULL;
        if (kind != (is_device_address(to) ? ACL_COPY_TO_DEVICE : 0U) +
                            (is_device_address(from) ? ACL_COPY_TO_HOST : 0U))
                return ACL_RT_PARAM_INVALID;
        return runtime_code(copy_bytes(to, room, from, size));
}

int aclrtMemset(void *destination, size_t room, int32_t value, size_t size) {
        CALL(device_of_address((uintptr_t)destination));

        if (current_device() < 0)
                return ACL_RT_CONTEXT_NULL;
        return runtime_code(fill_bytes((uintptr_t)destination, room, (uint8_t)value, size));
}
