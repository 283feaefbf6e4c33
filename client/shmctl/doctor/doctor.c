/* SPDX-License-Identifier: MIT */

/* The verb doctor runs the checks, with or without a daemon. */

#include <signal.h>

#include "client/shmctl/doctor/checks.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/verbs.h"

static const struct check {
        const char *name;
        void (*run)(struct examination *exam);
} checks[] = {
        { "socket", check_socket },           { "units", check_units },
        { "keeper", check_keeper },           { "configuration", check_configuration },
        { "devices", check_devices },         { "drivers", check_drivers },
        { "permissions", check_permissions }, { "namespaces", check_namespaces },
        { "limits", check_limits },           { "sets", check_sets },
};

int verb_doctor(struct shmctl *ctl) {
        struct examination exam = { .ctl = ctl,
                                    .findings = json_array(),
                                    .has_systemd = access("/run/systemd/system", F_OK) == 0 };
        const unsigned *n = exam.counts;

        /* If it was inherited as ignored, no child could be waited for. */
        signal(SIGCHLD, SIG_DFL);
        process_read_self(&exam.self);
        for (size_t kind = 0; kind < HAL_N_KINDS; kind++)
                if (hal_user(kind)->needs) {
                        CLEANUP(globfree) glob_t cards;

                        find_cards(hal_user(kind)->needs, &cards);
                        exam.kinds[kind].has_nodes = cards.gl_pathc > 0;
                }

        for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
                exam.check = checks[i].name;
                checks[i].run(&exam);
        }
        shmc_disconnect(exam.connection);

        if (wants_legend(ctl))
                printf("\n%u failure%s, %u warning%s, %u unchecked.\n", n[VERDICT_FAILED],
                       plural(n[VERDICT_FAILED]), n[VERDICT_WARNING], plural(n[VERDICT_WARNING]),
                       n[VERDICT_UNCHECKED]);
        return print_object(ctl, exam.findings)
                       ?: n[VERDICT_FAILED] > 0 ? EXIT_FAILURE
                                                : EXIT_SUCCESS;
}
