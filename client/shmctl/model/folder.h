/* SPDX-License-Identifier: MIT */

/* The files in a folder that hold weights, as far as their names tell. */

#pragma once

#include <limits.h>

#include "client/shmctl/model/source.h"

/* The library that writes files with such a name. */
enum writer {
        WRITER_UNKNOWN,
        WRITER_ADAPTER,
        WRITER_TRANSFORMERS,
        WRITER_DIFFUSERS,
};

struct weight_file {
        char name[NAME_MAX + 1];    /* first, so that a name can stand for it in a search */
        char variant[NAME_MAX + 1]; /* "fp16", or "" */
        enum writer writer;
        enum {
                FILE_WHOLE,
                FILE_INDEX,
                FILE_SHARD,
                FILE_OTHER_FORMAT
        } kind;
        bool is_ignored;
};

struct folder {
        char *path;
        ARRAY_OF(struct weight_file) files; /* by name */
        bool is_empty;
};

/* Declares @file, and passes over those that are ignored. */
#define FOLDER_FOREACH(file, folder)           \
        ARRAY_FOREACH (file, &(folder)->files) \
                if (!(file)->is_ignored)

/* @folder starts out zeroed. */
int folder_list(struct folder *folder, const char *path, struct error *error);
void folder_done(struct folder *folder);
struct weight_file *folder_find(const struct folder *folder, const char *name);

static inline bool is_model_file(const struct weight_file *file) {
        return file->writer == WRITER_TRANSFORMERS || file->writer == WRITER_DIFFUSERS;
}

bool has_suffix(const char *name, const char *suffix);
bool name_is_index(const char *name);
bool name_has_variant(const char *name, const char *variant);
/* A name from a download must not make its user publish files from elsewhere. */
bool name_stays_in_folder(const char *name);

char *path_join(const char *folder, const char *name);
bool path_is_folder(const char *path);
/* A broken link counts, so that it is reported. */
bool path_has(const char *folder, const char *name);
