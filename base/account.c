/* SPDX-License-Identifier: MIT */

/* Looks up users and groups with the reentrant calls, since a reload does so on a thread. */

#include <grp.h>
#include <pwd.h>

#include "base/account.h"
#include "base/text.h"

#define ENTRY_MAX (16 * MIB) /* a group's entry lists all its members */

/* These return a positive errno, and leave @id alone if there is no such name. */
typedef int look_up_fn(const char *name, char *scratch, size_t size, uint32_t *id);

static int look_up_user(const char *name, char *scratch, size_t size, uint32_t *id) {
        struct passwd entry, *found = NULL;
        int r = getpwnam_r(name, &entry, scratch, size, &found);

        if (found)
                *id = found->pw_uid;
        return r;
}

static int look_up_group(const char *name, char *scratch, size_t size, uint32_t *id) {
        struct group entry, *found = NULL;
        int r = getgrnam_r(name, &entry, scratch, size, &found);

        if (found)
                *id = found->gr_gid;
        return r;
}

static int find(const char *what, look_up_fn *look_up, const char *text, uint32_t *ret,
                struct error *error) {
        uint32_t id = NO_ID;
        uint64_t number;
        int r = ERANGE;

        if (parse_u64(text, &number) >= 0 && number < NO_ID) {
                *ret = (uint32_t)number;
                return 0;
        }

        for (size_t size = 4 * KIB; r == EINTR || (r == ERANGE && size <= ENTRY_MAX);
             size *= r == ERANGE ? 4 : 1) {
                CLEANUP_FREE char *scratch = malloc(size);

                if (!scratch)
                        return fail_oom(error);
                r = look_up(text, scratch, size, &id);
        }
        if (r != 0 && r != ENOENT && r != ESRCH)
                return fail(error, -r, "cannot look up the %s \"%.64s\": %m", what, text);
        if (id == NO_ID)
                return fail(error, -EINVAL,
                            "there is no %s \"%.64s\": give an existing name or a number", what,
                            text);
        *ret = id;
        return 0;
}

int account_find_user(const char *text, uint32_t *ret, struct error *error) {
        return find("user", look_up_user, text, ret, error);
}

int account_find_group(const char *text, uint32_t *ret, struct error *error) {
        return find("group", look_up_group, text, ret, error);
}
