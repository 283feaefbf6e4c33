/* SPDX-License-Identifier: MIT */

/* Real programs with the shared library: under ASan, valgrind and Python, and the guide's. */

#include <signal.h>

#include "tests/guards/probe.h"

#define GOOD "so far so good\n"
#define REPORT "shmclient: 1 byte past the end of buffer "

static struct outcome run_with(const char *const *environment, const char *const *argv) {
        forbid_core_dumps();
        return run_command((struct command){ .argv = argv, .environment = environment });
}

static void assert_in_order(const char *text, const char *first, const char *second) {
        ASSERT_CONTAINS(text, first);
        ASSERT_CONTAINS(strstr(text, first), second);
}

/* Built here, so that the build needs no sanitizer. */
static const char *build_stray_with_asan(void) {
        const char *program = format("%s/stray", test_folder()), *libs = build_path("client/.libs");
        const char *compiler = TEST_CC " -fsanitize=address \"$@\"";
        struct outcome build;

        if (strstr(TEST_SANITIZERS, "thread"))
                test_skip("the library is built for another sanitizer");
        build = RUN("sh", "-c", compiler, "cc", "-o", program, "-I", source_path("client"),
                    source_path("tests/guards/stray.c"), "-L", libs, "-lshmclient",
                    format("-Wl,-rpath,%s", libs));
        if (build.status != 0 && strstr(build.output, "asan"))
                test_skip("the compiler has no AddressSanitizer");
        ASSERT(build.status == 0, "%s", build.output);
        return program;
}

TEST(asan_reports_overruns_and_nothing_else) {
        static const char *const kinds[] = { "packed", "imported", "reused", "large" };
        const char *const *environment =
                STRINGS("SHMC_REPORT_FAULTS=1", "ASAN_OPTIONS=symbolize=0:exitcode=9");
        const char *stray = build_stray_with_asan();
        struct outcome run;

        DAEMON_START();
        run = run_with(environment, STRINGS(stray));
        ck_assert_str_eq(run.output, GOOD);
        ASSERT_EQ(run.status, 0);

        for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
                run = run_with(environment, STRINGS(stray, kinds[i]));
                assert_in_order(run.output, GOOD, "AddressSanitizer: use-after-poison");
                ASSERT_CONTAINS(run.output, "WRITE of size 1");
                ASSERT_EQ(run.status, 9);
        }

        run = run_with(environment, STRINGS(stray, "guarded"));
        assert_in_order(run.output, GOOD REPORT, "AddressSanitizer: SEGV");
        ASSERT_EQ(run.status, 9);
}

static void needs_plain_library(const char *program) {
        if (*TEST_SANITIZERS)
                test_skip(format("%s cannot load a sanitized library", program));
        test_needs_program(program);
}

TEST(valgrind_reports_overruns_and_nothing_else) {
        struct outcome run;

#ifndef HAVE_VALGRIND_MEMCHECK_H
        test_skip("the library was built without valgrind's header");
#endif
        needs_plain_library("valgrind");
        DAEMON_START();
        run = RUN("valgrind", "--error-exitcode=9", "--read-inline-info=no",
                  build_path("tests/guards/stray"), "packed", "imported", "reused", "large");
        assert_in_order(run.output, GOOD, "Invalid write of size 1");
        ASSERT_CONTAINS(run.output, "ERROR SUMMARY: 4 errors from 1 contexts");
        ASSERT_EQ(run.status, 9);
}

TEST(faulthandler_of_python_still_runs) {
        static const char script[] = "import ctypes as c, sys\n"
                                     "lib = c.CDLL(sys.argv[1])\n"
                                     "lib.shmc_buffer_address.restype = c.c_void_p\n"
                                     "conn, b = c.c_void_p(), c.c_void_p()\n"
                                     "lib.shmc_connect(None, c.byref(conn))\n"
                                     "lib.shmc_alloc(conn, c.c_uint64(64), None, c.byref(b))\n"
                                     "c.memset(lib.shmc_buffer_address(b) + 64, 0, 1)\n";
        struct outcome run;

        needs_plain_library("python3");
        DAEMON_START();
        run = run_with(STRINGS("SHMC_GUARD=1", "SHMC_REPORT_FAULTS=1"),
                       STRINGS("python3", "-X", "faulthandler", "-c", script,
                               build_path("client/.libs/libshmclient.so")));
        assert_in_order(run.output, REPORT, "Fatal Python error: Segmentation fault");
        ASSERT_CONTAINS(run.output, "line 7");
        ASSERT_EQ(run.status, 128 + SIGSEGV);
}

TEST(example_behaves_as_the_guide_says) {
        const char *const *guarded =
                STRINGS("SHMC_GUARD=1", "SHMC_REPORT_FAULTS=1", "ASAN_OPTIONS=handle_segv=0",
                        "TSAN_OPTIONS=handle_segv=0");
        const char *example = build_path("client/examples/overrun");
        struct daemon *d = DAEMON_START();
        struct outcome run = RUN(example);

        ck_assert_str_eq(run.output, "drew 640x480 for #amera 1\n");
        ASSERT_EQ(run.status, 0);

        run = run_with(guarded, STRINGS(example));
        assert_in_order(run.output, REPORT, " \"frame\" (307200 bytes, heap ");
        ASSERT_EQ(run.status, 128 + SIGSEGV);

        run = run_with(guarded, STRINGS(example, "100", "75"));
        ck_assert_str_eq(run.output, "drew 100x75 for camera 1\n");
        assert_in_order(daemon_wait_for_log(d, DAMAGE_ENTRY), "\"frame\" (7500 bytes",
                        "at offsets 7500 to 7500");
        ASSERT_EQ(RUN(example, "100", "tall").status, 2);
}
