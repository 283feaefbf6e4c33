/* SPDX-License-Identifier: MIT */

/* What happens before a device is touched: finding libraries, and reading versions and handles. */

#include <dlfcn.h>
#include <sys/stat.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/process.h"
#include "hal/ascend/search.h"
#include "hal/ascend/ticket.h"
#include "hal/ascend/version.h"
#include "tests/hal/rig.h"

#define FIXTURE(name) build_path("tests/hal/libfixture-" name ".so")

static struct error error;

/* The path of @name in the test's folder, with its parents made. */
static const char *place(const char *name) {
        char *path = format("%s/%s", test_folder(), name);

        for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
                *slash = '\0';
                mkdir(path, 0700);
                *slash = '/';
        }
        return path;
}

static void put_text(const char *name, const char *text) {
        write_file(place(name), text);
}

static void put_link(const char *name, const char *target) {
        ck_assert_int_eq(symlink(target, place(name)), 0);
}

static int load(const char *name, struct ascend_library *ret) {
        CLEANUP(ascend_search_deinit) struct ascend_search search = {};

        ck_assert_int_eq(ascend_search_init(&search, test_folder(), &error), 0);
        return ascend_search_load(&search, name, ret, &error);
}

static const char *origin_of(const struct ascend_library *library, const char *symbol) {
        Dl_info info;

        ck_assert(dladdr(dlsym(library->handle, symbol), &info));
        return info.dli_fname;
}

static void needs_no_driver(void) {
        struct ascend_library library;

        unsetenv("LD_LIBRARY_PATH");
        unsetenv("ASCEND_HOME_PATH");
        if (load("libascend_hal.so", &library) != -ENOENT ||
            load("libascendcl.so", &library) != -ENOENT)
                test_skip("Ascend libraries are installed here");
}

/* sim_use() would put it where the dynamic linker finds it, for all later tests too. */
static const char *simulator_folder(void) {
        setenv("ASCEND_SIM_DIR", place("state"), 1);
        return build_path("tests/sim/lib");
}

TEST(generations) {
        static const struct {
                const char *text;
                int generation;
        } cases[] = {
                { "V100R001C15SPC006B220", 0 }, { "V100R001C18B099", 0 },
                { "V100R001C18B100", 1 },       { "V100R001C18SPC001B033", 1 },
                { "V100R001C19SPC001B324", 1 }, { "V100R001C19SPC109B219", 1 },
                { "V100R001C19SPC109B220", 2 }, { "V100R001C21B034", 2 },
                { "V100R001C21B035", 3 },       { "V100R001C23SPC001B231", 3 },
                { "V100R001C23SPC005B218", 3 }, { "V100R001C23SPC005B219", 4 },
                { "V100R001C23SPC006B100", 4 }, { "V100R001C10B000", 0 },
                { "V100R001C10B001", 4 },       { "V100R001C14B998", 4 },
                { "V100R001C14B999", 0 },       { "", -EINVAL },
                { "V100R001C21", -EINVAL },     { "V100R001C21SPCB220", -EINVAL },
                { "V100R002C21B220", -EINVAL }, { "V200R001C21B220", -EINVAL },
                { "V100R001C-1B220", -EINVAL }, { "V100R001C4294967317B220", -EINVAL },
        };

        for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
                ck_assert_msg(ascend_generation(cases[i].text) == cases[i].generation, "%s is %d",
                              cases[i].text, ascend_generation(cases[i].text));
}

TEST(version_belongs_to_the_library) {
        static const char hal[] = "driver/lib64/driver/libascend_hal.so";
        char text[HAL_NAME_MAX];

        put_text(hal, "");
        put_text("version.info", "Version=too far\n");
        ascend_describe_driver(place(hal), text);
        ck_assert_str_eq(text, "unknown (generation unknown)");

        put_text("driver/version.info", "Version=25.0.rc1.1\r\nascendhal_version=7.35.23\r\n"
                                        "Innerversion=V100R001C21SPC002B220\r\n");
        ascend_describe_driver(place(hal), text);
        ck_assert_str_eq(text, "25.0.rc1.1 (V3)");

        put_link("a/b/c/link.so", "../../../driver/lib64/driver/libascend_hal.so");
        ascend_describe_driver(place("a/b/c/link.so"), text);
        ck_assert_str_eq(text, "25.0.rc1.1 (V3)");

        put_text("driver/lib64/driver/version.info", "Innerversion=V100R001C15B1\nVersion=\033[2J");
        ascend_describe_driver(place(hal), text);
        ck_assert_str_eq(text, "?[2J (before V1)");
}

TEST(dependencies_are_found_without_the_environment) {
        struct ascend_library library;
        int (*top)(void);

        unsetenv("LD_LIBRARY_PATH");
        put_link("ascend-toolkit/latest/lib64/libfixture-top.so", FIXTURE("top"));
        put_link("driver/lib64/driver/libfixture-middle.so", FIXTURE("middle"));
        ck_assert_int_eq(load("libfixture-top.so", &library), -ENODEV);
        ASSERT_CONTAINS(error.text, "latest/lib64/libfixture-top.so does not load");
        ASSERT_CONTAINS(error.text, "libfixture-bottom.so");

        put_link("driver/lib64/inner/libfixture-bottom.so", FIXTURE("bottom"));
        ck_assert_int_eq(load("libfixture-top.so", &library), 0);
        ck_assert(library.off_linker_path);
        top = dlsym(library.handle, "fixture_top");
        ck_assert_int_eq(top(), 3);
}

TEST(search_order) {
        struct ascend_library library;

        put_text("broken/libfixture-bottom.so", "not a library");
        put_link("listed/libfixture-bottom.so", FIXTURE("bottom"));
        put_link("libfixture-bottom.so", FIXTURE("bottom"));
        setenv("LD_LIBRARY_PATH", format(":%s::%s:", place("broken"), place("listed")), 1);
        ck_assert_int_eq(load("libfixture-bottom.so", &library), 0);
        ck_assert(!library.off_linker_path);
        ASSERT_CONTAINS(origin_of(&library, "fixture_bottom"), "/listed/");

        put_link("home/lib64/libfixture-middle.so", FIXTURE("middle"));
        setenv("ASCEND_HOME_PATH", place("home"), 1);
        ck_assert_int_eq(load("libfixture-middle.so", &library), 0);
        ASSERT_CONTAINS(origin_of(&library, "fixture_middle"), "/home/lib64/");
}

TEST(the_applications_copy_wins) {
        struct ascend_library library;
        void *own = dlopen(FIXTURE("bottom"), RTLD_NOW);

        put_link("libfixture-bottom.so", FIXTURE("top"));
        ck_assert_int_eq(load("libfixture-bottom.so", &library), 0);
        ck_assert_ptr_eq(library.handle, own);
}

TEST(a_missing_library_says_where_it_was_sought) {
        struct ascend_library library;

        setenv("LD_LIBRARY_PATH", "/first:/second", 1);
        ck_assert_int_eq(load("libfixture-none.so", &library), -ENOENT);
        ASSERT_CONTAINS(error.text,
                        "libfixture-none.so is not in LD_LIBRARY_PATH (/first:/second)");
        ASSERT_CONTAINS(error.text, test_folder());
        ASSERT_CONTAINS(error.text, ASCEND_INSTALL_PREFIX);
        ASSERT_CONTAINS(error.text, "LibraryDirectory=");
}

TEST(no_driver_is_nobodys_fault) {
        struct hal_settings settings = {};
        unsigned numbers[HAL_DEVICES_MAX];

        needs_no_driver();
        ck_assert_int_eq(hal_ascend_owner.enumerate(&settings, numbers, &error), -ENOENT);
        ck_assert_int_eq(hal_ascend_user.resolve_local(0, (char[HAL_IDENTITY_MAX]){}, &error),
                         -ENODEV);
        ASSERT_CONTAINS(error.text, "libascend_hal.so");

        ck_assert_str_eq(hal_ascend_owner.keys[1].name, "LibraryDirectory");
        settings.values[1] = test_folder();
        ck_assert_int_eq(hal_ascend_owner.enumerate(&settings, numbers, &error), -ENODEV);

        /* The failures left nothing behind. */
        settings.values[1] = simulator_folder();
        ck_assert_int_eq(hal_ascend_owner.enumerate(&settings, numbers, &error), 4);
        ck_assert(numbers[0] == 3 && numbers[1] == 0 && numbers[2] == 6 && numbers[3] == 1);
}

TEST(the_runtimes_plugins_are_loaded_for_it, .n_loops = 2) {
        const char *plugins[] = { place("lib64/libruntime_v100.so"),
                                  place("lib64/libruntime_v200.so") };

        needs_no_driver();
        setenv("ASCEND_SIM_MODEL", _i ? "950" : "910b", 1);
        setenv("ASCEND_HOME_PATH", test_folder(), 1);
        put_link("lib64/libtsdclient.so", FIXTURE("bottom"));
        put_link("lib64/libruntime_v100.so", FIXTURE("top"));
        put_link("lib64/libruntime_v200.so", FIXTURE("middle"));
        put_link("lib64/libfixture-middle.so", FIXTURE("middle"));

        ck_assert_int_eq(ascend_load(simulator_folder(), &error), 0);
        ck_assert_ptr_nonnull(dlopen(FIXTURE("bottom"), RTLD_LAZY | RTLD_NOLOAD));
        ck_assert_ptr_nonnull(dlopen(plugins[_i], RTLD_LAZY | RTLD_NOLOAD));
        ck_assert_int_eq(!dlopen(plugins[0], RTLD_LAZY | RTLD_NOLOAD), _i);
}

TEST(a_driver_without_a_runtime_is_a_fault) {
        needs_no_driver();
        put_link("libascend_hal.so", FIXTURE("bottom"));
        ck_assert_int_eq(ascend_load(test_folder(), &error), -ENODEV);
        ASSERT_CONTAINS(error.text, "libascendcl.so is not in");
}

TEST(a_missing_symbol_is_named) {
        setenv("LD_LIBRARY_PATH", simulator_folder(), 1);
        setenv("ASCEND_SIM_HIDE", "drvMemsetD8", 1);
        ck_assert_int_eq(ascend_load(NULL, &error), -ENODEV);
        ASSERT_CONTAINS(error.text, ".so lacks drvMemsetD8, which needs a newer Ascend driver");
}

TEST(failures_are_sentences) {
        ck_assert_int_eq(ascend_check("halMemCreate", 0, &error), 0);
        ck_assert_int_eq(ascend_check("halMemCreate", 6, &error), -ENOMEM);
        ck_assert_str_eq(error.text, "halMemCreate failed with code 6 (DRV_ERROR_OUT_OF_MEMORY)");
        ck_assert_int_eq(ascend_check("halMemMap", 0xfffe, &error), -EOPNOTSUPP);
        ck_assert_int_eq(ascend_check("aclrtSetDevice", 107001, &error), -ENODEV);
        ck_assert_int_eq(ascend_check("drvMemcpy", -5, &error), -EIO);
        ck_assert_str_eq(error.text, "drvMemcpy failed with code -5");
}

TEST(handles_keep_their_layout) {
        static const uint8_t expected[32] = { 1, 2, 2, [10] = 0x40, [16] = 9, [24] = 7, [28] = 3 };
        struct ascend_ticket ticket = {
                .route = ASCEND_ROUTE_VMM_V1,
                .has_logical_id = true,
                .size = 4 * MIB,
                .serial = 9,
                .token = UINT64_C(3) << 32 | 7,
        };
        struct hal_handle handle;

        ascend_ticket_encode(&ticket, &handle);
        ck_assert_int_eq(handle.fd, -1);
        ck_assert_uint_eq(handle.size, 152);
        ck_assert_mem_eq(handle.bytes, expected, sizeof(expected));

        handle.size = HAL_HANDLE_MAX;
        ck_assert_int_eq(ascend_ticket_decode(&handle, &ticket, &error), 0);
        ck_assert_uint_eq(ascend_ticket_get_logical_id(&ticket), 3);
}

TEST(bad_handles_are_refused) {
        static const struct {
                size_t offset;
                uint8_t value;
                int code;
        } damage[] = {
                { 0, 0, -EINVAL },     { 0, 2, -EOPNOTSUPP },     { 1, 0, -EINVAL },
                { 1, 4, -EOPNOTSUPP }, { 2, 1, -EINVAL },         { 2, 2, -EINVAL },
                { 2, 4, -EOPNOTSUPP }, { 8, 1, -EINVAL },         { 10, 0, -EINVAL },
                { 24, 0, -EINVAL },    { 24 + 64, 'n', -EINVAL },
        };
        static const uint32_t bad_sizes[] = { 0, 151, HAL_HANDLE_MAX + 1, UINT32_MAX };
        struct ascend_ticket ticket = { .route = ASCEND_ROUTE_LEGACY, .size = 2 * MIB };
        struct hal_handle good, handle;

        memset(ticket.name, 'n', sizeof(ticket.name) - 1);
        ascend_ticket_encode(&ticket, &good);
        ck_assert_int_eq(ascend_ticket_decode(&good, &ticket, &error), 0);

        for (size_t i = 0; i < ARRAY_SIZE(damage); i++) {
                handle = good;
                handle.bytes[damage[i].offset] = damage[i].value;
                ck_assert_int_eq(ascend_ticket_decode(&handle, &ticket, &error), damage[i].code);
        }
        for (size_t i = 0; i < ARRAY_SIZE(bad_sizes); i++) {
                good.size = bad_sizes[i];
                ck_assert_int_eq(ascend_ticket_decode(&good, &ticket, &error), -EINVAL);
        }
}

TEST(a_reused_pid_is_another_process) {
        struct agent *agent = agent_new(NULL);
        struct ascend_process first = ascend_process_identify(agent->pid);
        struct ascend_process again = ascend_process_identify(agent->pid), earlier = first;

        ck_assert(first.forked);
        ck_assert(ascend_process_is_same(&first, &again));
        ck_assert(!ascend_process_is_gone(&first));

        earlier.start_ticks--;
        ck_assert(!ascend_process_is_same(&earlier, &first));
        ck_assert(ascend_process_is_gone(&earlier));

        agent_end(agent);
        ck_assert(ascend_process_is_gone(&first));
}
