/* SPDX-License-Identifier: MIT */
#pragma once

/* shmd's works. They use the shared library's public calls alone, and find the daemon through
 * $SHMD_SOCKET. */

#include "base/util.h"
#include "bench/workers/stopwatch.h"
#include "client/shmclient.h"

extern shmc *connection;

/* Ends the worker with the library's sentence if a call failed. */
void must(int result);
void connect_to_daemon(void);
shmc_buffer *allocate(uint64_t size, uint64_t flags);
/* Any number of buffers of work_size. */
void allocate_all(size_t n, uint64_t flags, shmc_buffer *ret[]);
/* Returns once the daemon has handled every release. Unlike shmc_sync(), it keeps mappings. */
struct shmc_heap_info catch_up(void);
/* Returns once the memory of all released buffers is back with the kernel. */
void wait_until_freed(void);
/* Ends the worker unless that can see segments of @size in all, since it would not wait. */
void require_kept(uint64_t size);
uint64_t random_number(uint64_t bound);

/* An owner is a second process that holds @n written buffers of work_size. Each call of
 * owner_renew() has it replace them with new ones, and returns their tokens. */
void owner_start(size_t n, uint64_t flags);
const char *const *owner_renew(void);

/* Each ends with an entry that has no name. */
extern const struct work call_works[], bulk_works[], crowd_works[];
