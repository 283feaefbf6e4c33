/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A worker does one kind of work whenever the driver asks, and times it. shmd, the bare socket and
 * the peers all use this stopwatch.
 *
 *   WORKER WORK SIZE COUNT
 *
 * It sets the work up, prints "ready" or "unavailable WHY", and obeys lines until its input ends:
 *
 *   prepare       prints "ready" once the next turn can begin
 *   run DEADLINE  repeats the work's step until then, or until SIGUSR1, and at least once; prints
 *                 the start, the end, its own and its partners' CPU time, and the servers'
 *   samples       prints the last run's
 *
 * Times are nanoseconds of CLOCK_MONOTONIC. $BENCH_SERVERS lists the servers' pids, and for shmd
 * the keeper's comes first.
 */

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#ifdef __cplusplus
extern "C" {
#endif

struct work {
        const char *name;
        void (*set_up)(void); /* may be NULL */
        void (*step)(void);
        void (*prepare)(void); /* may be NULL */
        /* Around each run, and neither timed nor counted. They may be NULL. */
        void (*begin)(void);
        void (*end)(void);
};

extern size_t work_size, work_count;

/* @works ends with an entry that has no name. */
int stopwatch_main(int argc, char *argv[], const struct work *works);

/* One sample. */
void sample_begin(void);
void sample_end(void);
void sample_add(uint64_t value);
/* Between these, CPU time is not counted. */
void cpu_pause(void);
void cpu_resume(void);

#define PARTNERS_MAX 4
/* Forks another process of a work. Both get their end of a blocking stream socket. */
int partner_start(void (*function)(int fd));
/* The whole message or the end of the process, which is silent if the other side has ended. */
void message_send(int fd, const void *data, size_t size);
void message_receive(int fd, void *data, size_t size);

/* This machine cannot do the work, which is no failure. */
__attribute__((noreturn, format(printf, 1, 2))) void unavailable(const char *format, ...);
/* Ends the worker with errno's text, unless the call succeeded. */
void require(int succeeded, const char *what);
/* Zeroed, and never freed. */
void *array_new(size_t n, size_t size);
/* Read, or write, one byte of each page. */
void pages_read(const void *address, size_t size);
void pages_write(void *address, size_t size);

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif
#define HUGE_PAGE_MIN ((size_t)2 << 20)

/* madvise(). If the kernel refuses, the row is unavailable. */
void pages_advise(void *address, size_t size, int advice);

#ifdef __cplusplus
}
#endif
