/* SPDX-License-Identifier: MIT */

/* Who is in a group, and who is cancelled when a member fails. */

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "daemon/model/group.h"

static struct group *find(const struct user *user, const char *name) {
        struct group **found = tfind(&name, &user->groups, model_compare_names);

        return found ? *found : NULL;
}

int group_check_room(const struct user *user, const char *name, uint64_t size,
                     struct error *error) {
        const struct group *group = find(user, name);

        if (group && group->size != size)
                return fail(error, -EINVAL,
                            "the other drafts of group \"%s\" have a group_size of %" PRIu64
                            ", not %" PRIu64,
                            name, group->size, size);
        if (group && group->n_members >= size)
                return fail(error, -E2BIG,
                            "group \"%s\" has all of its %" PRIu64
                            " drafts already: raise group_size, or use another group",
                            name, size);
        return 0;
}

int group_join(struct membership *member, struct user *user, const char *name, uint64_t size) {
        struct group *group = find(user, name);

        if (!group) {
                group = malloc(sizeof(*group) + strlen(name) + 1);
                if (!group)
                        return -ENOMEM;
                *group = (struct group){ .name = memcpy(group + 1, name, strlen(name) + 1),
                                         .user = user,
                                         .size = size };
                list_init(&group->members);
                if (!tsearch(group, &user->groups, model_compare_names)) {
                        free(group);
                        return -ENOMEM;
                }
        }
        member->group = group;
        group->n_members++;
        list_add(&group->members, &member->link);
        return 0;
}

void group_leave(struct membership *member) {
        struct group *group = TAKE(member->group);

        if (!group)
                return;
        list_remove(&member->link);
        if (--group->n_members == 0) {
                tdelete(group, &group->user->groups, model_compare_names);
                free(group);
        }
}

static int fail_commit(const struct membership *member, struct error *error) {
        const char *what = member->cause == CAUSE_LEFT   ? "closed its draft or ended"
                           : member->cause == -ETIMEDOUT ? "ran out of time"
                                                         : "could not be committed";
        bool is_own = member->phase == MEMBER_FAILED;

        return fail(error, is_own ? member->cause : -ECANCELED,
                    "nothing of group \"%s\" was published, because %s member %s: commit the draft "
                    "again, or close it",
                    member->group->name, is_own ? "this" : "another", what);
}

int group_enter_commit(struct model *model, struct membership *member, uint64_t sequence,
                       struct error *error) {
        if (member->phase == MEMBER_CANCELLED)
                member->phase = MEMBER_TOLD;
        else if (member->phase == MEMBER_BUILDING || member->sequence != sequence)
                member->phase = MEMBER_COMMITTING;
        member->sequence = sequence;
        model_mark(model, OBJECT_VERSION, member->draft);
        return member->phase == MEMBER_COMMITTING ? 0 : fail_commit(member, error);
}

static void end_attempt(struct model *model, struct membership *member, enum member_phase phase,
                        int cause, uint64_t when) {
        member->phase = phase;
        member->cause = cause;
        member->failed_at = when;
        model_mark(model, OBJECT_VERSION, member->draft);
        model->hooks->set_changed(model, member->set);
}

void group_abort(struct model *model, struct membership *member, int cause) {
        /* Closing a draft after a failure spares those that were opened since. Otherwise ranks that
         * start over could go on cancelling each other. */
        uint64_t when = member->phase >= MEMBER_CANCELLED ? member->failed_at : model_new_id(model);

        /* A member that keeps its draft may commit again, so those who still build can go on. */
        LIST_FOREACH (struct membership, other, &member->group->members, link)
                if (other != member && other->draft->key < when &&
                    (other->phase == MEMBER_COMMITTING ||
                     (other->phase == MEMBER_BUILDING && cause == CAUSE_LEFT)))
                        end_attempt(model, other, MEMBER_CANCELLED, cause, when);
        end_attempt(model, member, MEMBER_FAILED, cause, when);
}
