/* SPDX-License-Identifier: MIT */

/* What systemd says about the three units. systemctl asks it, as shmctl links no libsystemd. */

#include <string.h>

#include "base/account.h"
#include "client/shmctl/doctor/checks.h"
#include "client/shmctl/doctor/child.h"

#define PROPERTIES "LoadState,ActiveState,SubState,UnitFileState,NeedDaemonReload,User"

static struct word property(const struct child_output *shown, const char *name) {
        const char *value = text_find_line(shown->text, format_word("%s=", name).text);

        return format_word("%.*s", (int)strcspn(value, "\n"), value);
}

static bool has(const struct child_output *shown, const char *name, const char *value) {
        return strcmp(property(shown, name).text, value) == 0;
}

static bool lacks_account(const struct child_output *shown) {
        struct word user = property(shown, "User");
        struct error ignored;
        uint32_t uid;

        return user.text[0] && account_find_user(user.text, &uid, &ignored) < 0;
}

static void judge_unit(struct examination *exam, const char *unit,
                       const struct child_output *shown) {
        /* A daemon that was started by hand does without them. */
        enum verdict trouble = exam->connection ? VERDICT_WARNING : VERDICT_FAILED;
        const char *state = SENTENCE("%s is %s (%s)", unit, property(shown, "ActiveState").text,
                                     property(shown, "SubState").text);

        if (has(shown, "LoadState", "not-found"))
                report(exam, trouble, SENTENCE("%s is not installed", unit),
                       "install shmd, and run systemctl daemon-reload");
        else if (has(shown, "LoadState", "masked"))
                report(exam, trouble, SENTENCE("%s is masked", unit),
                       SENTENCE("systemctl unmask %s", unit));
        else if (!has(shown, "LoadState", "loaded"))
                report_failure(exam, SENTENCE("systemd cannot load %s", unit),
                               "mend what 'systemd-analyze verify %s' finds", unit);
        else if (lacks_account(shown))
                report_failure(exam,
                               SENTENCE("%s runs as the user %s, who does not exist", unit,
                                        property(shown, "User").text),
                               "run systemd-sysusers, and systemctl start shmd");
        else if (has(shown, "ActiveState", "active") || has(shown, "ActiveState", "reloading"))
                report_ok(exam, "%s", state);
        else if (has(shown, "ActiveState", "inactive"))
                report(exam, trouble, state, "systemctl start shmd");
        else
                report_failure(
                        exam, state,
                        "mend what 'journalctl -xe -u %s' shows, and run systemctl start shmd",
                        unit);

        if (has(shown, "NeedDaemonReload", "yes"))
                report_warning(exam, SENTENCE("%s has changed on disk", unit),
                               "systemctl daemon-reload");
}

void check_units(struct examination *exam) {
        static const char *const units[] = { "shmd.socket", "shmd-keeper.service", "shmd.service" };
        size_t n_disabled = 0;

        if (!exam->has_systemd) {
                report_unchecked(exam, "systemd does not run here, and shmd needs none");
                return;
        }
        if (!exam->uses_units) {
                report_unchecked(exam, "this address is not one that they serve");
                return;
        }

        for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
                const char *const argv[] = { "systemctl", "show", ("--property=" PROPERTIES),
                                             units[i], NULL };
                struct child_output shown;
                struct error error;
                int r = child_run(argv, NULL, &shown, &error);

                if (r != 0) {
                        report_unchecked(exam, "systemctl %s%s",
                                         r < 0 ? "" : "says: ", r < 0 ? error.text : shown.text);
                        return;
                }
                judge_unit(exam, units[i], &shown);
                n_disabled += has(&shown, "UnitFileState", "disabled");
        }

        /* Either the socket or the front end will do, and the keeper is neither. */
        if (n_disabled >= 2)
                report_warning(exam, "shmd will not start at boot", "systemctl enable shmd");
}
