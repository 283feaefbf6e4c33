/* SPDX-License-Identifier: MIT */

/*
 * The verb load-configured loads the sets that shmd.conf names, whenever the daemon asks for one.
 *
 * Each load has a process of its own. So a crash costs that set alone, and no card stays open. One
 * that stalls is reported as failed, and left running beside the next, since it may yet finish.
 */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "client/shmctl/load.h"
#include "client/shmctl/model/source.h"
#include "client/shmctl/verbs.h"
#include "hal/user.h"

/* Without reading from a file; the same while it waits for the daemon, which may be parking. */
#define STALL_USEC (10 * USEC_PER_SEC)
#define STALL_WAITING_USEC (60 * USEC_PER_SEC)
/* After so much more, the next try starts afresh: the path may lead to another mount by now. Not
 * while it waits for the daemon, which would have to make a large model's pages all over again. */
#define RESTART_USEC (60 * USEC_PER_SEC)

/* Shared between a child and its parent. */
struct report {
        _Atomic uint64_t last_read, stalls_at, restarts_at;
        struct error error;
        struct load_outcome outcome;
};

struct child {
        uint64_t id;           /* of its job, or 0 once it has been killed */
        uint64_t name, source; /* hashes of the set's name, and of what it loads where */
        pid_t pid;
        int pidfd;
        struct report *report;
};

struct loader {
        struct shmctl *ctl;
        ARRAY_OF(struct child) stalled;
};

static struct report *own_report; /* in a child */

static void on_read(void) {
        own_report->last_read = now_usec();
        own_report->stalls_at = own_report->last_read + STALL_USEC;
        own_report->restarts_at = own_report->stalls_at + RESTART_USEC;
}

static void on_wait(void) {
        own_report->stalls_at =
                min_u64(now_usec() + STALL_USEC, own_report->last_read + STALL_WAITING_USEC);
        own_report->restarts_at = now_usec() + STALL_USEC + RESTART_USEC;
}

/* Otherwise its driver might open every card, also one that is off. */
static int hide_other_cards(const struct msg_load *job, struct error *error) {
        int kind = hal_kind_of(job->device);
        const struct hal_needs *needs = kind < 0 ? NULL : hal_user((size_t)kind)->needs;

        if (!needs || !needs->visible_cards)
                return 0;
        return setenv(needs->visible_cards, job->identity, 1) < 0 ? fail_oom(error) : 0;
}

static int load_in_child(const char *socket, const struct msg_load *job, pid_t parent) {
        struct shmctl ctl = { .socket = socket };

        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
                return EXIT_FAILURE;
        source_on_read = on_read;
        if (hide_other_cards(job, &ctl.error) < 0 ||
            load_resident(&ctl, job, on_wait, &own_report->outcome) < 0)
                own_report->error = ctl.error;
        return EXIT_SUCCESS;
}

static int start_child(struct child *child, const char *socket, const struct msg_load *job,
                       struct error *error) {
        pid_t parent = getpid();

        own_report = mmap(NULL, sizeof(*own_report), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (own_report == MAP_FAILED)
                return fail_oom(error);
        child->report = own_report;
        on_read();
        child->pid = fork();
        if (child->pid == 0)
                _exit(load_in_child(socket, job, parent));
        child->pidfd = child->pid < 0 ? -1 : (int)syscall(SYS_pidfd_open, child->pid, 0);
        if (child->pidfd >= 0)
                return 0;

        fail_errno(error, "the loader cannot start a process: %m");
        if (child->pid > 0 && kill(child->pid, SIGKILL) == 0)
                waitpid(child->pid, NULL, 0);
        munmap(child->report, sizeof(*child->report));
        return -ECANCELED;
}

/* Returns false if it stalls first. */
static bool await_child(const struct child *child) {
        struct pollfd end = { .fd = child->pidfd, .events = POLLIN };
        uint64_t left;

        do {
                left = sub_saturating(child->report->stalls_at, now_usec());
                if (poll(&end, 1, (int)(left / USEC_PER_MSEC) + 1) > 0)
                        return true;
        } while (left > 0);
        return false;
}

static int send_result(struct loader *loader, uint64_t id, const struct error *error,
                       const struct load_outcome *outcome) {
        return inspect_finish_load(loader->ctl->connection,
                                   &(struct msg_load_result){ .id = id,
                                                              .code = error->code,
                                                              .text = error->text,
                                                              .fingerprint = outcome->fingerprint,
                                                              .version = outcome->version,
                                                              .is_new = outcome->is_new });
}

/* For one that has ended. */
static int reap_child(struct loader *loader, struct child child) {
        struct report *report = child.report;
        int r, status = 0;

        TEMP_FAILURE_RETRY(waitpid(child.pid, &status, 0));
        if (WIFSIGNALED(status))
                fail(&report->error, -ECANCELED, "the process that loaded it was killed by SIG%s",
                     sigabbrev_np(WTERMSIG(status)) ?: "NAL");
        else if (WEXITSTATUS(status) != EXIT_SUCCESS)
                fail(&report->error, -ECANCELED, "the process that loaded it exited with status %d",
                     WEXITSTATUS(status));
        r = child.id == 0 ? 0 : send_result(loader, child.id, &report->error, &report->outcome);
        close(child.pidfd);
        munmap(report, sizeof(*report));
        return r;
}

static int reap_stalled(struct loader *loader) {
        int r = 0;

        for (size_t i = loader->stalled.n; r >= 0 && i-- > 0;) {
                struct child child = loader->stalled.items[i];

                if (poll(&(struct pollfd){ .fd = child.pidfd, .events = POLLIN }, 1, 0) <= 0)
                        continue;
                loader->stalled.items[i] = loader->stalled.items[--loader->stalled.n];
                r = reap_child(loader, child);
        }
        return r;
}

/* Finds a stalled one that does what @wanted is to do, and ends one that is outdated. */
static const struct child *find_stalled(struct loader *loader, const struct child *wanted) {
        ARRAY_FOREACH (child, &loader->stalled) {
                if (child->id == 0 || child->name != wanted->name)
                        continue;
                if (child->source == wanted->source && now_usec() < child->report->restarts_at) {
                        child->id = wanted->id;
                        return child;
                }
                kill(child->pid, SIGKILL);
                child->id = 0;
        }
        return NULL;
}

static int carry_out(const struct msg_load *job, void *userdata) {
        struct child child = {
                .id = job->id,
                .name = text_hash(job->name, 0),
                .source = text_hash(job->path, text_hash(job->variant, text_hash(job->heap, 0))),
        };
        struct loader *loader = userdata;
        const struct child *stalled = find_stalled(loader, &child);
        struct error error;

        if (!stalled) {
                if (start_child(&child, loader->ctl->socket, job, &error) < 0)
                        return send_result(loader, job->id, &error, &(struct load_outcome){});
                if (await_child(&child))
                        return reap_child(loader, child);
                ARRAY_APPEND(&loader->stalled, child);
                stalled = &child;
        }
        fail(&error, -ETIMEDOUT,
             "its load (pid %d) has stalled, and goes on if it can: check the storage of %.300s, "
             "and %s",
             stalled->pid, job->path, job->device);
        return send_result(loader, job->id, &error, &(struct load_outcome){});
}

static int sleep_until_news(struct loader *loader, int fd) {
        CLEANUP_FREE struct pollfd *fds = or_exit(calloc(loader->stalled.n + 1, sizeof(*fds)));
        size_t n = 0;

        fds[n++].fd = fd;
        ARRAY_FOREACH (child, &loader->stalled)
                fds[n++] = (struct pollfd){ .fd = child->pidfd, .events = POLLIN };
        if (TEMP_FAILURE_RETRY(poll(fds, n, -1)) < 0)
                return fail_errno(&loader->ctl->error, "cannot wait for the daemon: %m");
        return 0;
}

/* Loads all that is due, and then sleeps until the daemon has more, or it or a load has ended. */
static int serve(struct loader *loader) {
        struct shmctl *ctl = loader->ctl;
        CLEANUP_CLOSE int fd = -1;
        int r = connect_to_daemon(ctl, 0);

        while (r >= 0 && fd < 0)
                r = from_library(
                        ctl, reap_stalled(loader)
                                     ?: inspect_next_load(ctl->connection, carry_out, loader, &fd));
        ctl->connection = shmc_disconnect(ctl->connection);
        return r < 0 ? r : sleep_until_news(loader, fd);
}

int verb_load_configured(struct shmctl *ctl) {
        struct loader loader = { .ctl = ctl };

        /* If it was inherited as ignored, no child could be waited for. */
        signal(SIGCHLD, SIG_DFL);
        for (int last = 0;; ctl->error = (struct error){}) {
                int r = serve(&loader);

                if (r == -EACCES || r == -EOPNOTSUPP || r == -EINVAL) {
                        free(loader.stalled.items);
                        return r;
                }
                if (r < 0 && r != last)
                        fprintf(stderr, "shmctl: waiting for the daemon: %s\n", ctl->error.text);
                if (r < 0)
                        sleep(1);
                last = r;
        }
}
