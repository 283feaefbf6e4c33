/* SPDX-License-Identifier: MIT */

/* Whether a version can take a set's addresses. The order of the entries does not count, nor does
 * the metadata, with a last buffer that nothing else uses. */
#pragma once

#include "client/lib/set/set.h"
#include "client/lib/set/version.h"

struct layout_match {
        size_t n_kept; /* of the set's buffers; one beyond those is the old metadata's */
        struct msg_entry metadata; /* the version's; its key is NULL if it has none */
};

/* -EXDEV unless it can. Reads all of @reply's entries. */
int layout_compare(const shmc_set *s, struct version_reply *reply, struct layout_match *ret,
                   struct error *error);
/* The first is for before the set's buffers are remapped, and the second for afterwards. */
void layout_drop_metadata(shmc_set *s, const struct layout_match *match);
int layout_take_metadata(shmc_set *s, struct version_reply *reply, const struct layout_match *match,
                         struct error *error);
