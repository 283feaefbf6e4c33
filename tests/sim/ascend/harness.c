/* SPDX-License-Identifier: MIT */
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/sim/ascend/harness.h"

char state_folder[64];
struct api api;
struct board *board;
struct drv_handle *handle;
void *address;
char output[4096];

static char root[] = "/tmp/ascend-sim-test.XXXXXX";

void simulate(const char *model) {
        snprintf(state_folder, sizeof(state_folder), "%s/%d", root, getpid());
        setenv("ASCEND_SIM_DIR", state_folder, 1);
        setenv("ASCEND_SIM_MODEL", model, 1);
        board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                     0);
        ck_assert(board != MAP_FAILED);
}

void simulate_manager(int v3) {
        simulate(v3 ? "950" : "910b");
}

int load(void) {
        void *hal = dlopen(SIM_BUILD_DIR "/lib/libascend_hal.so", RTLD_NOW);
        void *acl = dlopen(SIM_BUILD_DIR "/lib/libascendcl.so", RTLD_NOW);

        if (!hal || !acl)
                ck_abort_msg("%s", dlerror());
#define FROM_HAL(name, since) api.name = dlsym(hal, #name);
#define FROM_ACL(name, since) api.name = dlsym(acl, #name);
        HAL_SYMBOLS(FROM_HAL)
        ACL_SYMBOLS(FROM_ACL)
        FROM_HAL(ascend_sim_access, 0)
        return 0;
}

int start(void) {
        return load() ?: api.aclInit(NULL) ?: api.aclrtSetDevice((int32_t)board->device);
}

int create(void) {
        return api.halMemCreate(&handle, PAGE,
                                &(struct drv_prop){ .side = 1, .device = board->device }, 0);
}

int export_v1(void) {
        return api.halMemExportToShareableHandle(handle, 0, 0, &board->token);
}

int export_v2(void) {
        uint32_t server;

        return api.halMemExportToShareableHandleV2(handle, board->type, 0, &board->blob)
                       ?: api.halMemTransShareableHandle(board->type, &board->blob, &server,
                                                         &board->token);
}

int import_v1(void) {
        return api.halMemImportFromShareableHandle(board->token, board->device, &handle);
}

int import_v2(void) {
        return api.halMemImportFromShareableHandleV2(board->type, &board->blob, board->device,
                                                     &handle);
}

int map(void) {
        int r = api.halMemAddressReserve(&address, PAGE, 0, NULL, 1);

        board->address = (uintptr_t)address;
        return r ?: api.halMemMap(address, PAGE, 0, handle, 0);
}

int unmap(void) {
        return api.halMemUnmap(address) ?: api.halMemAddressFree(address);
}

int release(void) {
        return api.halMemRelease(handle);
}

int allocate(void) {
        address = NULL;
        return api.halMemAlloc(&address, PAGE, ALLOC_FLAGS | board->device);
}

int name_it(void) {
        return api.halShmemCreateHandle((uintptr_t)address, PAGE, board->name, sizeof(board->name));
}

int open_name(void) {
        int r = api.halShmemOpenHandleByDevId
                        ? api.halShmemOpenHandleByDevId(board->device, board->name, &board->address)
                        : api.halShmemOpenHandle(board->name, &board->address);

        if (r == 0)
                address = (void *)board->address;
        return r;
}

int close_name(void) {
        return api.halShmemCloseHandle((uintptr_t)address);
}

int write_answer(void) {
        return api.drvMemsetD8((uintptr_t)address, PAGE, 42, 1);
}

int first_byte(void) {
        uint8_t byte = 0;

        return api.ascend_sim_access((uintptr_t)address, &byte, 1, 0) ?: byte;
}

int copy_out(void) {
        uint8_t byte;

        return api.drvMemcpy((uintptr_t)&byte, 1, (uintptr_t)address, 1);
}

int own_pid(void) {
        return api.drvDeviceGetBareTgid();
}

int admit(int pid) {
        return api.halMemSetPidToShareableHandle(board->token, &pid, 1);
}

int admit_to_name(int pid) {
        return api.halShmemSetPidHandle(board->name, &pid, 1);
}

static _Noreturn void serve(int fd, const char *setting, int (*step)(void)) {
        if (setting)
                putenv((char *)setting);
        do {
                int r = step ? step() : 0;

                if (write(fd, &r, sizeof(r)) != sizeof(r))
                        break;
        } while (read(fd, (void *)&step, sizeof(step)) == sizeof(step));
        _exit(0);
}

struct peer peer_new(const char *setting, int (*prepare)(void)) {
        struct peer peer;
        int fds[2];

        OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
        peer = (struct peer){ .pid = fork(), .fd = fds[0] };
        ck_assert_int_ge(peer.pid, 0);
        if (peer.pid == 0) {
                close(fds[0]);
                serve(fds[1], setting, prepare);
        }
        close(fds[1]);
        OK(peer_receive(peer));
        return peer;
}

void peer_send(struct peer peer, int (*step)(void)) {
        EXPECT(sizeof(step), write(peer.fd, (void *)&step, sizeof(step)));
}

int peer_receive(struct peer peer) {
        int r;

        ck_assert_msg(read(peer.fd, &r, sizeof(r)) == sizeof(r), "the peer died");
        return r;
}

int in(struct peer peer, int (*step)(void)) {
        peer_send(peer, step);
        return peer_receive(peer);
}

void peer_kill(struct peer peer) {
        OK(kill(peer.pid, SIGKILL));
        EXPECT(peer.pid, waitpid(peer.pid, NULL, 0));
        close(peer.fd);
}

int simctl(const char *format, ...) {
        CLEANUP_CLOSE int fd = memfd_create("output", MFD_CLOEXEC);
        char line[256], *rest = line, *words[16] = { SIM_BUILD_DIR "/ascend-simctl" };
        va_list arguments;
        int status;
        pid_t pid;

        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);
        for (size_t i = 1; rest && i < ARRAY_SIZE(words) - 1; i++)
                words[i] = strsep(&rest, " ");

        pid = fork();
        if (pid == 0) {
                dup2(fd, STDOUT_FILENO);
                dup2(fd, STDERR_FILENO);
                execv(words[0], words);
                _exit(127);
        }
        EXPECT(pid, waitpid(pid, &status, 0));
        memset(output, 0, sizeof(output));
        ck_assert_int_ge(pread(fd, output, sizeof(output) - 1, 0), 0);
        ck_assert_msg(WIFEXITED(status), "%s", output);
        return WEXITSTATUS(status);
}

void expect_violations(const char *kind, int count) {
        int n = 0;

        EXPECT(count > 0, simctl("violations"));
        for (const char *line = output; *line; line = strchr(line, '\n') + 1, n++)
                ck_assert_msg(strncmp(line, kind, strlen(kind)) == 0, "%s", line);
        ck_assert_msg(n == count, "%d violations:\n%s", n, output);
        if (count > 0)
                OK(simctl("forget"));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
        return remove(path);
}

static void drop_outer_settings(void) {
        for (size_t i = 0; environ[i];) {
                CLEANUP_FREE char *name = strndup(environ[i], strcspn(environ[i], "="));

                if (!name || strncmp(name, "ASCEND_", 7) != 0 || unsetenv(name) < 0)
                        i++;
        }
}

int main(void) {
        Suite *suite = suite_create("ascend-sim");
        TCase *tests = tcase_create("all");
        SRunner *runner;
        int failed;

        if (!mkdtemp(root) || chmod(root, 0755) < 0)
                return EXIT_FAILURE;
        drop_outer_settings();
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }); /* some tests crash on purpose */

        tcase_set_timeout(tests, 60);
        add_runtime_tests(tests);
        add_vmm_tests(tests);
        add_sharing_tests(tests);
        add_name_tests(tests);
        add_control_tests(tests);
        suite_add_tcase(suite, tests);

        runner = srunner_create(suite);
        srunner_set_fork_status(runner, CK_FORK); /* a process can load only one model */
        srunner_run_all(runner, CK_ENV);
        failed = srunner_ntests_failed(runner);
        srunner_free(runner);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
