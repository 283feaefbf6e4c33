/* SPDX-License-Identifier: MIT */

/* Asks the kernel for a peer's pid, user, groups and pid namespace. */

#include <string.h>
#include <sys/syscall.h>

#include "base/socket.h"
#include "daemon/front/identity.h"

#ifndef SO_PEERPIDFD /* Linux 6.5 */
#define SO_PEERPIDFD 77
#endif

static int read_groups(int fd, struct identity *identity) {
        CLEANUP_FREE uint32_t *groups = NULL;
        socklen_t size = 0;

        if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0)
                return 0;
        if (errno != ERANGE)
                return negative_errno();
        groups = malloc(size);
        if (!groups)
                return -ENOMEM;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
                return negative_errno();

        identity->n_groups = size / sizeof(*groups);
        qsort(groups, identity->n_groups, sizeof(*groups), compare_u32);
        identity->groups = TAKE(groups);
        return 0;
}

/* Returns -ENOSYS where there are no pidfds, and -ESRCH if the process has gone. */
static int open_pidfd(int fd, pid_t pid) {
        socklen_t size = sizeof(int);
        int pidfd;

        /* Unlike the fallback, this cannot be fooled by a reused pid. */
        if (getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &size) == 0)
                return pidfd;
        if (errno == ENOPROTOOPT && pid <= 0)
                return -ENOSYS;
        pidfd = errno == ENOPROTOOPT ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
        if (pidfd >= 0)
                return pidfd;
        if (errno == ENOSYS || errno == EPERM)
                return -ENOSYS;
        return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? negative_errno() : -ESRCH;
}

/* In how many nested pid namespaces the NSpid line of @path puts a process; 0 if it has gone. */
static int namespace_depth(const char *path) {
        static const char key[] = "NSpid:";
        FILE *file = fopen(path, "re");
        char line[512];
        int depth = 0;

        if (!file)
                return errno == ENOENT || errno == ESRCH || errno == EACCES ? 0 : negative_errno();
        for (bool at_start = true; fgets(line, sizeof(line), file); at_start = strchr(line, '\n'))
                if (at_start && strncmp(line, key, strlen(key)) == 0)
                        for (char *p = line + strlen(key); strtol(p, &p, 10) > 0;)
                                depth++;
        fclose(file);
        return depth;
}

/* A visible process is in this pid namespace or below it, so the depth tells which. */
static int shares_pid_namespace(pid_t pid, int pidfd) {
        char path[64];
        int own, other;

        if (pid <= 0 || pidfd == -ESRCH)
                return 0;
        /* The first works even where /proc hides other users' processes. */
        if (pidfd >= 0)
                snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
        else
                snprintf(path, sizeof(path), "/proc/%d/status", pid);
        own = namespace_depth("/proc/self/status");
        other = namespace_depth(path);
        if (own < 0 || other < 0)
                return own < 0 ? own : other;
        return own > 0 && own == other;
}

int identity_read(int fd, struct identity *ret, int *ret_pidfd) {
        struct identity identity;
        CLEANUP_CLOSE int pidfd = -1;
        struct ucred peer;
        int r;

        r = socket_peer(fd, &peer);
        if (r < 0)
                return r;
        pidfd = open_pidfd(fd, peer.pid);
        if (pidfd < 0 && pidfd != -ENOSYS && pidfd != -ESRCH)
                return pidfd;
        r = peer.uid == 0 || peer.uid == geteuid() ? shares_pid_namespace(peer.pid, pidfd) : 0;
        if (r < 0)
                return r;

        identity = (struct identity){
                .pid = (uint32_t)peer.pid, .uid = peer.uid, .gid = peer.gid, .privileged = r > 0
        };
        r = read_groups(fd, &identity);
        if (r < 0)
                return r;
        *ret = identity;
        *ret_pidfd = pidfd < 0 ? -1 : take_fd(&pidfd);
        return 0;
}
