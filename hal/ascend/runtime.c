/* SPDX-License-Identifier: MIT */

/* Starts the ACL runtime, translates device numbers, and opens and waits for devices. */

#include <pthread.h>
#include <stdatomic.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/process.h"
#include "hal/ascend/runtime.h"

#define VISIBLE_DEVICES "ASCEND_RT_VISIBLE_DEVICES"

/* Claimed before any mutex of the user's half is taken. A forked child sees another's pid here and
 * goes no further, so it never meets a lock that was held during the fork. */
static _Atomic pid_t started_in;

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started, started_by_application;

/* By logical id. A lock each, so that a device that hangs in opening holds up no other. */
static struct device {
        pthread_mutex_t lock;
        void *context; /* its default one, as it was when it was opened */
        atomic_bool open;
        uint64_t peers; /* one bit for each logical id that it can reach */
} devices[ASCEND_LOGICAL_IDS_MAX] = { [0 ... ASCEND_LOGICAL_IDS_MAX - 1].lock =
                                              PTHREAD_MUTEX_INITIALIZER };

static _Atomic uint32_t opened_last;

int ascend_runtime_start(struct error *error) {
        pid_t self = getpid(), starter = 0;
        int r;

        r = ascend_load(NULL, error);
        if (r < 0)
                return error->code = r == -ENOENT ? -ENODEV : r;

        if (!atomic_compare_exchange_strong(&started_in, &starter, self) && starter != self)
                return fail(error, -ENODEV,
                            "this process was forked after process %d had started the Ascend "
                            "driver, which does not work in a forked child; " HAL_FORK_REMEDY,
                            starter);
        if (started)
                return 0;

        pthread_mutex_lock(&start_lock);
        if (!started) {
                int32_t status = ascend_api()->aclInit(NULL);

                started_by_application = status == ASCEND_ACL_ERROR_REPEAT_INITIALIZE;
                r = started_by_application ? 0 : ascend_check("aclInit", status, error);
                started = r >= 0;
        }
        pthread_mutex_unlock(&start_lock);
        if (r < 0)
                ascend_runtime_explain_fork(error);
        return r;
}

void ascend_runtime_explain_fork(struct error *error) {
        if ((started_by_application || !started) && ascend_process_identify(getpid()).forked)
                error_format(error, error->code,
                             "%s; this process is a forked child, where the Ascend driver does not "
                             "work if the parent had started it: " HAL_FORK_REMEDY,
                             error->text);
}

/* Older runtimes have no calls that translate ids. They read the list up to the first item that
 * is not a number. Returns its length. */
static int32_t visible_devices(int32_t ret[ASCEND_LOGICAL_IDS_MAX]) {
        const char *list = secure_getenv(VISIBLE_DEVICES);
        int32_t n = 0;

        if (!list) {
                for (; n < ASCEND_LOGICAL_IDS_MAX; n++)
                        ret[n] = n;
                return n;
        }
        while (n < ASCEND_LOGICAL_IDS_MAX && *list >= '0' && *list <= '9') {
                char *end;
                unsigned long logical = strtoul(list, &end, 10);

                if (logical >= ASCEND_LOGICAL_IDS_MAX || (*end && *end != ','))
                        break;
                ret[n++] = (int32_t)logical;
                list = *end ? end + 1 : end;
        }
        return n;
}

static int user_from_logical(int32_t logical, int32_t *ret, struct error *error) {
        int32_t visible[ASCEND_LOGICAL_IDS_MAX];

        if (ascend_api()->aclrtGetUserDevIdByLogicDevId)
                return ASCEND_CALL(error, aclrtGetUserDevIdByLogicDevId, logical, ret);

        for (int32_t user = 0, n = visible_devices(visible); user < n; user++)
                if (visible[user] == logical) {
                        *ret = user;
                        return 0;
                }
        return fail(error, -ENODEV, "it is not listed");
}

static int logical_from_user(int32_t user, int32_t *ret, struct error *error) {
        int32_t visible[ASCEND_LOGICAL_IDS_MAX];

        if (ascend_api()->aclrtGetLogicDevIdByUserDevId)
                return ASCEND_CALL(error, aclrtGetLogicDevIdByUserDevId, user, ret);

        if (user >= visible_devices(visible))
                return fail(error, -ENODEV, "the list is not that long");
        *ret = visible[user];
        return 0;
}

int ascend_ids_from_physical(unsigned physical, struct ascend_ids *ret, struct error *error) {
        struct ascend_ids ids = { .physical = physical };

        if (ASCEND_CALL(error, drvDeviceGetIndexByPhyId, physical, &ids.logical) < 0)
                return fail(error, -ENODEV,
                            "this process cannot see ascend:%u: %s; a container needs "
                            "/dev/davinci%u, or on the 950 the node with the host's logical id",
                            physical, error->text, physical);
        if (ids.logical >= ASCEND_LOGICAL_IDS_MAX)
                return fail(error, -ENODEV, "ascend:%u has logical id %u, and shmd handles %d",
                            physical, ids.logical, ASCEND_LOGICAL_IDS_MAX);
        if (user_from_logical((int32_t)ids.logical, &ids.user, error) < 0)
                return fail(error, -ENODEV,
                            "this process's runtime cannot see ascend:%u: %s; " VISIBLE_DEVICES
                            " (%.100s) must include %u",
                            physical, error->text, secure_getenv(VISIBLE_DEVICES) ?: "unset",
                            ids.logical);
        *ret = ids;
        return 0;
}

int ascend_ids_from_user(unsigned user, struct ascend_ids *ret, struct error *error) {
        uint32_t physical = 0;
        int32_t logical = 0;
        int r;

        if (user >= ASCEND_LOGICAL_IDS_MAX)
                r = fail(error, -ENODEV, "no machine has that many");
        else
                r = logical_from_user((int32_t)user, &logical, error);
        if (r >= 0)
                r = ASCEND_CALL(error, drvDeviceGetPhyIdByIndex, (uint32_t)logical, &physical);
        if (r < 0)
                return fail(error, -ENODEV,
                            "this process has no Ascend device %u (" VISIBLE_DEVICES
                            " is %.100s): %s",
                            user, secure_getenv(VISIBLE_DEVICES) ?: "unset", error->text);

        *ret = (struct ascend_ids){ physical, (uint32_t)logical, (int32_t)user };
        return 0;
}

/* NULL if the thread has none. */
static int context_save(void **ret, struct error *error) {
        int32_t status = ascend_api()->aclrtGetCurrentContext(ret);

        if (status != ASCEND_ACL_ERROR_RT_CONTEXT_NULL)
                return ascend_check("aclrtGetCurrentContext", status, error);
        *ret = NULL;
        return 0;
}

static void context_restore(void *context, int32_t user, int *r, struct error *error) {
        const struct ascend_api *api = ascend_api();

        if (context) {
                ASCEND_CALL_ANYWAY(r, error, aclrtSetCurrentContext, context);
                return;
        }

        /* ACL refuses to set no context, but destroying the current one has that effect. Failing
         * that, the thread keeps our device until it sets its own, which does little harm. */
        if (api->aclrtCreateContext && api->aclrtDestroyContext &&
            api->aclrtCreateContext(&context, user) == 0)
                api->aclrtDestroyContext(context);
}

/* Opens the device and, with @peer, lets it reach that one. Needs the device's lock. */
static int device_prepare_locked(struct device *device, const struct ascend_ids *ids,
                                 const struct ascend_ids *peer, struct error *error) {
        uint64_t peer_bit = peer ? UINT64_C(1) << peer->logical : 0;
        void *context;
        int r;

        if (device->open && (device->peers & peer_bit) == peer_bit)
                return 0;

        r = context_save(&context, error);
        if (r < 0)
                return r;
        r = ASCEND_CALL(error, aclrtSetDevice, ids->user);
        if (r < 0)
                return fail(error, r, "cannot open ascend:%u: %s", ids->physical, error->text);
        if (!device->open) {
                opened_last = ids->logical;
                r = ASCEND_CALL(error, aclrtGetCurrentContext, &device->context);
        }
        device->open = true;

        if (r >= 0 && peer) {
                r = ASCEND_CALL(error, aclrtDeviceEnablePeerAccess, peer->user, 0);
                if (r < 0)
                        error_format(error, r, "ascend:%u cannot reach the memory of ascend:%u: %s",
                                     ids->physical, peer->physical, error->text);
                else
                        device->peers |= peer_bit;
        }
        context_restore(context, ids->user, &r, error);
        return r;
}

static int device_prepare(const struct ascend_ids *ids, const struct ascend_ids *peer,
                          struct error *error) {
        struct device *device = &devices[ids->logical];
        int r;

        if (!peer && device->open)
                return 0;

        pthread_mutex_lock(&device->lock);
        r = device_prepare_locked(device, ids, peer, error);
        pthread_mutex_unlock(&device->lock);
        return r;
}

int ascend_device_open(const struct ascend_ids *device, struct error *error) {
        return device_prepare(device, NULL, error);
}

int ascend_device_enter(const struct ascend_ids *ids, struct error *error) {
        return ASCEND_CALL(error, aclrtSetCurrentContext, devices[ids->logical].context);
}

/* The runtime counts aclrtSetDevice(), which an owner calls once for each open. */
int ascend_device_close(const struct ascend_ids *ids, struct error *error) {
        struct device *device = &devices[ids->logical];
        int r = device->open ? ASCEND_CALL(error, aclrtResetDevice, ids->user) : 0;

        if (r >= 0)
                device->open = false;
        return r;
}

/* The HAL's header says that peer access takes effect only once both directions are enabled. */
int ascend_device_connect(const struct ascend_ids *target, const struct ascend_ids *home,
                          struct error *error) {
        int r;

        r = ascend_require(ASCEND_NEED_PEER, error);
        if (r < 0)
                return r;
        r = device_prepare(home, target, error);
        if (r < 0)
                return r;
        return device_prepare(target, home, error);
}

/* The runtime refuses during a capture, which goes on unharmed. Otherwise it waits for every
 * stream, or has aborted them, before it reports a failed task. */
static int context_finish(void *stream, struct error *error) {
        int r = stream ? ASCEND_CALL(error, aclrtSynchronizeStream, stream)
                       : ASCEND_CALL(error, aclrtSynchronizeDevice);

        if (r == -EAGAIN)
                return fail(error, r, HAL_CAPTURE_REFUSAL);
        return r < 0 ? (error->code = -ECANCELED) : 0;
}

/* Waiting for such a stream would spoil the capture. A runtime without this call has no graphs. */
static bool is_capturing(void *stream) {
        uint32_t status = 0;
        void *graph;

        return ascend_api()->aclmdlRICaptureGetInfo &&
               ascend_api()->aclmdlRICaptureGetInfo(stream, &status, &graph) == 0 && status != 0;
}

static int stream_finish(void *stream, struct error *error) {
        return is_capturing(stream) ? fail(error, -EAGAIN, HAL_CAPTURE_REFUSAL)
                                    : context_finish(stream, error);
}

int ascend_device_finish(const struct ascend_ids *device, void *stream, struct error *error) {
        void *own, *standard;
        int32_t own_device = -1;
        int r;

        r = ascend_device_open(device, error);
        if (r >= 0)
                r = context_save(&own, error);
        if (r >= 0 && own)
                r = ASCEND_CALL(error, aclrtGetDevice, &own_device);
        if (r >= 0 && stream && own_device == device->user)
                return stream_finish(stream, error);
        if (r >= 0)
                r = ASCEND_CALL(error, aclrtSetDevice, device->user);
        if (r < 0)
                return r;

        r = context_save(&standard, error)
                    ?: stream ? stream_finish(stream, error)
                              : context_finish(NULL, error);
        context_restore(own, device->user, &r, error);
        if ((r >= 0 || r == -ECANCELED) && own_device == device->user && own != standard)
                r = context_finish(NULL, error) ?: r;
        return r;
}

int ascend_alloc_pinned(const struct ascend_ids *device, size_t size, void **ret,
                        struct error *error) {
        void *own;
        int r = context_save(&own, error) ?: ASCEND_CALL(error, aclrtSetDevice, device->user);

        if (r < 0)
                return r;
        r = ASCEND_CALL(error, aclrtMallocHost, ret, size);
        context_restore(own, device->user, &(int){ 0 }, &(struct error){});
        return r;
}

void ascend_free_pinned(const struct ascend_ids *device, void *address) {
        struct error ignored;
        void *own;
        int r = context_save(&own, &ignored) ?: ASCEND_CALL(&ignored, aclrtSetDevice, device->user);

        if (r < 0)
                return;
        ascend_api()->aclrtFreeHost(address);
        context_restore(own, device->user, &r, &ignored);
}

bool ascend_device_was_opened_last(const struct ascend_ids *device) {
        return opened_last == device->logical;
}
