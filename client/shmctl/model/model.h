/* SPDX-License-Identifier: MIT */

/* A model on disk, checked and laid out for a set. Knows nothing of the daemon. */

#pragma once

#include <limits.h>

#include "client/shmctl/model/source.h"

/* Over all of a model's files. They bound the memory that loading takes. */
#define MODEL_SOURCES_MAX 4096
#define MODEL_TENSORS_MAX 500000
#define MODEL_TEXT_MAX (40 * MIB) /* names, dtypes, shapes and metadata */
#define MODEL_METADATA_MAX (16 * MIB)
#define MODEL_PAIRS_MAX 262144

/* What an entry of a set can hold. */
#define MODEL_KEY_MAX 1023
#define MODEL_META_MAX 65535

#define METADATA_KEY "__metadata__"

/* Where a file's record puts a tensor, and the entry that it makes of it. */
struct place {
        size_t block;
        uint64_t offset, size;
        bool is_scattered; /* its elements do not lie as in the file */
        bool overlaps;     /* another; set by model_lay_out() */
        char meta[];
};

/* A range in which tensors keep their distances, or a buffer. */
struct block {
        uint64_t size;
        uint64_t offset; /* set by model_lay_out() */
        bool has_offset;
};

struct tensor {
        char *key; /* owns meta too */
        const char *meta;
        uint64_t size;
        uint64_t position;   /* in its file */
        uint64_t offset;     /* among the buffers, end to end; the next one's if it is empty */
        struct place *place; /* NULL for most */
        uint32_t source;
        bool is_indexed;
};

/* An item of one file's __metadata__, escaped for JSON. */
struct pair {
        char *key; /* owns value too */
        const char *value;
        uint32_t source;
};

struct model {
        ARRAY_OF(struct source) sources; /* those that hold tensors; each checkpoint's by path */
        ARRAY_OF(struct tensor) tensors; /* by key */
        ARRAY_OF(struct pair) pairs;     /* only while it is being read */
        ARRAY_OF(struct place *) places;
        ARRAY_OF(struct block) blocks;
        bool blocks_are_buffers;
        uint64_t text_size, pairs_size;
        char variant[NAME_MAX + 1]; /* of the files that were chosen, or "" */

        /* The one that is being read. A pipeline has one for each component. */
        struct {
                const char *prefix;
                size_t first_source, first_tensor;
        } checkpoint;

        bool has_metadata;
        char *metadata; /* all files' as one object, by key */

        struct error adapter_warning;  /* if there is one, which is not applied */
        struct error metadata_warning; /* if the files disagree about it */

        /* Set by model_lay_out(). */
        ARRAY_OF(struct block) buffers; /* for the tensors */
        ARRAY_OF(struct tensor) runs;   /* with places: what can be copied as it is, by offset */
        uint64_t tensors_size;
        uint64_t metadata_size; /* of one more buffer; 0 if it fits into an entry's meta */
        uint64_t size;          /* their sum */
};

/* Takes what @source holds over. */
int model_insert_source(struct model *model, size_t index, struct source *source,
                        struct error *error);
/* These put the checkpoint's prefix before @key. */
int model_add_tensor(struct model *model, const char *key, const char *meta, struct tensor tensor,
                     struct error *error);
int model_add_pair(struct model *model, const char *key, const char *value, uint32_t source,
                   struct error *error);
/* Turns the pairs into ->metadata. */
int model_merge_metadata(struct model *model, struct error *error);
/* By key, from the @first on. */
void model_sort_tensors(struct model *model, size_t first);
/* In the checkpoint that is being read, by its own name for it. */
struct tensor *model_find_tensor(const struct model *model, const char *key, uint32_t source);

/* Frees the tensors and the metadata, which are nearly all of its memory. */
void model_free_entries(struct model *model);
void model_done(struct model *model);
/* Of the files' status, the variant, and which bytes were taken for each key. */
void model_hash(const struct model *model, uint64_t hash[2]);

/* The room from the start of an entry of @size bytes to that of the next. */
typedef uint64_t footprint_fn(const void *userdata, uint64_t size);

/* The placement that shmd-overview(7) describes and Python's publish() shares. It depends on the
 * tensors' names and sizes, not on how the files arrange them. The buffer ends with its last
 * tensor, since the daemon pads it. */
void model_lay_out(struct model *model, footprint_fn *footprint, const void *userdata);
static inline size_t model_buffer_of(const struct model *model, const struct tensor *tensor) {
        return tensor->place && model->blocks_are_buffers ? tensor->place->block : 0;
}

/* Reads what belongs in a range of the buffers, with zeroes between the tensors and for those
 * that are scattered. */
int model_fetch(const struct model *model, uint64_t offset, uint8_t *data, size_t size,
                struct error *error);
