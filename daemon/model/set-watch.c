/* SPDX-License-Identifier: MIT */

/* The lives of watches on sets. */

#include <string.h>

#include "daemon/model/set-watch.h"

struct set_watch *set_watch_find(const struct session *session, uint64_t own_id) {
        return CONTAINER_OF(tree_find(&session->watches, own_id), struct set_watch, session_node);
}

int set_watch_check(const struct msg_watch *wanted, struct error *error) {
        int r = proto_check_label(wanted->heap, "heap's name", error)
                        ?: proto_check_set_text(wanted->name, "set's name", error);

        if (r >= 0 && *wanted->opened_with)
                r = proto_check_set_text(wanted->opened_with, "fingerprint", error);
        return r;
}

struct set_watch *set_watch_new(struct model *model, uint64_t id, struct session *session,
                                const struct msg_watch *wanted) {
        struct set_watch *watch = malloc(sizeof(*watch) + strlen(wanted->heap) +
                                         strlen(wanted->name) + strlen(wanted->opened_with) + 3);

        if (!watch)
                return NULL;
        *watch = (struct set_watch){ .node.key = id,
                                     .session_node.key = wanted->id,
                                     .session = session,
                                     .number = wanted->number,
                                     .heap = (char *)(watch + 1) };
        watch->name = stpcpy(watch->heap, wanted->heap) + 1;
        watch->opened_with = stpcpy(watch->name, wanted->name) + 1;
        stpcpy(watch->opened_with, wanted->opened_with);
        tree_insert(&session->watches, &watch->session_node);
        model_add(model, OBJECT_WATCH, &model->watches, &watch->node);
        charge_take(&watch->charge, session->user, LIMIT_WATCHES, 1);
        return watch;
}

void set_watch_free(struct model *model, struct set_watch *watch) {
        model_remove(model, OBJECT_WATCH, &model->watches, &watch->node);
        tree_remove(&watch->session->watches, &watch->session_node);
        charge_drop(&watch->charge);
        free(watch);
}
