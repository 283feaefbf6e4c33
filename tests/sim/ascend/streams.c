/* SPDX-License-Identifier: MIT */
#include "tests/sim/ascend/streams.h"

struct stream {
        const void *context;
};

struct work {
        struct work *next;
        const void *context, *stream;
        uint64_t address;
        size_t size;
        uint8_t value;
};

/* Of the whole process, oldest first. */
static struct work *queue;
static const struct stream *captured;
static bool is_capture_spoiled;

void streams_check_unused(const struct object *range) {
        for (const struct work *work = queue; work; work = work->next)
                if (work->address - range->address < range->size)
                        violation(0, "unfinished", "queued work still needs the mapping");
}

int aclrtCreateStream(void **ret) {
        CALL(current_device());
        struct stream *stream;

        if (!ret || !current_context())
                return ret ? ACL_RT_CONTEXT_NULL : ACL_INVALID_PARAM;
        stream = malloc(sizeof(*stream));
        if (!stream)
                return ACL_RT_DRIVER_ERROR;
        stream->context = current_context();
        *ret = stream;
        return 0;
}

int aclrtDestroyStream(void *stream) {
        CALL(current_device());

        if (!stream || stream == captured)
                return stream ? ACL_RT_STREAM_CAPTURED : ACL_INVALID_PARAM;
        free(stream);
        return 0;
}

/* The address is looked at only when the work runs. */
int aclrtMemsetAsync(void *destination, size_t room, int32_t value, size_t size, void *stream) {
        CALL(current_device());
        struct work **link = &queue;

        if (!current_context())
                return ACL_RT_CONTEXT_NULL;
        if (!destination || size > room)
                return ACL_RT_PARAM_INVALID;
        if (stream && stream == captured)
                return 0;
        while (*link)
                link = &(*link)->next;
        *link = malloc(sizeof(**link));
        if (!*link)
                return ACL_RT_DRIVER_ERROR;
        **link = (struct work){ .context = current_context(),
                                .stream = stream,
                                .address = (uintptr_t)destination,
                                .size = size,
                                .value = (uint8_t)value };
        return 0;
}

static bool perform(const struct work *work) {
        CLEANUP_FREE void *bytes = malloc(work->size + 1);
        uint64_t address = work->address;

        return bytes &&
               objects_access(sim_self()->id, NO_DEVICE, &address,
                              memset(bytes, work->value, work->size), work->size, true) == 0;
}

/* It tells of a failure once. */
static int drain(const void *context, const void *stream, bool all) {
        int r = 0;

        for (struct work **link = &queue; *link;) {
                struct work *work = *link;

                if (work->context != context || (!all && work->stream != stream)) {
                        link = &work->next;
                        continue;
                }
                *link = work->next;
                if (!perform(work))
                        r = ACL_RT_AICORE_EXCEPTION;
                free(work);
                link = &queue; /* the lock was let go */
        }
        return r;
}

/* In spite of its name, it waits for the current context alone. */
int aclrtSynchronizeDevice(void) {
        CALL(current_device());
        const void *context = current_context();

        if (!context)
                return ACL_RT_CONTEXT_NULL;
        if (captured && captured->context == context)
                return ACL_RT_STREAM_CAPTURED;
        return drain(context, NULL, true);
}

/* The thread needs a context, but not the stream's. */
int aclrtSynchronizeStream(void *stream) {
        CALL(current_device());

        if (!current_context())
                return ACL_RT_CONTEXT_NULL;
        if (stream && stream == captured) {
                is_capture_spoiled = true;
                return ACL_RT_STREAM_CAPTURED;
        }
        return drain(stream ? ((struct stream *)stream)->context : current_context(), stream,
                     false);
}

/* The status is 0 for none, 1 for active and 2 for invalidated. */
int aclmdlRICaptureGetInfo(void *stream, uint32_t *ret_status, void **ret) {
        CALL(current_device());

        if (!ret_status || !ret || !current_context())
                return current_context() ? ACL_INVALID_PARAM : ACL_RT_CONTEXT_NULL;
        *ret_status = stream && stream == captured ? 1 + is_capture_spoiled : 0;
        *ret = NULL;
        return 0;
}

int aclmdlRICaptureBegin(void *stream, uint32_t mode) {
        CALL(current_device());

        if (!stream || captured)
                return stream ? ACL_RT_STREAM_CAPTURED : ACL_RT_PARAM_INVALID;
        captured = stream;
        is_capture_spoiled = false;
        return 0;
}

int aclmdlRICaptureEnd(void *stream, void **ret) {
        CALL(current_device());

        if (!ret || !stream || stream != captured)
                return ACL_RT_PARAM_INVALID;
        captured = *ret = NULL;
        return is_capture_spoiled ? ACL_RT_STREAM_CAPTURED : 0;
}
