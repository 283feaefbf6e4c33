/* SPDX-License-Identifier: MIT */

/* shmc_explain(), and processes that really die with SHMC_REPORT_FAULTS=1. */

#include <fcntl.h>
#include <signal.h>

#include "tests/guards/probe.h"
#include "tests/support/sets.h"

#define CRASHED (128 + SIGSEGV)
#define HANDLER_STATUS 42
#define FRAME_SIZE 4096

static shmc *start(void) {
        return daemon_connect(DAEMON_START(.config = "[Heap video]\n"));
}

static shmc_buffer *allocate_frame(shmc *c, uint64_t flags) {
        return ALLOC(c, FRAME_SIZE, .heap = "video", .label = "frame", .flags = flags);
}

static const char *describe_frame(uint64_t id, pid_t allocator) {
        return format("buffer %" PRIu64 " \"frame\" (4096 bytes, heap video, allocated by pid %d)",
                      id, allocator);
}

static void expect_explanation(shmc *c, uintptr_t address, const char *place, const char *buffer) {
        char text[512];

        ASSERT_OK(shmc_explain(c, (void *)address, text, sizeof(text)));
        ck_assert_str_eq(text, format("%s %s", place, buffer));
}

TEST(explanations_say_where_and_which) {
        shmc *c = start();
        shmc_buffer *b = allocate_frame(c, SHMC_GUARD), *packed = allocate_frame(c, 0);
        shmc_buffer *reader = IMPORT(c, EXPORT(b), .flags = SHMC_READ_ONLY);
        const char *frame = describe_frame(shmc_buffer_id(b), getpid());
        uintptr_t address = start_of(b);
        char text[8] = "intact";

        expect_explanation(c, address + 7, "offset 7 of", frame);
        expect_explanation(c, end_of(b), "1 byte past the end of", frame);
        expect_explanation(c, end_of(b) + 4095, "4096 bytes past the end of", frame);
        expect_explanation(c, address - 1, "1 byte before the start of", frame);
        expect_explanation(c, address - 4096, "4096 bytes before the start of", frame);
        expect_explanation(c, start_of(reader), "offset 0 of read-only", frame);
        expect_explanation(c, end_of(packed) + 1, "2 bytes past the end of",
                           describe_frame(shmc_buffer_id(packed), getpid()));

        ASSERT_FAILS(shmc_explain(c, text, text, sizeof(text)), -ENOENT, "not in or near");
        ASSERT_FAILS(shmc_explain(c, NULL, text, sizeof(text)), -ENOENT, "not in or near");
        ASSERT_FAILS(shmc_explain(c, (void *)address, NULL, 1), -EINVAL, "NULL");
        ASSERT_OK(shmc_explain(c, (void *)address, text, 0));
        ck_assert_str_eq(text, "intact");
        ASSERT_OK(shmc_explain(c, (void *)address, text, sizeof(text)));
        ck_assert_str_eq(text, "offset ");

        shmc_release_many(3, (shmc_buffer *[]){ b, packed, reader });
        expect_explanation(c, address + 7, "use after release: offset 7 of", frame);
        shmc_disconnect(c);
}

TEST(device_addresses_are_explained_too) {
        shmc *c = daemon_connect(
                DAEMON_START(.model = "910b", .config = "[Heap video]\nDevice=ascend:6\n"));
        shmc_buffer *b = allocate_frame(c, SHMC_GUARD);
        const char *frame = describe_frame(shmc_buffer_id(b), getpid());
        uintptr_t address = start_of(b);

        expect_explanation(c, end_of(b), "1 byte past the end of", frame);
        shmc_release(b);
        expect_explanation(c, address, "use after release: offset 0 of", frame);
        shmc_disconnect(c);
}

static const struct mistake {
        uint64_t alloc_flags, import_flags;
        bool releases;
        int offset;
        const char *place;
} mistakes[] = {
        { SHMC_GUARD, 0, false, FRAME_SIZE, "1 byte past the end of" },
        { SHMC_GUARD_FRONT, 0, false, -2, "2 bytes before the start of" },
        { SHMC_GUARD, 0, true, 5, "use after release: offset 5 of" },
        { SHMC_GUARD, SHMC_READ_ONLY, false, 9, "write to offset 9 of read-only" },
        { 0, SHMC_READ_ONLY, false, 0, "write to offset 0 of read-only" },
};

struct crash {
        const struct mistake *mistake;
        const char *token; /* without one it allocates */
        bool unreported;
        struct sigaction earlier;
        void (*instead)(void); /* of making the mistake */

        uint64_t id; /* these are filled in */
        pid_t pid;
        const char *output;
};

static const char *output_path(void) {
        return format("%s/crash.log", test_folder());
}

static void prepare_to_crash(const struct crash *crash) {
        int output = open(output_path(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

        forbid_core_dumps();
        ASSERT_SYS(dup2(output, STDERR_FILENO));
        ASSERT_SYS(sigaction(SIGSEGV, &crash->earlier, NULL));
        setenv("SHMC_REPORT_FAULTS", crash->unreported ? "0" : "1", 1);
}

static void crash_here(struct child *parent, void *argument) {
        const struct crash *crash = argument;
        const struct mistake *mistake = crash->mistake;
        volatile uint8_t *bytes;
        shmc_buffer *b;
        shmc *c;

        prepare_to_crash(crash);
        CONNECT(.report_faults = 1); /* it must neither double the report nor overrule a 0 */
        c = CONNECT();

        b = crash->token ? IMPORT(c, crash->token, .flags = mistake->import_flags)
                         : allocate_frame(c, mistake->alloc_flags);
        if (mistake->import_flags && !crash->token)
                b = IMPORT(c, EXPORT(b), .flags = mistake->import_flags);
        bytes = shmc_buffer_address(b);
        tell_number(parent, shmc_buffer_id(b));
        if (mistake->releases)
                shmc_release(b);
        if (crash->instead)
                crash->instead();
        else
                bytes[mistake->offset] = 1;
}

static int run_crash(struct crash *crash) {
        struct child *child = child_start(crash_here, crash);
        int status;

        crash->pid = child->pid;
        crash->id = hear_number(child);
        status = child_wait(child);
        crash->output = read_file(output_path());
        return status;
}

static const char *report_for(const struct crash *crash) {
        return format("shmclient: %s %s\n", crash->mistake->place,
                      describe_frame(crash->id, crash->token ? getpid() : crash->pid));
}

TEST(owner_and_importer_die_with_one_sentence) {
        shmc *c = start();

        for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++) {
                shmc_buffer *b = allocate_frame(c, mistakes[i].alloc_flags);
                struct crash crashes[] = { { &mistakes[i], .token = NULL },
                                           { &mistakes[i], .token = EXPORT(b) } };

                for (size_t j = 0; j < ARRAY_SIZE(crashes); j++) {
                        ASSERT_EQ(run_crash(&crashes[j]), CRASHED);
                        ck_assert_str_eq(crashes[j].output, report_for(&crashes[j]));
                }
                shmc_release(b);
        }
        shmc_disconnect(c);
}

static void touch_the_card(struct child *parent, void *argument) {
        prepare_to_crash(&(struct crash){});
        *(volatile uint8_t *)shmc_buffer_address(ALLOC(CONNECT(), 1, .heap = "@ascend:6")) = 1;
}

TEST(cpu_access_to_a_device_is_named) {
        DAEMON_START(.model = "910b", .config = "[Device ascend]\nUserAccess=all\n");
        ASSERT_EQ(child_wait(child_start(touch_the_card, NULL)), CRASHED);
        ASSERT_CONTAINS(read_file(output_path()),
                        "shmclient: CPU access to device memory: offset 0 of buffer ");
}

static void read_a_suspended_set(struct child *parent, void *argument) {
        volatile uint8_t *bytes;
        shmc_set *s;

        prepare_to_crash(&(struct crash){});
        s = OPEN_VERSION(CONNECT(), "model");
        bytes = shmc_set_find(s, "weight")->address;
        ASSERT_OK(shmc_set_suspend(s));
        tell_number(parent, bytes[3]);
}

TEST(access_to_a_suspended_set_is_named) {
        shmc *c = start();

        PUBLISH(c, "model", 1);
        ASSERT_EQ(child_wait(child_start(read_a_suspended_set, NULL)), CRASHED);
        ASSERT_CONTAINS(read_file(output_path()),
                        "shmclient: access while its set is suspended: offset 3 of ");
        shmc_disconnect(c);
}

static void write_to_a_set(struct child *parent, void *is_builder) {
        shmc_set *s;
        shmc *c;

        prepare_to_crash(&(struct crash){});
        unsetenv("SHMC_REPORT_FAULTS");
        c = CONNECT(.report_faults = 1);
        s = is_builder ? build_sample(OPEN_DRAFT(c, "model", .flags = SHMC_REPLACE), 1)
                       : OPEN_VERSION(c, "model");
        if (is_builder)
                ASSERT_OK(shmc_set_commit(s));
        *(volatile uint8_t *)shmc_set_find(s, "weight/tail")->address = 1;
}

TEST(write_to_a_set_names_its_keys) {
        shmc *c = start();
        char text[512];
        shmc_set *s;

        for (int i = 0; i < 2; i++) {
                ASSERT_EQ(child_wait(child_start(write_to_a_set, i == 0 ? c : NULL)), CRASHED);
                ASSERT_CONTAINS(read_file(output_path()),
                                "), in \"weight\" and \"weight/tail\" of set \"model\"\n");
        }

        s = OPEN_DRAFT(c, "odd", .flags = SHMC_REPLACE);
        add_filled(s, "two\nlines", 8, 1, "");
        ASSERT_OK(shmc_set_commit(s));
        ASSERT_OK(shmc_explain(c, shmc_set_entry(s, 0)->address, text, sizeof(text)));
        ASSERT_CONTAINS(text, "in \"two?lines\" of set \"odd\"");
        shmc_set_close(s);
        shmc_disconnect(c);
}

static void say_so(int number) {
        (void)!write(STDERR_FILENO, "handler\n", 8);
}

static void say_so_and_exit(int number) {
        say_so(number);
        _exit(HANDLER_STATUS);
}

static void explain_and_exit(int number, siginfo_t *info, void *context) {
        char text[512];

        if (shmc_explain(NULL, info->si_addr, text, sizeof(text)) >= 0 &&
            strncmp(text, "1 byte past", 11) == 0)
                say_so_and_exit(number);
        _exit(EXIT_FAILURE);
}

TEST(earlier_handler_runs_after_the_sentence) {
        static const struct {
                struct sigaction earlier;
                int status;
                const char *output;
        } cases[] = {
                { { .sa_handler = say_so_and_exit }, HANDLER_STATUS, "handler\n" },
                { { .sa_sigaction = explain_and_exit, .sa_flags = SA_SIGINFO },
                  HANDLER_STATUS,
                  "handler\n" },
                { { .sa_handler = say_so, .sa_flags = SA_RESETHAND }, CRASHED, "handler\n" },
                { { .sa_handler = SIG_IGN }, CRASHED, "" },
        };

        shmc_disconnect(start());
        for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
                struct crash crash = { &mistakes[0], .earlier = cases[i].earlier };

                ASSERT_EQ(run_crash(&crash), cases[i].status);
                ck_assert_str_eq(crash.output, format("%s%s", report_for(&crash), cases[i].output));
        }
}

static void write_to_a_constant(void) {
        static const char constant[] = "constant";
        volatile char *volatile pointer = (volatile char *)constant;

        *pointer = 0;
}

static void send_the_signal(void) {
        raise(SIGSEGV);
}

TEST(other_crashes_stay_silent_and_fatal) {
        struct crash crashes[] = { { &mistakes[0], .unreported = true },
                                   { &mistakes[0], .instead = write_to_a_constant },
                                   { &mistakes[0], .instead = send_the_signal } };

        shmc_disconnect(start());
        for (size_t i = 0; i < ARRAY_SIZE(crashes); i++) {
                ASSERT_EQ(run_crash(&crashes[i]), CRASHED);
                ck_assert_str_eq(crashes[i].output, "");
        }
}
