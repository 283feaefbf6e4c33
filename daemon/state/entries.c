/* SPDX-License-Identifier: MIT */

/* What the entries of all kinds share: their names, and finding the kind that restores one. */

#include "daemon/state/entries.h"
#include "daemon/model/session.h"

#define LIST_SAVED_KIND(NAME, name) &saved_kind_##name,
const struct saved_kind *const saved_kinds[N_OBJECT_KINDS] = { OBJECT_KINDS(LIST_SAVED_KIND) };

bool entry_note_id(struct model *model, uint64_t id) {
        if (id == 0 || id >= MODEL_ID_LIMIT / 2)
                return false;
        model->next_id = max_u64(model->next_id, id + 1);
        return true;
}

static const struct saved_kind *find_kind(uint16_t type) {
        for (size_t i = 0; i < N_OBJECT_KINDS; i++)
                if (saved_kinds[i]->type == type)
                        return saved_kinds[i];
        return type == saved_kind_run.type ? &saved_kind_run : NULL;
}

static int restore(struct model *model, const struct saved_kind *kind,
                   const struct saved_name *name, struct wire *wire) {
        const struct tree *tree = saved_tree(model, kind->tree ? kind : saved_kinds[kind->parent]);
        struct entry entry = { .id = name->id,
                               .gone = name->gone,
                               .session =
                                       TREE_FIND(&model->sessions, name->session, struct session),
                               .node = tree_find(tree, name->id),
                               .wire = wire };
        /* A session's object may go without having been saved. */
        bool needs_node = !kind->tree || (name->gone && !kind->name);

        if (!entry_note_id(model, name->id) || (kind->name && !entry.session) ||
            (needs_node && !entry.node))
                return -EUCLEAN;
        return kind->restore(model, &entry);
}

int entry_restore(struct wire *wire, void *userdata, struct error *error) {
        const struct saved_kind *kind;
        struct saved_name name = {};
        int r;

        if (wire_record(wire, saved_name, &name) < 0 || !(kind = find_kind(name.type)))
                return fail(error, -EUCLEAN, "there is an entry of the unknown type %u", name.type);
        r = restore(userdata, kind, &name, wire);
        if (r == -ENOMEM)
                return fail_oom(error);
        if (r < 0)
                return fail(error, r, "a %s does not agree with what came before",
                            kind->description);
        return 0;
}
