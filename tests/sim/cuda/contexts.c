/* SPDX-License-Identifier: MIT */
#include "tests/sim/cuda/contexts.h"
#include "tests/sim/cuda/streams.h"

#define STACK_MAX 8
#define CONTEXT_SHARE 32 /* a context takes this fraction of a card's memory */

static struct CUctx_st primaries[N_CARDS];
static PER_THREAD uint8_t stack[STACK_MAX], depth;

CUcontext context_current(void) {
        return depth > 0 ? &primaries[stack[depth - 1]] : NULL;
}

int64_t current_card(void) {
        return depth > 0 ? stack[depth - 1] : NO_DEVICE;
}

CUresult context_require(void) {
        CUcontext context = context_current();

        if (!context)
                return violation(CUDA_ERROR_INVALID_CONTEXT, "order", "no context is current");
        return context->object != 0 ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult activate(CUcontext context, int64_t card) {
        struct object object = { .kind = CONTEXT,
                                 .device = (uint32_t)card,
                                 .size = driver.memory_size / CONTEXT_SHARE };

        if (driver.compute_mode == CU_COMPUTEMODE_PROHIBITED)
                return CUDA_ERROR_UNKNOWN;
        if (driver.compute_mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !driver.has_mps)
                LIST_FOREACH (other)
                        if (other->kind == CONTEXT && other->device == card)
                                return CUDA_ERROR_DEVICE_UNAVAILABLE;
        if (card_free_memory(card) < object.size)
                return CUDA_ERROR_OUT_OF_MEMORY;
        context->card = card;
        context->object = object_insert(object)->id;
        return 0;
}

/* Reservations, handles and mappings are the process's, and stay. */
static void deactivate(CUcontext context) {
        if (context->object == 0)
                return;
        streams_destroy_all(context);
        object_erase(object_find(context->object));
        context->object = 0;
        context->fault = 0;
}

static CUcontext primary_of(CUdevice device) {
        int64_t card = card_of(device);

        return card < 0 ? NULL : &primaries[card];
}

#define CALL_ON_PRIMARY(context, device)        \
        CALL(card_of(device));                  \
        CUcontext context = primary_of(device); \
        if (!(context))                         \
        return CUDA_ERROR_INVALID_DEVICE

CUresult cuDevicePrimaryCtxRetain(CUcontext *ret, CUdevice device) {
        CALL_ON_PRIMARY(context, device);
        CUresult r;

        if (!ret)
                return CUDA_ERROR_INVALID_VALUE;
        r = context->object != 0 ? context->fault : activate(context, card_of(device));
        if (r != 0)
                return r;
        context->references++;
        *ret = context;
        return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
        CALL_ON_PRIMARY(context, device);

        if (context->references == 0)
                return violation(CUDA_ERROR_INVALID_CONTEXT, "order", "it was not retained");
        if (--context->references == 0)
                deactivate(context);
        return 0;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
        CALL_ON_PRIMARY(context, device);

        deactivate(context);
        return violation(0, "reset", "device %d was reset", device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *ret_flags, int *ret_active) {
        CALL_ON_PRIMARY(context, device);

        if (!ret_flags || !ret_active)
                return CUDA_ERROR_INVALID_VALUE;
        *ret_flags = 0;
        *ret_active = context->object != 0;
        return 0;
}

/* Puts @context at @position of the stack, as its top. */
static CUresult make_current(CUcontext context, unsigned position) {
        if (position == STACK_MAX)
                return violation(CUDA_ERROR_UNKNOWN, "order",
                                 "contexts are pushed, but not popped");
        for (size_t card = 0; card < N_CARDS; card++) {
                if (context == &primaries[card] && context->references > 0) {
                        stack[position] = (uint8_t)card;
                        depth = (uint8_t)(position + 1);
                        return 0;
                }
        }
        return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
        CALL(NO_DEVICE);

        return context ? make_current(context, depth) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxPopCurrent_v2(CUcontext *ret) {
        CALL(current_card());

        if (depth == 0)
                return violation(CUDA_ERROR_INVALID_CONTEXT, "order", "no context is current");
        if (ret)
                *ret = context_current();
        depth--;
        return 0;
}

CUresult cuCtxGetCurrent(CUcontext *ret) {
        CALL(current_card());

        if (!ret)
                return CUDA_ERROR_INVALID_VALUE;
        *ret = context_current();
        return 0;
}

/* Replaces the top of the stack, or with NULL pops it. */
CUresult cuCtxSetCurrent(CUcontext context) {
        CALL(NO_DEVICE);
        uint8_t below = depth - (depth > 0);

        if (context)
                return make_current(context, below);
        depth = below;
        return 0;
}

CUresult cuMemGetInfo_v2(size_t *ret_free, size_t *ret_total) {
        CALL(current_card());
        CUresult r = context_require();

        if (r == 0 && ret_free)
                *ret_free = card_free_memory(current_card());
        if (r == 0 && ret_total)
                *ret_total = driver.memory_size;
        return r;
}
