/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Runs the two halves of the Ascend kind in processes of their own, against the simulator.
 *
 * The test itself never loads the driver. It forks agents, puts arguments in their shared state and
 * has them take steps, each on a new thread.
 */

#include "hal/owner.h"
#include "hal/user.h"
#include "tests/support/asserts.h"
#include "tests/support/child.h"
#include "tests/support/sim.h"

extern const struct hal_owner hal_ascend_owner;
extern const struct hal_user hal_ascend_user;

/* Physical ids; their logical ids are 2, 1 and 3. */
#define HOME 6
#define OTHER 0
#define THIRD 1
#define SEGMENT_SIZE (4 * MIB)

struct agent {
        pid_t pid;
        struct child *child;
        const char *setting;
        struct error error;

        /* A keeper */
        const char *route, *no_whitelist;
        bool fabric, in_use;
        struct hal_device *device;
        struct hal_device_info info;
        struct hal_segment *segment;
        pid_t peer;

        /* A client */
        struct hal_map_request request;
        struct hal_mapping mappings[4];
        size_t n_mappings;

        struct hal_handle handle;
        unsigned number;
        char text[16]; /* read from or written to the end of the segment */
};

typedef int step_fn(struct agent *agent);

struct model {
        const char *name, *soc, *generation, *route;
        bool legacy;
};

/* Calls sim_use(), and says what to expect. */
const struct model *use_model(int number);
/* @kind is "fail" or "stall". */
void add_rule(const char *kind, const char *rule);
/* No live process holds anything, none left anything behind, and no rule was broken. */
void assert_machine_is_clean(void);

/* @setting is NULL, or NAME=VALUE for the agent's environment. */
struct agent *agent_new(const char *setting);
void agent_end(struct agent *agent);
int agent_take(struct agent *agent, step_fn *step);

#define MUST(agent, step) \
        ck_assert_msg(agent_take(agent, step) >= 0, #step ": %s", (agent)->error.text)

#define MUST_FAIL(agent, step, code_, words)                      \
        do {                                                      \
                ck_assert_int_eq(agent_take(agent, step), code_); \
                ck_assert_int_eq((agent)->error.code, code_);     \
                ASSERT_CONTAINS((agent)->error.text, words);      \
        } while (0)

/* A keeper's steps. step_open() opens agent->number, and step_share() admits agent->peer, or gives
 * the fabric handle if that is FABRIC_PEER. */
#define FABRIC_PEER (-100)
step_fn step_open, step_get_free, step_create, step_share, step_destroy;
step_fn step_keeper_read, step_keeper_write, step_keeper_clear;
/* A client's steps. step_map() adds a mapping, and the others work on the newest. */
step_fn step_resolve, step_map, step_unmap, step_release, step_read, step_write, step_clear;

/* A keeper with HOME open and a segment on it. */
struct agent *keeper_new(void);
/* Destroys the segment, checks that all is clean, and ends the keeper. */
void keeper_end(struct agent *keeper);
/* Prepares the client's request from the keeper's last handle. admit() gets it one first. */
void hand_over(struct agent *keeper, struct agent *client);
void admit(struct agent *keeper, struct agent *client);
/* An admitted agent that has mapped the segment. */
struct agent *client_new(struct agent *keeper, const char *setting);
void client_end(struct agent *client);
/* Passes fresh words through the segment, each way. */
void assert_connected(struct agent *keeper, struct agent *client);
