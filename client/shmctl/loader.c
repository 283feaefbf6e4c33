/* SPDX-License-Identifier: MIT */

/*
 * The verb load-configured loads the sets that shmd.conf names, whenever the daemon asks for one.
 *
 * Each load has a process of its own. So a crash costs that set alone, and no card stays open.
 */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "client/shmctl/load.h"
#include "client/shmctl/verbs.h"

/* What a child leaves for its parent. */
struct report {
        struct error error;
        struct load_outcome outcome;
};

struct loader {
        struct shmctl *ctl;
        struct report *report; /* shared */
};

static int load_in_child(const struct loader *loader, const struct msg_load *job, pid_t parent) {
        struct shmctl ctl = { .socket = loader->ctl->socket };

        if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
                return EXIT_FAILURE;
        if (load_resident(&ctl, job, &loader->report->outcome) < 0)
                loader->report->error = ctl.error;
        return EXIT_SUCCESS;
}

static int run_child(const struct loader *loader, const struct msg_load *job, struct error *error) {
        pid_t parent = getpid(), pid = fork();
        int status;

        if (pid == 0)
                _exit(load_in_child(loader, job, parent));
        if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
                return fail_errno(error, "the loader cannot start a process: %m");
        if (WIFSIGNALED(status))
                return fail(error, -ECANCELED, "the process that loaded it was killed by SIG%s",
                            sigabbrev_np(WTERMSIG(status)) ?: "NAL");
        if (WEXITSTATUS(status) != EXIT_SUCCESS)
                return fail(error, -ECANCELED, "the process that loaded it exited with status %d",
                            WEXITSTATUS(status));
        return 0;
}

static int carry_out(const struct msg_load *job, void *userdata) {
        const struct loader *loader = userdata;
        struct report *report = loader->report;

        *report = (struct report){};
        run_child(loader, job, &report->error);
        return inspect_finish_load(
                loader->ctl->connection,
                &(struct msg_load_result){ .id = job->id,
                                           .code = report->error.code,
                                           .text = report->error.text,
                                           .fingerprint = report->outcome.fingerprint,
                                           .version = report->outcome.version,
                                           .is_new = report->outcome.is_new });
}

/* Loads all that is due, and then sleeps until the daemon has more or has ended. */
static int serve(struct loader *loader) {
        struct shmctl *ctl = loader->ctl;
        CLEANUP_CLOSE int fd = -1;
        int r = connect_to_daemon(ctl, 0);

        while (r >= 0 && fd < 0)
                r = from_library(ctl, inspect_next_load(ctl->connection, carry_out, loader, &fd));
        ctl->connection = shmc_disconnect(ctl->connection);
        if (r >= 0 && TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = fd }, 1, -1)) < 0)
                return fail_errno(&ctl->error, "cannot wait for the daemon: %m");
        return r;
}

int verb_load_configured(struct shmctl *ctl) {
        struct loader loader = { ctl, mmap(NULL, sizeof(struct report), PROT_READ | PROT_WRITE,
                                           MAP_SHARED | MAP_ANONYMOUS, -1, 0) };

        if (loader.report == MAP_FAILED)
                return fail_oom(&ctl->error);
        /* If it was inherited as ignored, no child could be waited for. */
        signal(SIGCHLD, SIG_DFL);
        for (int last = 0;; ctl->error = (struct error){}) {
                int r = serve(&loader);

                if (r == -EACCES || r == -EOPNOTSUPP || r == -EINVAL)
                        return r;
                if (r < 0 && r != last)
                        fprintf(stderr, "shmctl: waiting for the daemon: %s\n", ctl->error.text);
                if (r < 0)
                        sleep(1);
                last = r;
        }
}
