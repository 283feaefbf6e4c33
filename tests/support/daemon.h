/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A real shmd in the test's folder.
 *
 *   struct daemon *d = DAEMON_START(.config = "[Heap frames]\nMaxSize=64M\n", .split = true);
 *   shmc *c = daemon_connect(d);
 *
 * What still runs when the test ends is stopped with SIGTERM. The test fails unless that gives
 * status 0, and if the log holds a sanitizer's report.
 */

#include "client/shmclient.h"
#include "tests/support/system.h"

struct daemon_options {
        const char *config; /* the text of shmd.conf */
        bool split;         /* shmd --keeper and shmd --attach, instead of one plain shmd */
        const char *model;  /* see sim_use(); without one it finds no simulator */
        const char *socket; /* by default in its folder */
        const char *log_level;
        const char *const *environment; /* as in struct command */
        struct identity identity;
};

struct daemon {
        struct daemon_options options;
        const char *program, *folder, *socket, *keeper_socket, *config_path;
        const char *log_path; /* both roles', over all restarts */
        pid_t pid;            /* 0 while it does not run */
        pid_t keeper_pid;     /* likewise, and always 0 unless it is split */
};

/* Also points $SHMD_SOCKET at it, so that children and programs find the newest one. */
#define DAEMON_NEW(...) daemon_new((struct daemon_options){ __VA_ARGS__ })
#define DAEMON_START(...) daemon_start(DAEMON_NEW(__VA_ARGS__))
struct daemon *daemon_new(struct daemon_options options);

/* Starts whichever role does not run, and waits for READY=1. Returns @d. */
struct daemon *daemon_start(struct daemon *d);
/* Likewise, but returns 0, or the status of a role that ended instead of becoming ready. */
int daemon_try_start(struct daemon *d);
/* SIGTERM, to the front end and then to the keeper. */
void daemon_stop(struct daemon *d);

/* Sends @signal (0 for none) to one role, waits for its end, and returns as wait_for_exit(). */
int daemon_end_front(struct daemon *d, int signal);
int daemon_end_keeper(struct daemon *d, int signal);
/* Ends the front end with SIGTERM or SIGKILL, and starts a new one. */
void daemon_restart(struct daemon *d, int signal);
/* SIGSTOP and SIGCONT, to the front end. */
void daemon_freeze(struct daemon *d);
void daemon_thaw(struct daemon *d);
/* The private keeper's too. */
pid_t daemon_keeper_pid(const struct daemon *d);

const char *daemon_log(const struct daemon *d);
/* Waits for a line that has @part in it, and returns the first. */
const char *daemon_wait_for_log(const struct daemon *d, const char *part);

shmc *daemon_connect(const struct daemon *d);
