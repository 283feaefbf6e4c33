/* SPDX-License-Identifier: MIT */
#pragma once

/* For the simulator's own tests: the loaded functions, other processes, and ascend-simctl. */

#include <check.h>
#include <sys/types.h>

#include "base/util.h"
#include "tests/sim/ascend/abi.h"
#include "tests/sim/ascend/access.h"
#include "tests/sim/ascend/symbols.h"

#define PAGE (2 * MIB)
#define ALLOC_FLAGS UINT64_C(0x2100000000024400)

#define EXPECT(code, call) ck_assert_int_eq(call, code)
#define OK(call) EXPECT(0, call)

struct api {
#define API_MEMBER(name, since) __typeof__(name) *(name);
        HAL_SYMBOLS(API_MEMBER)
        ACL_SYMBOLS(API_MEMBER)
        API_MEMBER(ascend_sim_access, 0)
};

/* Memory that a test shares with its peers. */
struct board {
        uint64_t token;
        struct drv_blob blob;
        uint32_t type;
        char name[NAME_LENGTH + 1];
        uint32_t device;  /* the logical id that steps use */
        uint64_t address; /* where the last step mapped something */
        int pid;
};

extern char state_folder[64];
extern struct api api;
extern struct board *board;
/* What the steps below have made in this process. */
extern struct drv_handle *handle;
extern void *address;

/* Chooses the model, and a state folder of the test's own. */
void simulate(const char *model);
/* "910b" for 0 and "950" for 1, for tests that loop over the two memory managers. */
void simulate_manager(int v3);

/* Steps. Each returns the first code that is not 0, and can run here or in a peer. */
int load(void);
int start(void);  /* load, aclInit and aclrtSetDevice */
int create(void); /* one page */
int export_v1(void);
int export_v2(void);
int import_v1(void);
int import_v2(void);
int map(void); /* into a new reservation */
int unmap(void);
int release(void);
int allocate(void); /* one page, by halMemAlloc */
int name_it(void);
int open_name(void);
int close_name(void);
int write_answer(void); /* 42, to the first byte */
int first_byte(void);   /* as a device access reads it, or the fault */
int copy_out(void);
int own_pid(void);

int admit(int pid);
int admit_to_name(int pid);

/* A process that runs steps. It must be made before this one opens a device. */
struct peer {
        pid_t pid;
        int fd;
};

/* @setting is "NAME=VALUE" or NULL. @prepare runs first, and may be NULL. */
struct peer peer_new(const char *setting, int (*prepare)(void));
void peer_send(struct peer peer, int (*step)(void));
int peer_receive(struct peer peer);
int in(struct peer peer, int (*step)(void));
void peer_kill(struct peer peer);

extern char output[4096];
/* Runs ascend-simctl with the words of the formatted line. Returns its status and fills @output. */
int simctl(const char *format, ...) PRINTF(1, 2);
/* Every violation so far is of @kind, and there are @count. Forgets them. */
void expect_violations(const char *kind, int count);

void add_runtime_tests(TCase *tests);
void add_vmm_tests(TCase *tests);
void add_sharing_tests(TCase *tests);
void add_name_tests(TCase *tests);
void add_control_tests(TCase *tests);
