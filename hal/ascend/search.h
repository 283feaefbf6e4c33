/* SPDX-License-Identifier: MIT */

/* Finds the vendor's libraries in a process that has not sourced set_env.sh. */

#pragma once

#include <limits.h>

#include "base/error.h"

#define ASCEND_INSTALL_PREFIX "/usr/local/Ascend"

/* Folders, in the order in which they are tried. */
struct ascend_search {
        char **folders;
        size_t n_folders;
        size_t n_from_linker; /* the first ones, where dlopen() of a bare name looks as well */
        const char *configured;
};

struct ascend_library {
        void *handle;
        bool off_linker_path; /* the dynamic linker would not have found it, nor its neighbours */
};

/* @configured may be NULL, and must outlive @search. */
int ascend_search_init(struct ascend_search *search, const char *configured, struct error *error);
void ascend_search_deinit(struct ascend_search *search);

/* The folder of the CANN whose runtime would be loaded, if that is laid out as installed. */
bool ascend_search_home(const struct ascend_search *search, char ret[PATH_MAX]);

/* Loads @name and what it depends on, for good. A copy that the process already has wins.
 * -ENOENT if it is nowhere, and -ENODEV if it is there but does not load. */
int ascend_search_load(const struct ascend_search *search, const char *name,
                       struct ascend_library *ret, struct error *error);
