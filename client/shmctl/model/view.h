/* SPDX-License-Identifier: MIT */

/* An entry as its meta describes it, and as the contiguous tensor that a file has for it. */

#pragma once

#include "base/util.h"
#include "client/shmctl/model/dtype.h"

struct view {
        const struct dtype *dtype;  /* the file's, which is U8 for what is no tensor */
        char shape[SHAPE_TEXT_MAX]; /* likewise: "4096,4096" */
        uint64_t size;              /* in the file */
        unsigned item_size;

        /* The elements lie in runs of bytes. Only the dimensions above those are listed. */
        uint64_t run_size;
        size_t rank;
        uint64_t counts[RANK_MAX], strides[RANK_MAX]; /* the strides in bytes */
};

/* An entry that @meta does not describe rightly is plain bytes. */
void view_init(struct view *view, const char *meta, uint64_t entry_size);
/* The meta that load gives the file's tensor. */
char *view_file_meta(const struct view *view);

/* These copy a range of the file's tensor, at @values, out of or into all of the @entry. */
void view_gather(const struct view *view, const uint8_t *entry, uint64_t offset, uint8_t *values,
                 size_t size);
void view_scatter(const struct view *view, uint8_t *entry, uint64_t offset, const uint8_t *values,
                  size_t size);
