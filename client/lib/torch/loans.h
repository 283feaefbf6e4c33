/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The buffers that PyTorch holds. It frees them when it likes, in any thread, and no commit or
 * close may take one from under it. So a draft's buffer stays an ordinary reference until it gets
 * an entry, and a version stays open until PyTorch has freed the last of its buffers.
 */

#include "client/lib/set.h"

/* What a thread lends from, between shmc_torch_begin() and shmc_torch_end(). */
struct lender {
        struct creditor *creditor; /* NULL unless it is a draft */
        struct list loans;
};

/* Keeps @draft, which may be NULL, open until the end. */
int lender_begin(struct lender *lender, shmc_set *draft, struct error *error);
/* PyTorch keeps what it has, and will put no new tensor there. */
void lender_end(struct lender *lender);
/* Takes over @b, unless it fails. @local is its device's number in this process. */
int lender_lend(struct lender *lender, shmc_buffer *b, int local, struct error *error);
