/* SPDX-License-Identifier: MIT */

/* The names of users and groups, for refusals. The event loop must not wait for a directory
 * service, so these are the local ones and those that shmd.conf gives, as of the last reload. */

#pragma once

#include "base/tree.h"

#define ACCOUNT_NAME_MAX 64

struct names {
        struct tree users, groups;
};

struct id_text {
        char text[sizeof("4294967295 ()") + ACCOUNT_NAME_MAX];
};

/* These only help a reader, so they cannot fail. The first name of an id counts. */
void names_add(struct tree *names, uint32_t id, const char *name);
void names_add_local(struct names *names);
void names_deinit(struct names *names);

/* "1000 (alice)", or "1000". The macro's result lasts to the end of the statement. */
struct id_text names_format(const struct tree *names, uint64_t id);
#define GROUP_TEXT(config, gid) (names_format(&(config)->names.groups, gid).text)
