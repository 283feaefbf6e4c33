/* SPDX-License-Identifier: MIT */

/* Reports findings, and answers the questions that several checks have. */

#include <stdio.h>

#include "base/account.h"
#include "base/clock.h"
#include "client/shmctl/doctor/exam.h"
#include "client/shmctl/width.h"

#define MARGIN 10

static const struct {
        const char *name, *label, *color;
} verdicts[N_VERDICTS] = {
        [VERDICT_OK] = { "ok", "ok", COLOR_GOOD },
        [VERDICT_UNCHECKED] = { "unchecked", "unchecked", "" },
        [VERDICT_WARNING] = { "warning", "warning", COLOR_WARNING },
        [VERDICT_FAILED] = { "failed", "FAILED", COLOR_BAD },
};

shmc *exam_ask(struct examination *exam) {
        exam->deadline = now_usec() + ANSWER_TIMEOUT_SEC * USEC_PER_SEC;
        return exam->connection;
}

const struct credentials *exam_credentials(const struct examination *exam,
                                           const struct process *process,
                                           struct credentials *storage) {
        if (process->pid)
                return &process->credentials;
        return exam->uses_units && credentials_of_account(DAEMON_USER, storage) ? storage : NULL;
}

const struct hal_needs *exam_needs(const struct examination *exam, size_t kind) {
        const struct kind_facts *facts = &exam->kinds[kind];

        return facts->has_nodes || facts->is_ready ? hal_user(kind)->needs : NULL;
}

void find_cards(const struct hal_needs *needs, glob_t *ret) {
        *ret = (glob_t){};
        glob(format_word("%s[0-9]*", needs->card_node).text, 0, NULL, ret);
}

static void print_paragraph(const char *code, const char *label, const char *text) {
        printf("%s%-*s%s", color(code), MARGIN, label, *code ? color(COLOR_END) : "");
        print_wrapped(MARGIN, MARGIN, text);
}

void report(struct examination *exam, enum verdict verdict, const char *finding,
            const char *remedy) {
        exam->counts[verdict]++;
        json_array_append_new(exam->findings,
                              OBJECT(TEXT("check", exam->check),
                                     TEXT("result", verdicts[verdict].name),
                                     TEXT("finding", finding), TEXT("remedy", remedy)));
        if (exam->ctl->json)
                return;

        print_paragraph(verdicts[verdict].color, verdicts[verdict].label,
                        SENTENCE("%s: %s.", exam->check, finding));
        if (*remedy)
                print_paragraph("", "", SENTENCE("Remedy: %s.", remedy));
        /* The next check may have to wait. */
        fflush(stdout);
}
