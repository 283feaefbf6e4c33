/* SPDX-License-Identifier: MIT */

/* What the verbs share: the command line, the connection and the failure to report. */

#pragma once

#include "base/error.h"
#include "base/tree.h"
#include "client/lib/inspect.h"

#define OPERANDS_MAX 2

struct shmctl {
        const char *operands[OPERANDS_MAX];
        uint64_t id; /* an ID operand */

        /* One member for each row of options[] in verbs.c; zero if the option was not given. */
        const char *socket, *heap, *device, *label, *output, *config, *variant, *owner, *group;
        const char *user, *unit, *kept_by, *sort;
        char *quotas, *readers; /* all that were given, with spaces between */
        uint64_t keep_idle_usec;
        uint64_t max_size, mode, pid, min_size, min_age_usec, delay_usec, n_iterations;
        bool help, version, json, no_legend, force, unclaimed, guard, trust_readers, fabric,
                reverse;
        uint32_t uid; /* of @user */

        shmc *connection;
        struct error error;

        struct tree tenants; /* users.c's own */

        /* process.c's own. */
        struct tree processes;
        enum {
                PIDS_UNKNOWN,
                PIDS_OURS,
                PIDS_FOREIGN
        } pids;
};

/* Passes a library call's result on. A failure gets the library's sentence, unless a callback has
 * already left its own. */
static inline int from_library(struct shmctl *ctl, int r) {
        if (r < 0 && ctl->error.code == 0)
                error_format(&ctl->error, r, "%s", shmc_last_error());
        return r;
}

static inline bool wants_legend(const struct shmctl *ctl) {
        return !ctl->no_legend && !ctl->json;
}

/* A @timeout_usec of 0 is the library's default. */
static inline int connect_to_daemon(struct shmctl *ctl, uint64_t timeout_usec) {
        return from_library(
                ctl, shmc_connect(SHMC_OPTIONS(connect, .address = ctl->socket, .name = "shmctl",
                                               .timeout_usec = timeout_usec),
                                  &ctl->connection));
}

DEFINE_CLEANUP(shmc_buffer *, shmc_release)
DEFINE_CLEANUP(shmc_set *, shmc_set_close)
