/* SPDX-License-Identifier: MIT */

/* Checks that the configured sets are loaded. */

#include "client/shmctl/doctor/checks.h"

static int take_resident(const struct msg_resident *set, void *userdata) {
        struct examination *exam = userdata;

        if (set->state == PROTO_RESIDENT_FAILED)
                report_failure(exam,
                               SENTENCE("set %s could not be loaded: %s", set->name, set->reason),
                               "mend that, and reload shmd. The daemon's user must be able to "
                               "read %s",
                               set->path);
        else if (set->state == PROTO_RESIDENT_WAITING)
                report_warning(exam, SENTENCE("set %s is waiting: %s", set->name, set->reason),
                               "it is loaded once its device is ready, if %s is running",
                               exam->uses_units ? "shmd-loader.service" : "shmctl load-configured");
        else if (set->state == PROTO_RESIDENT_UNLINKED)
                report_warning(exam, SENTENCE("set %s has been unlinked", set->name),
                               "'shmctl reload' loads it again");
        else
                report_ok(exam, "set %s is %s in heap %s", set->name,
                          set->state == PROTO_RESIDENT_LOADING ? "being loaded" : "loaded",
                          set->heap);
        return 0;
}

void check_sets(struct examination *exam) {
        if (exam->connection && inspect_residents(exam_ask(exam), take_resident, exam) < 0)
                report_unchecked(exam, "the daemon does not list them: %s", shmc_last_error());
}
