/* SPDX-License-Identifier: MIT */

/* Waiting for a context spoils every capture in it, in any capture mode, and the driver tells of
 * captures only stream by stream. So this asks about each stream that can be known. */

#include <dlfcn.h>

#include "hal/cuda/cards.h"
#include "hal/cuda/work.h"

/* The default stream, NULL, answers for all blocking ones. */
static bool is_capturing(struct cuda_stream *stream) {
        uint32_t capture, status = cuda_api()->cuStreamIsCapturing(stream, &capture);

        return status == 0 ? capture != CUDA_CU_STREAM_CAPTURE_STATUS_NONE
                           : status == CUDA_STATUS_STREAM_CAPTURE_IMPLICIT;
}

static void remember_if_capturing(struct cuda_card *card, struct cuda_stream *stream) {
        if (stream && is_capturing(stream))
                card->capturing = stream;
}

/* The calling thread's, through PyTorch's stable C interface. NULL in a process without it. */
static struct cuda_stream *pytorch_stream(unsigned local) {
        void *library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), *stream = NULL;
        int32_t (*get)(int32_t device, void **ret);

        if (!library)
                return NULL;
        get = dlsym(library, "aoti_torch_get_current_cuda_stream");
        if (get && get((int32_t)local, &stream) != 0)
                stream = NULL;
        dlclose(library);
        return stream;
}

static bool card_is_capturing(struct cuda_card *card, unsigned local) {
        struct cuda_stream *stream;

        remember_if_capturing(card, pytorch_stream(local));
        stream = card->capturing;
        if (stream && is_capturing(stream))
                return true;
        atomic_compare_exchange_strong(&card->capturing, &stream, NULL);
        return is_capturing(NULL);
}

int cuda_finish(unsigned local, void *stream, struct error *error) {
        struct cuda_card *card;
        CUDA_SCOPE(scope);
        int r;

        r = cuda_card_at(local, &card, error) ?: cuda_scope_enter(&scope, card, error);
        if (r < 0)
                return error->code = scope.context_faulted ? -ECANCELED : r;
        /* So that a later wait for the whole card, as for a release that is put off, knows of it.
         */
        remember_if_capturing(card, stream);
        if (stream ? is_capturing(stream) : card_is_capturing(card, local))
                return fail(error, -EAGAIN, HAL_CAPTURE_REFUSAL);
        r = stream ? CUDA_CALL(error, cuStreamSynchronize, stream)
                   : CUDA_CALL(error, cuCtxSynchronize);
        return r >= 0 || r == -EAGAIN ? r : (error->code = -ECANCELED);
}

void cuda_note_stream(unsigned local, void *stream) {
        struct cuda_card *card;
        struct error ignored;
        CUDA_SCOPE(scope);

        if (stream && cuda_card_at(local, &card, &ignored) >= 0 &&
            cuda_scope_enter(&scope, card, &ignored) >= 0)
                remember_if_capturing(card, stream);
}
