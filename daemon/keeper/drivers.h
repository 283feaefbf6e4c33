/* SPDX-License-Identifier: MIT */

/* The keeper's driver processes: starting them, calling them, and seeing them end. */

#pragma once

#include "daemon/keeper/keeper.h"
#include "daemon/keeper/work.h"

/* What a driver process is started with. */
#define DRIVER_CONTROL_FD 3
#define DRIVER_PROGRAM_FD 4

struct driver {
        struct list link;
        size_t kind;
        pid_t pid;
        struct stream control;
        sd_event_source *exit;
        size_t n_users;

        bool is_shared; /* by all cards of its kind, of which there is one at a time */
        bool is_old;    /* it runs the program from before an upgrade */
        bool is_ending; /* it has been killed */
        bool has_ended; /* and been reaped, so that its cards are free */
        char fate[64];  /* then: "was killed by SIGABRT" */
};

/* Whether all cards of @kind are served by one process. */
static inline bool drivers_are_shared(size_t kind) {
        return hal_owner(kind)->close;
}

/* Uses the shared one, or starts one. If @name is a card's, that sees only the one with @place
 * and @identity. Returns 0 without one while the shared one is ending. */
int driver_get(struct keeper *keeper, const struct device_config *config, const char *name,
               uint64_t place, const char *identity, struct driver **ret, struct error *error);
/* Takes in a child that was started earlier, with its socket. It has no users. */
int driver_adopt(struct keeper *keeper, size_t kind, pid_t pid, int control, struct driver **ret);
/* Ends a use. Returns NULL. */
struct driver *driver_put(struct driver *driver);
void driver_kill(struct driver *driver);

/* Opens @stream, unless it is open, for one thread's calls. */
int driver_connect(struct driver *driver, struct stream *stream, struct error *error);
/* Blocks. Returns false if the process has gone, or is no use any more. */
bool driver_call(struct stream *stream, const struct work *work, int fd,
                 struct work_outcome *outcome);

/* Frees those that have ended, and ends old ones, once they have no users. */
void drivers_work(struct keeper *keeper);
/* Kills and reaps all. */
void drivers_end(struct keeper *keeper);
