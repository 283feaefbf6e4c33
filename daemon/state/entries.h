/* SPDX-License-Identifier: MIT */

/*
 * The saved state's entries, and the description that each kind of object has in a saved-*.c. This
 * is a stored format: every later release must read what any earlier one wrote.
 *
 * An entry is a saved_name. If that does not say that the object is gone, the object's record
 * follows, and replaces any earlier one. A buffer takes its holds with it when it goes, and a
 * session its receipts.
 */

#pragma once

#include "daemon/model/model.h"
#include "proto/messages.h"

/* Room for the longest entry, which is a full receipt. */
#define ENTRY_SIZE_MAX (32 * KIB)

struct saved_name {
        uint16_t type;
        bool gone;
        uint64_t id;
        uint64_t session; /* 0, and left out, unless the object belongs to one */
};

WIRE_INLINE void saved_name_fields(struct wire *restrict wire, struct saved_name *record) {
        wire_u16(wire, &record->type);
        wire_bool(wire, &record->gone);
        wire_u64(wire, &record->id);
        if (wire->writing ? record->session != 0 : wire_has_more(wire))
                wire_u64(wire, &record->session);
}

/* An entry that is being restored. */
struct entry {
        uint64_t id;
        bool gone;
        struct session *session; /* if the kind has a name() */
        struct tree_node *node;  /* the parent; without one the object, or NULL if it is new */
        struct wire *wire;       /* at the record */
};

/* An object stands for itself by its tree_node, whose key is its id. */
struct saved_kind {
        uint16_t type;           /* its number in the format */
        const char *description; /* for messages */

        /* Compaction walks the model's tree at this offset. A kind without one shares the id of
         * its @parent, and is written behind that: next() gives the first for NULL. */
        size_t tree;
        enum object_kind parent;
        const struct tree_node *(*next)(const struct tree_node *parent,
                                        const struct tree_node *node);

        /* Only if some objects are not saved. */
        bool (*is_saved)(const struct tree_node *node);
        /* Only for objects that belong to a session: fills that in. */
        void (*name)(const struct tree_node *node, struct saved_name *name);
        void (*write)(struct wire *wire, const struct tree_node *node);
        /* Adds, changes or frees the object, and trusts nothing in the record. Returns -EUCLEAN or
         * -ENOMEM. */
        int (*restore)(struct model *model, const struct entry *entry);
};

#define DECLARE_SAVED_KIND(NAME, name) extern const struct saved_kind saved_kind_##name;
OBJECT_KINDS(DECLARE_SAVED_KIND)
extern const struct saved_kind saved_kind_run;
extern const struct saved_kind *const saved_kinds[N_OBJECT_KINDS];

static inline const struct tree *saved_tree(const struct model *model,
                                            const struct saved_kind *kind) {
        return (const struct tree *)((const char *)model + kind->tree);
}

/* Returns false if the object is not one that is saved. */
static inline bool entry_name(enum object_kind kind, const struct tree_node *node,
                              struct saved_name *ret) {
        const struct saved_kind *saved = saved_kinds[kind];

        if (saved->is_saved && !saved->is_saved(node))
                return false;
        *ret = (struct saved_name){ .type = saved->type, .id = node->key };
        if (saved->name)
                saved->name(node, ret);
        return true;
}

/* For state_file_replay(), with the model as @userdata. */
int entry_restore(struct wire *wire, void *userdata, struct error *error);
/* Sees to it that @id is not given out again. Returns false if it cannot be an id. */
bool entry_note_id(struct model *model, uint64_t id);
/* The pools are not saved. Taking each buffer's range again, in order, also finds any overlap. */
int entries_rebuild_pools(struct model *model, struct error *error);

/* The record of a hold, and of an opening. */
/* clang-format off */
LOCAL_RECORD(saved_hold,
        (uint32_t, n_read_only, n_writable));
/* clang-format on */

#define RUN_MAX 256

/* Buffers in the order of their ids, alike in all but their ranges, and each held by nothing but
 * one writable reference of the same session. They share an entry, with a few bytes each. */
struct run {
        size_t n;
        const struct buffer *buffers[RUN_MAX];
};

/* Returns false if @buffer cannot continue @run, or start it if that is empty. */
bool run_add(struct run *run, const struct buffer *buffer);
void run_write(struct wire *wire, const struct run *run);
