/* SPDX-License-Identifier: MIT */

/* What the doctor's checks share: the facts found so far, and the report. */

#pragma once

#include <glob.h>

#include "client/shmctl/doctor/process.h"
#include "client/shmctl/format.h"
#include "client/shmctl/json.h"
#include "hal/user.h"

#define ANSWER_TIMEOUT_SEC 5 /* for each question to the daemon */
#define RESTART_KEEPER "stop shmd and start it again, which gives up every buffer"

enum verdict {
        VERDICT_OK,
        VERDICT_UNCHECKED,
        VERDICT_WARNING, /* it works, but probably not as it was meant to */
        VERDICT_FAILED,
        N_VERDICTS,
};

struct examination {
        struct shmctl *ctl;
        const char *check; /* the one that is running */
        unsigned counts[N_VERDICTS];
        json_t *findings; /* for --json */

        bool has_systemd;
        struct process self;

        char address[PATH_MAX];
        bool uses_units;  /* the address is the one that systemd serves */
        bool is_served;   /* somebody listens there, though perhaps in silence */
        shmc *connection; /* NULL unless the daemon answers */
        uint64_t deadline;
        struct msg_status status; /* without its strings */
        char keeper_problem[ERROR_TEXT_MAX];
        char default_device[HAL_NAME_MAX];

        /* Their pids are 0 if they do not run, or cannot be seen from here. */
        struct process front, keeper;
        bool shares_pids; /* the daemon's pids are this process's */

        uint64_t host_capacity; /* 0 if unknown */
        struct kind_facts {
                bool is_listed, is_ready; /* the daemon has such a device; it is open */
                bool has_nodes;           /* this process sees a card */
        } kinds[HAL_N_KINDS];
};

/* The connection, for one question that is given up after ANSWER_TIMEOUT_SEC. */
shmc *exam_ask(struct examination *exam);
/* Whom @process runs as, or else would under systemd. NULL if that is not known. */
const struct credentials *exam_credentials(const struct examination *exam,
                                           const struct process *process,
                                           struct credentials *storage);
/* What the kind needs, if the machine has such cards. */
const struct hal_needs *exam_needs(const struct examination *exam, size_t kind);
/* Stores the path of each card's node; free them with globfree(). */
void find_cards(const struct hal_needs *needs, glob_t *ret);

/* Prints a finding, or keeps it for --json. @remedy is empty if there is nothing to mend. */
void report(struct examination *exam, enum verdict verdict, const char *finding,
            const char *remedy);

#define report_ok(exam, ...) report(exam, VERDICT_OK, SENTENCE(__VA_ARGS__), "")
#define report_unchecked(exam, ...) report(exam, VERDICT_UNCHECKED, SENTENCE(__VA_ARGS__), "")
#define report_warning(exam, finding, ...) \
        report(exam, VERDICT_WARNING, finding, SENTENCE(__VA_ARGS__))
#define report_failure(exam, finding, ...) \
        report(exam, VERDICT_FAILED, finding, SENTENCE(__VA_ARGS__))
