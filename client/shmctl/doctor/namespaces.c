/* SPDX-License-Identifier: MIT */

/* Namespaces that keep a driver from working, or hide from the daemon who its clients are. */

#include <string.h>

#include "client/shmctl/doctor/checks.h"

/* The kernel gives the first pid namespace a fixed number. */
#define HOST_PID_NAMESPACE "pid:[4026531836]"

static void check_keeper_on_host(struct examination *exam, size_t kind) {
        char own[PATH_MAX], keeper[PATH_MAX], init[PATH_MAX];
        const char *name = hal_kind_name(kind);

        if (!exam->keeper.pid)
                report_unchecked(
                        exam, "the %s driver needs the keeper in the host's, and no keeper is seen",
                        name);
        else if (exam->keeper.is_nested)
                /* If its cards are open all the same, it was configured to do without. */
                report(exam, exam->kinds[kind].is_ready ? VERDICT_WARNING : VERDICT_FAILED,
                       SENTENCE("the keeper has a pid namespace of its own, and the %s driver "
                                "admits processes by the host's pids",
                                name),
                       "run it in the host's: --pid=host, or hostPID: true");
        else if (!process_read_link(exam->keeper.pid, "ns/mnt", keeper) ||
                 !process_read_link(1, "ns/mnt", init))
                report_unchecked(exam,
                                 "the %s driver needs the keeper in the host's mount namespace, "
                                 "which %s",
                                 name,
                                 geteuid() == 0 ? "even root may not see from here"
                                                : "only root can see");
        else if (strcmp(keeper, init) != 0)
                report_failure(
                        exam,
                        SENTENCE("the keeper has a mount namespace of its own, so the %s "
                                 "driver takes it for a container, and locks others out of "
                                 "its cards",
                                 name),
                        "run it on the host, without PrivateTmp=, ProtectSystem= and the like");
        else if (process_read_link(exam->self.pid, "ns/pid", own) &&
                 strcmp(own, HOST_PID_NAMESPACE) == 0)
                report_ok(exam, "the keeper is in the host's, as the %s driver needs", name);
        else
                report_unchecked(exam,
                                 "the keeper shares those of pid 1, but this is a container, and "
                                 "the %s driver needs the host's",
                                 name);
}

static int note_tenant(const struct msg_tenant *tenant, void *found) {
        *(bool *)found = true;
        return 0;
}

/* The only tenant that anybody but an administrator is shown is the caller. */
static bool is_tenant(const struct examination *exam) {
        bool found = false;

        if (exam->connection && !exam->status.is_administrator)
                inspect_tenants(exam->connection, note_tenant, &found);
        return found;
}

static void check_identities(struct examination *exam) {
        char own[KIB], daemon[KIB];

        if (is_tenant(exam)) {
                report_ok(exam, "this process is a tenant, known by its socket in any namespace");
                return;
        }

        /* A process of the reader's own user namespace shows the same map as the reader. */
        if (exam->front.pid &&
            process_read_file(exam->self.pid, "uid_map", own, sizeof(own)) >= 0 &&
            process_read_file(exam->front.pid, "uid_map", daemon, sizeof(daemon)) >= 0 &&
            strcmp(own, daemon) != 0)
                report_warning(exam,
                               "the daemon is in another user namespace, and cannot tell "
                               "apart the users who are not mapped into it",
                               "for several users, run it in the host's, without PrivateUsers=");
        else if (exam->connection && geteuid() == 0 && !exam->status.is_administrator)
                report_warning(exam,
                               "root is an ordinary user here, outside the daemon's pid "
                               "or user namespace",
                               "administer heaps from beside the daemon, or join its AdminGroup=");
        else if (exam->shares_pids)
                report_ok(exam, "this process has the daemon's pids and users");
        else if (exam->connection)
                report_unchecked(
                        exam, "the daemon's cannot be compared from here; clients may run in any");
        else
                report_unchecked(exam, "there is no daemon to compare with");
}

void check_namespaces(struct examination *exam) {
        check_identities(exam);
        for (size_t kind = 0; kind < HAL_N_KINDS; kind++) {
                const struct hal_needs *needs = exam_needs(exam, kind);

                if (needs && needs->keeper_on_host)
                        check_keeper_on_host(exam, kind);
        }
}
