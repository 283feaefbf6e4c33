/* SPDX-License-Identifier: MIT */

/* What a process needs to use a card: the driver's libraries, and its device nodes. Each kind in
 * hal/ says which those are. No node is opened, since that starts a card or claims it. */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "client/shmctl/doctor/checks.h"
#include "client/shmctl/doctor/child.h"

enum {
        LOAD_DONE,
        LOAD_BROKEN,
        LOAD_ABSENT = 100, /* a status that a library is unlikely to exit with */
};

static int load_driver(const void *userdata) {
        const struct hal_needs *needs = userdata;
        struct error error;
        int r = needs->load(&error);

        if (r < 0)
                fputs(error.text, stdout);
        return r >= 0 ? LOAD_DONE : r == -ENOENT ? LOAD_ABSENT : LOAD_BROKEN;
}

static void check_driver(struct examination *exam, size_t kind) {
        const struct kind_facts *facts = &exam->kinds[kind];
        const char *name = hal_kind_name(kind);
        struct child_output output;
        struct error error;
        int r = child_call(load_driver, hal_user(kind)->needs, &output, &error);

        if (r == LOAD_DONE)
                report_ok(exam, "the %s libraries load", name);
        else if (r == LOAD_ABSENT && !exam_needs(exam, kind))
                report_ok(exam, "there is no %s card, and no driver for one", name);
        else
                report(exam, facts->has_nodes ? VERDICT_FAILED : VERDICT_WARNING,
                       SENTENCE("this process could not map %s memory: %s%s", name,
                                r < 0 ? "loading the libraries " : "",
                                r < 0 ? error.text : output.text),
                       SENTENCE("install or repair the %s driver where this process finds it. "
                                "In a container, mount the host's libraries",
                                name));
}

void check_drivers(struct examination *exam) {
        for (size_t kind = 0; kind < HAL_N_KINDS; kind++)
                if (hal_user(kind)->needs)
                        check_driver(exam, kind);
}

static bool is_member(const struct credentials *who, gid_t group) {
        for (size_t i = 0; i < who->n_groups; i++)
                if (who->groups[i] == group)
                        return true;
        return who->gid == group;
}

/* Whether @who could open @path to read and write; NULL is this process, for which the kernel is
 * asked. The mode gives -EACCES, a cgroup -EPERM, and an access control list -ENODATA. */
static int may_open(const struct credentials *who, const char *path, struct stat *node) {
        unsigned shift;

        if (stat(path, node) < 0)
                return negative_errno();
        if (!who)
                return faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) < 0 ? negative_errno()
                                                                              : 0;
        if (who->uid == 0)
                return 0;
        if (who->uid != node->st_uid && getxattr(path, "system.posix_acl_access", NULL, 0) > 0)
                return -ENODATA;
        shift = who->uid == node->st_uid ? 6 : is_member(who, node->st_gid) ? 3 : 0;
        return (node->st_mode >> shift & 06) == 06 ? 0 : -EACCES;
}

static void report_denied(struct examination *exam, enum verdict verdict,
                          const struct credentials *keeper, const char *path) {
        struct word user = format_user(keeper ? keeper->uid : geteuid());
        const char *who =
                SENTENCE("%s (user %s)", keeper ? "the keeper" : "this process", user.text);
        struct stat node = {};
        int r = may_open(keeper, path, &node);
        struct word group = format_group(node.st_gid);
        const char *join_group = SENTENCE("run 'usermod -aG %s %s', and %s", group.text, user.text,
                                          keeper ? RESTART_KEEPER : "log in again");
        const char *change_mode = SENTENCE("give the node mode 0660 and a group that %s is in, by "
                                           "a udev rule or the driver's settings",
                                           user.text);

        if (r == -ENODATA)
                report_unchecked(exam, "an access control list decides whether %s may open %s", who,
                                 path);
        else if (r != -EACCES)
                report(exam, verdict, SENTENCE("%s may not open %s: %s", who, path, strerror(-r)),
                       "have the container, job or unit allow that device");
        else
                report(exam, verdict,
                       SENTENCE("%s may not open %s, which belongs to %s:%s and has mode %04o", who,
                                path, format_user(node.st_uid).text, group.text,
                                node.st_mode & 0777),
                       (node.st_mode & 060) == 060 && node.st_gid != 0 ? join_group : change_mode);
}

/* @keeper is NULL for this process. Being given only some of the cards is no failure. */
static void check_access(struct examination *exam, size_t kind, const struct credentials *keeper) {
        const struct hal_needs *needs = hal_user(kind)->needs;
        CLEANUP(globfree) glob_t cards;
        const char *denied = NULL;
        size_t n_usable = 0;
        struct stat node;

        find_cards(needs, &cards);
        for (const char *const *path = needs->control_nodes; *path; path++)
                if (may_open(keeper, *path, &node) < 0) {
                        report_denied(exam, VERDICT_FAILED, keeper, *path);
                        return;
                }
        for (size_t i = 0; i < cards.gl_pathc; i++)
                if (may_open(keeper, cards.gl_pathv[i], &node) >= 0)
                        n_usable++;
                else
                        denied = denied ?: cards.gl_pathv[i];

        if (denied)
                report_denied(exam, n_usable > 0 ? VERDICT_WARNING : VERDICT_FAILED, keeper,
                              denied);
        else
                report_ok(exam, "%s may open %zu %s card%s", keeper ? "the keeper" : "this process",
                          n_usable, hal_kind_name(kind), plural(n_usable));
}

static void check_nodes(struct examination *exam, size_t kind, const struct hal_needs *needs) {
        struct credentials storage;
        const struct credentials *keeper = exam_credentials(exam, &exam->keeper, &storage);

        if (!exam->kinds[kind].has_nodes) {
                report_warning(exam,
                               SENTENCE("the daemon has %s devices, but there is no %sN here",
                                        hal_kind_name(kind), needs->card_node),
                               "to map their memory, %s", needs->missing_node_remedy);
                return;
        }
        for (const char *const *path = needs->control_nodes; *path; path++)
                if (access(*path, F_OK) < 0) {
                        report_failure(exam, SENTENCE("%s does not exist", *path), "%s",
                                       needs->missing_node_remedy);
                        return;
                }

        check_access(exam, kind, NULL);
        if (keeper)
                check_access(exam, kind, keeper);
        else
                report_unchecked(exam, "no keeper is seen, so its user is not known");
}

void check_permissions(struct examination *exam) {
        bool has_cards = false;

        for (size_t kind = 0; kind < HAL_N_KINDS; kind++) {
                const struct hal_needs *needs = exam_needs(exam, kind);

                if (needs)
                        check_nodes(exam, kind, needs);
                has_cards |= needs != NULL;
        }
        if (!has_cards)
                report_ok(exam,
                          "no accelerator has a device node here, and host memory needs none");
}
