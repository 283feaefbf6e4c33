/* SPDX-License-Identifier: MIT */
#pragma once

/* What the verbs share. To add one, declare it here and give it a row in verbs.c. */

#include "base/error.h"
#include "base/tree.h"
#include "client/lib/inspect.h"

#define EXIT_USAGE 2
#define OPERANDS_MAX 2

struct shmctl;

/* Returns an exit status, or a negative errno with ctl->error set. */
typedef int verb_fn(struct shmctl *ctl);

/* Which rows a listing shows, and in what order. Zeroes leave it as it is. */
struct selection {
        const char *device, *unit;
        uint64_t pid, min_size, min_age_usec;
        uint32_t uid;
        bool has_uid, reverse;
        enum {
                KEPT_BY_ANYTHING,
                KEPT_BY_CLIENT,
                KEPT_BY_TOKEN,
                KEPT_BY_SET
        } kept_by;
        enum sort_key {
                SORT_NONE,
                SORT_ID,
                SORT_SIZE,
                SORT_AGE,
                SORT_BUFFERS,
                SORT_PID,
                SORT_UNIT,
                SORT_USER,
                SORT_NAME,
                SORT_HEAP,
                SORT_LABEL,
                N_SORT_KEYS
        } sort;
};

struct shmctl {
        verb_fn *verb; /* NULL if the command line asked only for help */
        const char *operands[OPERANDS_MAX];
        const char *socket, *heap, *label, *output, *config, *variant;
        struct shmc_heap_options new_heap;
        struct selection selection;
        uint64_t delay_usec, n_iterations; /* 0 if not given */
        uint64_t id;                       /* an ID operand */
        bool json, legend, force, unclaimed;
        bool offline; /* the verb connects by itself, if at all */

        shmc *connection;
        struct error error;

        /* process.c's own. */
        struct tree processes;
        enum {
                PIDS_UNKNOWN,
                PIDS_OURS,
                PIDS_FOREIGN
        } pids;
};

/* A failure means wrong usage. Prints the help or the version if that was asked for. */
int arguments_parse(struct shmctl *ctl, int argc, char *argv[]);

verb_fn verb_reload, verb_status, verb_devices, verb_clients;
verb_fn verb_usage, verb_top, verb_metrics;
verb_fn verb_heaps, verb_heap, verb_create_heap, verb_remove_heap;
verb_fn verb_buffers, verb_check;
verb_fn verb_put, verb_get, verb_revoke, verb_drop;
verb_fn verb_load, verb_sets, verb_show, verb_cat, verb_unlink;

/* Passes a library call's result on. A failure gets the library's sentence, unless a callback has
 * already left its own. */
static inline int from_library(struct shmctl *ctl, int r) {
        if (r < 0 && ctl->error.code == 0)
                error_format(&ctl->error, r, "%s", shmc_last_error());
        return r;
}

static inline bool is_guarded(const struct msg_buffer_row *buffer) {
        return buffer->flags & (PROTO_GUARD | PROTO_GUARD_FRONT | PROTO_SAMPLED);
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
