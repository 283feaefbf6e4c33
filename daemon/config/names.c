/* SPDX-License-Identifier: MIT */

/* Collects the names of users and groups, and writes an id with its name. */

#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "daemon/config/names.h"

struct name {
        struct tree_node node;
        char text[];
};

void names_add(struct tree *names, uint32_t id, const char *name) {
        size_t length = strlen(name);
        struct name *entry;

        if (length > ACCOUNT_NAME_MAX || strspn(name, "0123456789") == length ||
            !text_is_printable(name) || tree_find(names, id))
                return;
        entry = malloc(sizeof(*entry) + length + 1);
        if (!entry)
                return;
        entry->node.key = id;
        memcpy(entry->text, name, length + 1);
        tree_insert(names, &entry->node);
}

/* Only one thread at a time loads the configuration. */
void names_add_local(struct names *names) {
        FILE *users = fopen("/etc/passwd", "re"), *groups = fopen("/etc/group", "re");

        if (users) {
                for (const struct passwd *user; (user = fgetpwent(users));)
                        names_add(&names->users, user->pw_uid, user->pw_name);
                fclose(users);
        }
        if (groups) {
                for (const struct group *group; (group = fgetgrent(groups));)
                        names_add(&names->groups, group->gr_gid, group->gr_name);
                fclose(groups);
        }
}

void names_deinit(struct names *names) {
        tree_free(&names->users);
        tree_free(&names->groups);
}

struct id_text names_format(const struct tree *names, uint64_t id) {
        const struct name *name = TREE_FIND(names, id, struct name);
        struct id_text result;

        if (name)
                snprintf(result.text, sizeof(result.text), "%" PRIu32 " (%.*s)", (uint32_t)id,
                         ACCOUNT_NAME_MAX, name->text);
        else
                snprintf(result.text, sizeof(result.text), "%" PRIu32, (uint32_t)id);
        return result;
}
