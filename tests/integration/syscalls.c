/* SPDX-License-Identifier: MIT */

/* The fast path, as strace sees it. */

#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

#define N_ROUNDS 20

/* Shows in the trace, and does nothing. */
static void mark(const char *name) {
        syscall(SYS_faccessat, -1, name, F_OK);
}

static void traced(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        const char *token = hear(parent);

        prctl(PR_SET_PTRACER, getppid());
        meet(parent);
        hear(parent);

        /* No buffer is held between the calls: the unused mappings are what stays warm. */
        mark("phase:cold-alloc");
        shmc_release(ALLOC(c, 1000));
        mark("phase:cold-import");
        shmc_release(IMPORT(c, token));
        shmc_release(ALLOC(c, MIB, .flags = SHMC_ZERO));
        mark("phase:warm-alloc");
        for (int i = 0; i < N_ROUNDS; i++)
                shmc_release(ALLOC(c, i % 4 == 1 ? MIB : 1000, .flags = i % 2 ? SHMC_ZERO : 0));
        mark("phase:warm-import");
        for (int i = 0; i < N_ROUNDS; i++)
                shmc_release(IMPORT(c, token));
        mark("phase:end");
}

static const char *phase(const char *trace, const char *name) {
        const char *start = strstr(trace, format("phase:%s", name));
        const char *end = start ? strstr(start + 1, "phase:") : NULL;

        ASSERT(end, "the trace lacks %s: %s", name, trace);
        return format("%.*s", (int)(end - start), start);
}

/* Apart from the private memory that malloc() takes, a sanitizer's above all. */
static size_t count_maps(const char *trace) {
        return count_occurrences(trace, "mmap(") + count_occurrences(trace, "mmap2(") -
               count_occurrences(trace, "PROT_READ|PROT_WRITE, MAP_PRIVATE");
}

static const char *trace_to_the_end(struct child *child) {
        const char *log = format("%s/strace.log", test_folder());
        pid_t strace = spawn(&(struct command){
                .argv = STRINGS("strace", "-p", format("%d", child->pid)),
                .environment = STRINGS("LC_ALL=C"),
                .log = log,
        });

        WAIT_UNTIL(strstr(read_file(log), "attached") || has_exited(strace));
        if (strstr(read_file(log), "Operation not permitted"))
                test_skip("ptrace() is not permitted here");
        tell(child, "go");
        child_join(child);
        ASSERT_EQ(wait_for_exit(strace), 0);
        return read_file(log);
}

TEST(warm_calls_map_nothing_and_pass_no_descriptor) {
        static const char *const calls[] = { "alloc", "import" };
        shmc_buffer *buffers[2];
        struct child *child;
        const char *trace;
        shmc *c;

        test_needs_program("strace");
        DAEMON_START(.config = "[Heap other]\n");
        child = child_start(traced, NULL);
        c = CONNECT();
        buffers[0] = ALLOC(c, 1000); /* keeps the segment from going while it is unused */
        buffers[1] = ALLOC(c, 1000, .heap = "other");
        tell(child, EXPORT(buffers[1]));
        meet(child);
        trace = trace_to_the_end(child);

        for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
                const char *cold = phase(trace, format("cold-%s", calls[i]));
                const char *warm = phase(trace, format("warm-%s", calls[i]));

                ck_assert_uint_gt(count_maps(cold), 0);
                ASSERT_EQ(count_occurrences(cold, "SCM_RIGHTS"), 1);
                ASSERT_EQ(count_maps(warm), 0);
                ASSERT_EQ(count_occurrences(warm, "SCM_RIGHTS"), 0);
                ASSERT_EQ(count_occurrences(warm, "cgroup"), 0);
                /* One request and one release each. */
                ASSERT_EQ(count_occurrences(warm, "\nsend"), 2 * N_ROUNDS);
        }
        shmc_release_many(2, buffers);
        shmc_disconnect(c);
}
