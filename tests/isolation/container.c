/* SPDX-License-Identifier: MIT */
#include <sys/mount.h>

#include "tests/isolation/container.h"

static void leave_only_folder(const char *folder) {
        const char *root = format("%s/root", test_folder());

        ASSERT_SYS(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
        ASSERT_SYS(mount("none", root, "tmpfs", 0, NULL));
        ASSERT_SYS(mount(folder, make_folder(format("%s/shmd", root)), NULL, MS_BIND, NULL));
        ASSERT_SYS(chroot(root));
        ASSERT_SYS(chdir("/"));
        setenv("SHMD_SOCKET", "/shmd/shmd.sock", 1);
}

static void enter(struct child *parent, void *argument) {
        const struct container *container = argument;
        bool is_rootless = container->namespaces & CLONE_NEWUSER;
        const char *uid_map, *gid_map;
        pid_t pid;

        if (is_rootless)
                become(&container->identity);
        uid_map = format("0 %u 1", geteuid());
        gid_map = format("0 %u 1", getegid());
        if (unshare(container->namespaces) < 0) {
                tell(parent, format("cannot make namespaces: %s", strerror(errno)));
                return;
        }
        if (is_rootless) {
                write_file("/proc/self/setgroups", "deny");
                write_file("/proc/self/uid_map", uid_map);
                write_file("/proc/self/gid_map", gid_map);
        }
        pid = ASSERT_SYS(fork());
        if (pid > 0) {
                closep(&parent->fd);
                _exit(wait_for_exit(pid));
        }

        if (container->namespaces & CLONE_NEWNS)
                leave_only_folder(container->folder);
        if (!is_rootless)
                become(&container->identity);
        tell(parent, "");
        container->function(parent, container->argument);
}

struct child *start_container(struct container container) {
        struct child *child;
        const char *problem;

        test_needs_root();
        make_folder(format("%s/root", test_folder()));
        child = child_start(enter, &container);
        problem = hear(child);
        if (*problem)
                test_skip(problem);
        return child;
}
