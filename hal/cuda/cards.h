/* SPDX-License-Identifier: MIT */

/* The cards that this process can see, and how to work on one without disturbing the process. */

#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "hal/cuda/driver.h"
#include "hal/hal.h"

struct cuda_card {
        int device;
        char identity[HAL_IDENTITY_MAX]; /* its UUID, as nvidia-smi prints it */
        atomic_bool pins_context;        /* the next scope is to keep its reference for good */
        _Atomic(struct cuda_stream *) capturing; /* a stream last seen capturing, or NULL */
};

#define GET_ATTRIBUTE(card, name, ret, error) \
        CUDA_CALL(error, cuDeviceGetAttribute, ret, CUDA_CU_DEVICE_ATTRIBUTE_##name, (card)->device)

struct cuda_cards {
        pid_t pid; /* that started the driver */
        unsigned n;
        struct cuda_card cards[]; /* by ordinal */
};

/* Loads and starts the driver, which makes no context. Seeing no card is not a failure. */
int cuda_cards_get(struct cuda_cards **ret, struct error *error);
/* These two fail with -ENODEV, and say what may be hiding the card. */
int cuda_card_at(unsigned ordinal, struct cuda_card **ret, struct error *error);
/* @number is machine-wide, and only for the sentence. */
int cuda_card_find(const char *identity, unsigned number, struct cuda_card **ret,
                   struct error *error);

/* Within a scope, the card's primary context, which PyTorch uses too, is current. */
struct cuda_scope {
        struct cuda_card *card; /* NULL unless the context is retained */
        bool pushed, relaxed;
        bool context_faulted; /* it failed because a kernel has ruined the context */
        uint32_t capture_mode;
};

#define CUDA_SCOPE(name) CLEANUP(cuda_scope_leave) struct cuda_scope name = {}

/* Makes the context if need be. By default, it then stays for the life of the process. */
int cuda_scope_enter(struct cuda_scope *scope, struct cuda_card *card, struct error *error);
/* Leaves the thread as it was. Also for a scope that could not be entered. */
void cuda_scope_leave(struct cuda_scope *scope);
