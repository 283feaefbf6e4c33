/* SPDX-License-Identifier: MIT */
#pragma once

/* The cards that this process can see, and how to work on one without disturbing the process. */

#include <stdatomic.h>
#include <sys/types.h>

#include "hal/cuda/driver.h"
#include "hal/hal.h"

struct cuda_card {
        int device;
        char identity[HAL_IDENTITY_MAX]; /* its UUID, as nvidia-smi prints it */
        atomic_bool pins_context;        /* the next visit is to keep its reference for good */
        _Atomic(struct cuda_stream *) capturing; /* when it was last asked; or NULL */
};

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

/* A time during which the card's primary context, the one that PyTorch uses too, is current. */
struct cuda_visit {
        struct cuda_card *card; /* NULL unless the context is retained */
        bool pushed, relaxed;
        bool met_fault; /* it failed because a kernel has ruined the context */
        uint32_t capture_mode;
};

#define CUDA_VISIT(name) CLEANUP(cuda_visit_end) struct cuda_visit name = {}

/* Makes the context if need be. By default, it then stays for the life of the process. */
int cuda_visit_begin(struct cuda_visit *visit, struct cuda_card *card, struct error *error);
/* Leaves the thread as it was. Also for a visit that failed to begin. */
void cuda_visit_end(struct cuda_visit *visit);
