/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The real front end and a stand-in keeper, in one thread. Time, randomness and the clients'
 * identities are made up, so that an input does the same every time. Link with $(RIG_WRAPS).
 */

#include "daemon/front/service.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stand-in.h"

#define RIG_N_USERS 4 /* an administrator, two members of a group, and a stranger */

struct rig {
        struct loop loop;
        const struct config *config;
        struct server *server; /* NULL once it has refused the saved state */
        struct stand_in keeper;
        bool state_is_forged; /* so a front end may refuse it */

        /* Called after each event, when its replies are queued and not yet written. */
        void (*before_writing)(struct rig *rig);
};

/* One of a few configurations, from roomy to very tight. Any number will do. */
const struct config *rig_config(unsigned number);

void rig_init(struct rig *rig, const struct config *config);
void rig_deinit(struct rig *rig);

/* Takes over the server's end of a connection. */
void rig_accept(struct rig *rig, int fd, unsigned user);
/* Runs both roles until they rest. */
void rig_run(struct rig *rig);
void rig_pass_time(uint64_t usec);
void rig_reload(struct rig *rig, const struct config *config);

/* As SIGKILL does. */
void rig_kill(struct rig *rig);
/* Returns false if the saved state was refused. */
bool rig_start(struct rig *rig);
/* Both, and nothing may be lost by it. */
void rig_restart(struct rig *rig);
/* The saved state must restore to the very model. Everything has been committed. */
void rig_require_saved(struct rig *rig);

/* As "shmd.conf", without drop-ins. */
int rig_read_config(FILE *file, struct config **ret, struct error *error);
