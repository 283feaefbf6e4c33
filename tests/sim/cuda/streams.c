/* SPDX-License-Identifier: MIT */
#include "tests/sim/cuda/streams.h"
#include "tests/sim/bytes.h"
#include "tests/sim/cuda/access.h"
#include "tests/sim/pinned.h"

struct work {
        struct work *next;
        CUcontext context;
        uint64_t stream; /* an object's id, which is also its handle; 0 for the default stream */
        bool blocking;   /* it is in step with the default stream */
        CUdeviceptr address;
        size_t size;
        void *host; /* NULL for a fill */
        uint8_t value;
        bool write;
};

/* Of the whole process, oldest first. */
static struct work *queue;

/* One at a time. Only what it forbids is simulated. */
static struct {
        uint64_t stream;
        CUcontext context;
        bool blocking, global, spoiled;
} capture;
static PER_THREAD unsigned capture_mode;

static CUresult spoil_capture(CUresult code) {
        capture.spoiled = true;
        return code;
}

CUresult streams_check_capture(void) {
        if (capture.stream == 0 || !capture.global || capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
                return 0;
        return spoil_capture(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

static bool is_captured(CUstream handle) {
        return handle && capture.stream == (uintptr_t)handle;
}

static bool context_is_capturing(void) {
        return capture.stream != 0 && capture.context == context_current();
}

/* Whether @handle is the default stream, and in step with one that is being captured. */
static bool depends_on_capture(CUstream handle) {
        return !handle && context_is_capturing() && capture.blocking;
}

/* No capture mode lifts these conflicts. */
static CUresult check_wait(CUstream handle, bool all) {
        if (all ? context_is_capturing() : is_captured(handle))
                return spoil_capture(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        if (depends_on_capture(handle))
                return spoil_capture(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        return streams_check_capture();
}

bool streams_use(CUdeviceptr address, size_t size) {
        for (const struct work *work = queue; work; work = work->next)
                if (work->address < address + size && address < work->address + work->size)
                        return true;
        return false;
}

/* The mapping that holds all of the work and allows it, or NULL. */
static const struct object *mapping_for(const struct work *work) {
        const struct object *mapping = object_at(sim_self()->id, work->address, true);

        if (!mapping || !object_allows(mapping, work->context->card, work->write) ||
            !range_within(work->address - mapping->address, work->size, mapping->size))
                return NULL;
        return mapping;
}

static void perform(const struct work *work) {
        const struct object *mapping = mapping_for(work);
        CLEANUP_CLOSE int fd = -1;
        uint64_t offset;

        if (!mapping)
                work->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        if (work->context->fault != 0)
                return;
        offset = work->address - mapping->address;
        fd = sim_bytes_open(mapping->memory);

        sim_unlock();
        if (!work->host)
                sim_bytes_fill(fd, offset, work->value, work->size);
        else if (work->write)
                sim_bytes_write(fd, offset, work->host, work->size);
        else
                sim_bytes_read(fd, offset, work->host, work->size);
        sim_lock();
}

static bool is_blocking(const struct object *stream) {
        return !stream || !(stream->flags & CU_STREAM_NON_BLOCKING);
}

/* Takes the work that waiting for @stream waits for, or with @all the context's, off the queue. */
static void drain(CUcontext context, const struct object *stream, bool all, bool performs) {
        uint64_t id = stream ? stream->id : 0;
        bool blocking = is_blocking(stream);

        for (struct work **link = &queue; *link;) {
                struct work *work = *link;

                if (work->context != context ||
                    !(all || work->stream == id ||
                      (blocking && work->blocking && (id == 0 || work->stream == 0)))) {
                        link = &work->next;
                        continue;
                }
                *link = work->next;
                if (performs)
                        perform(work);
                free(work);
                link = &queue; /* the lock was let go */
        }
}

void streams_destroy_all(CUcontext context) {
        drain(context, NULL, true, false);
        LIST_FOREACH (object)
                if (object->kind == STREAM && is_mine(object) && object->device == context->card)
                        object_erase(object);
}

/* CU_STREAM_LEGACY is another name for the default stream. */
static CUstream canonical(CUstream handle) {
        return (uintptr_t)handle == 1 ? NULL : handle;
}

/* *@ret is NULL for the default stream. */
static CUresult stream_find(CUstream handle, struct object **ret) {
        CUresult r = context_require();

        *ret = object_find((uintptr_t)handle);
        if (r != 0 || !handle)
                return r;
        if (!*ret || (*ret)->kind != STREAM || !is_mine(*ret) || (*ret)->device != current_card())
                return violation(CUDA_ERROR_INVALID_HANDLE, "bad-handle",
                                 "%p is no stream of the current context", (void *)handle);
        return 0;
}

CUresult cuStreamCreate(CUstream *ret, unsigned flags) {
        CALL(current_card());
        struct object stream = { .kind = STREAM,
                                 .flags = flags,
                                 .device = (uint32_t)current_card() };
        CUresult r = context_require();

        if (r != 0)
                return r;
        if (!ret || flags > CU_STREAM_NON_BLOCKING)
                return CUDA_ERROR_INVALID_VALUE;
        *ret = (CUstream)(uintptr_t)object_insert(stream)->id;
        return 0;
}

/* What is queued stays so, until the whole context is waited for. */
CUresult cuStreamDestroy_v2(CUstream handle) {
        CALL(current_card());
        struct object *stream;
        CUresult r = stream_find(handle, &stream);

        if (r != 0 || !stream)
                return r ?: CUDA_ERROR_INVALID_HANDLE;
        object_erase(stream);
        return 0;
}

/* A wait that is made to fail loses the work, as when that work faults. */
static CUresult synchronize(const char *name, CUstream handle, bool all) {
        CLEANUP(call_leave) int r = call_enter(name, true);
        struct object *stream = NULL;

        if (r == 0)
                r = (int)(stream_find(handle, &stream) ?: check_wait(handle, all));
        if (r != 0)
                return r;
        r = call_obey_rules(current_card());
        drain(context_current(), stream, all, r == 0);
        return r ?: (int)context_current()->fault;
}

CUresult cuStreamSynchronize(CUstream handle) {
        return synchronize(__func__, canonical(handle), false);
}

CUresult cuCtxSynchronize(void) {
        return synchronize(__func__, NULL, true);
}

static CUresult enqueue(struct work work, CUstream handle) {
        struct work **link = &queue;
        struct object *stream;
        CUresult r = stream_find(handle, &stream);

        if (r != 0 || work.size == 0 || is_captured(handle))
                return r;
        if (depends_on_capture(handle))
                return spoil_capture(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        work.context = context_current();
        work.stream = (uintptr_t)handle;
        work.blocking = is_blocking(stream);
        if (!mapping_for(&work))
                return violation(CUDA_ERROR_INVALID_VALUE, "unmapped",
                                 "the current card cannot %s %zu bytes at %#llx",
                                 work.write ? "write" : "read", work.size, work.address);

        while (*link)
                link = &(*link)->next;
        *link = malloc(sizeof(work));
        if (!*link)
                return CUDA_ERROR_OUT_OF_MEMORY;
        **link = work;
        return 0;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream handle) {
        CALL(current_card());

        return enqueue((struct work){ .address = to, .size = size, .value = value, .write = true },
                       handle);
}

static CUresult copy(CUdeviceptr address, void *host, size_t size, bool write, CUstream handle) {
        struct work work = { .address = address, .size = size, .host = host, .write = write };

        pinned_check_copy(host, size);
        return host || size == 0 ? enqueue(work, handle) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream handle) {
        CALL(current_card());

        return copy(to, (void *)from, size, true, handle);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream handle) {
        CALL(current_card());

        return copy(from, to, size, false, handle);
}

CUresult cuMemHostAlloc(void **ret, size_t size, unsigned flags) {
        CALL(current_card());
        CUresult r = context_require() ?: streams_check_capture();

        if (r != 0 || !ret || size == 0 || flags != 0)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        *ret = pinned_alloc(size);
        return *ret ? 0 : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The documentation promises no wait for the copies that use it. */
CUresult cuMemFreeHost(void *address) {
        CALL(current_card());
        CUresult r = context_require() ?: streams_check_capture();
        size_t size = pinned_size(address);

        if (r != 0 || size == 0)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        for (const struct work *work = queue; work; work = work->next)
                if ((uintptr_t)work->host - (uintptr_t)address < size)
                        return violation(0, "unfinished", "a queued copy still needs the memory");
        pinned_free(address);
        return 0;
}

CUresult cuThreadExchangeStreamCaptureMode(unsigned *mode) {
        CALL(NO_DEVICE);
        unsigned previous = capture_mode;

        if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
                return CUDA_ERROR_INVALID_VALUE;
        capture_mode = *mode;
        *mode = previous;
        return 0;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, unsigned mode) {
        CALL(current_card());
        struct object *stream;
        CUresult r = stream_find(handle, &stream);

        if (r != 0)
                return r;
        if (!stream || capture.stream != 0 || mode > CU_STREAM_CAPTURE_MODE_RELAXED)
                return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        capture.stream = stream->id;
        capture.context = context_current();
        capture.blocking = is_blocking(stream);
        capture.global = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        capture.spoiled = false;
        return 0;
}

CUresult cuStreamIsCapturing(CUstream given, unsigned *ret) {
        CALL(current_card());
        CUstream handle = canonical(given);
        struct object *stream;
        CUresult r = stream_find(handle, &stream);

        if (r != 0 || !ret)
                return r ?: CUDA_ERROR_INVALID_VALUE;
        if (depends_on_capture(handle))
                return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        *ret = !is_captured(handle) ? CU_STREAM_CAPTURE_STATUS_NONE
               : capture.spoiled    ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                    : CU_STREAM_CAPTURE_STATUS_ACTIVE;
        return 0;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *ret) {
        CALL(current_card());

        if (!ret)
                return CUDA_ERROR_INVALID_VALUE;
        if (!handle || capture.stream != (uintptr_t)handle)
                return CUDA_ERROR_ILLEGAL_STATE;
        capture.stream = 0;
        *ret = NULL;
        return capture.spoiled ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : 0;
}

int cuda_sim_access(uint64_t address, void *data, size_t size, unsigned flags) {
        int r = -ENXIO;

        sim_lock();
        if (sim_self())
                r = objects_access(sim_self()->id, current_card(), &address, data, size,
                                   flags & CUDA_SIM_WRITE);
        if (r < 0 && (flags & CUDA_SIM_FATAL) && context_current())
                context_current()->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        sim_unlock();
        return r;
}
