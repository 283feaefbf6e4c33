/* SPDX-License-Identifier: MIT */

/* A heap's list of readers: uids, tenant:NAME and tenant:*, with one space between each two. */

#pragma once

#include "base/account.h"

#define READERS_SIZE 2048

/* Appends the users that @text names, with commas or blanks between them. Only with @may_look_up
 * can they be written by name, which may block. */
int readers_add(char list[READERS_SIZE], const char *text, bool may_look_up, struct error *error);
bool readers_have_user(const char *list, uint32_t uid);
bool readers_have_tenant(const char *list, const char *name);
