/* SPDX-License-Identifier: MIT */
#pragma once

/* The files in a folder that hold weights, as far as their names tell. */

#include <limits.h>

#include "base/error.h"

/* Who writes files with this stem. */
enum writer {
        WRITER_UNKNOWN,
        WRITER_ADAPTER,
        WRITER_TRANSFORMERS,
        WRITER_DIFFUSERS,
};

struct weight_file {
        char name[NAME_MAX + 1];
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
        struct weight_file *files; /* by name */
        size_t n_files, capacity;
        bool is_empty;
};

/* Declares @file, and passes over those that are ignored. */
#define FOLDER_FOREACH(file, folder)                                           \
        for (struct weight_file * (file) = (folder)->files;                    \
             (file) && (file) < (folder)->files + (folder)->n_files; (file)++) \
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

int path_join(const char *folder, const char *name, char **ret, struct error *error);
bool path_is_folder(const char *path);
/* A broken link counts, so that it is reported. */
bool path_has(const char *folder, const char *name);
