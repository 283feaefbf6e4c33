/* SPDX-License-Identifier: MIT */
#pragma once

/* A listening socket, and accepting on it without spinning when descriptors run out. */

#include <sys/stat.h>
#include <systemd/sd-event.h>

#include "base/error.h"

struct listener;

/* @text is a path or @name. Replaces a dead daemon's socket file, and refuses to displace a live
 * one. */
int listener_open(const char *text, mode_t mode, struct listener **ret, struct error *error);
/* Returns 1 with the socket that systemd passed, or 0 if it passed none. */
int listener_inherit(struct listener **ret, struct error *error);
/* Removes the socket file if listener_open() made it. */
struct listener *listener_free(struct listener *listener);
DEFINE_CLEANUP(struct listener *, listener_free)

/* For the connections that it accepts from now on; see socket_refuse_fds(). */
void listener_refuse_fds(struct listener *listener);
const char *listener_address(const struct listener *listener);

/* @accepted owns the descriptor that it is given. */
int listener_start(struct listener *listener, sd_event *event,
                   void (*accepted)(int fd, void *userdata), void *userdata);
/* New connections wait in the backlog until the next start. */
void listener_stop(struct listener *listener);
