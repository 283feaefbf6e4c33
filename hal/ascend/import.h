/* SPDX-License-Identifier: MIT */

/* The process's imports. Some drivers refuse a second import of a segment, so they are counted. */

#pragma once

#include <pthread.h>

#include "hal/ascend/runtime.h"
#include "hal/ascend/ticket.h"

struct ascend_import {
        struct ascend_physical *physical; /* the VMM routes: yet to be mapped */
        uint64_t address;                 /* the legacy route: where the driver mapped it */

        /* Private to import.c */
        struct ascend_ticket ticket;
        struct ascend_ids target;
        unsigned n_references; /* holders and callers on their way; under the table's lock */
        unsigned n_holders;    /* under @lock */
        pthread_mutex_t lock;
};

/* @target must be open. -ESTALE if the driver does not know the segment. */
int ascend_import_get(const struct ascend_ticket *ticket, const struct ascend_ids *target,
                      struct ascend_import **ret, struct error *error);
void ascend_import_put(struct ascend_import *import);
