/* SPDX-License-Identifier: MIT */

/* A listening socket, and accepting on it without spinning when descriptors run out. */

#pragma once

#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-event.h>

#include "base/error.h"

/* Starts as { .fd = -1 }. */
struct listener {
        int fd;
        char address[sizeof(((struct sockaddr_un *)NULL)->sun_path) + 1];
        struct stat file; /* the one that was bound; st_ino is 0 if there is none to remove */

        sd_event_source *source, *pause;
        void (*accepted)(int fd, void *userdata);
        void *userdata;
        uint64_t next_warning;
};

/* @text is a path or @name. Replaces a dead daemon's socket file, and refuses to displace a live
 * one. */
int listener_open(struct listener *listener, const char *text, mode_t mode, struct error *error);
/* Returns 1 with the socket that systemd passed, or 0 if it passed none. */
int listener_inherit(struct listener *listener, struct error *error);
/* For one whose descriptor listener_open() made before this process executed itself. */
void listener_adopt(struct listener *listener, const char *path);
/* Also after a failure. Removes the socket file if listener_open() made it. */
void listener_close(struct listener *listener);

/* @accepted owns the descriptor that it is given. */
int listener_start(struct listener *listener, sd_event *event,
                   void (*accepted)(int fd, void *userdata), void *userdata);
/* New connections wait in the backlog until the next start. */
void listener_stop(struct listener *listener);
