/* SPDX-License-Identifier: MIT */

/* The saved kinds of sets: their versions, the sessions' openings of those, their buffers, and
 * watches. */

#include <string.h>

#include "daemon/model/set-watch.h"
#include "daemon/model/set.h"
#include "daemon/state/entries.h"

struct saved_version {
        uint64_t heap, number, n_entries;
        const char *name, *fingerprint;
        uint32_t uid;
        bool writable, newest;
        /* Where these are missing, a build made it. */
        bool is_sealing, was_published;
        const char *follows;
};

static void saved_version_fields(struct wire *restrict wire, struct saved_version *record) {
        wire_u64(wire, &record->heap);
        wire_u64(wire, &record->number);
        wire_u64(wire, &record->n_entries);
        wire_string(wire, &record->name);
        wire_string(wire, &record->fingerprint);
        wire_u32(wire, &record->uid);
        wire_bool(wire, &record->writable);
        wire_bool(wire, &record->newest);
        if (!wire->writing && !wire_has_more(wire))
                return;
        wire_bool(wire, &record->is_sealing);
        wire_bool(wire, &record->was_published);
        wire_string(wire, &record->follows);
}

/* Follows the record of a draft that is in a group. */
/* clang-format off */
LOCAL_RECORD(saved_membership,
        (const char *, group)
        (uint64_t, group_size, sequence, failed_at)
        (uint32_t, phase, cause)); /* the errno is positive here */
/* clang-format on */

static int restore_membership(struct version *version, struct wire *wire) {
        struct membership *member = &version->membership;
        struct saved_membership record = {};
        struct error ignored;

        group_leave(member);
        if (!wire_has_more(wire))
                return 0;
        if (wire_record(wire, saved_membership, &record) < 0 || version->number != 0 ||
            record.phase >= N_MEMBER_PHASES ||
            (record.phase >= MEMBER_CANCELLED && (record.cause == 0 || record.cause > 4095)) ||
            record.group_size == 0 ||
            proto_check_set_terms(&(struct msg_set_terms){ record.group, record.group_size, 0 },
                                  PROTO_REPLACE, &ignored) < 0)
                return -EUCLEAN;
        member->phase = record.phase;
        member->sequence = record.sequence;
        member->cause = -(int)(record.cause & 4095);
        member->failed_at = record.failed_at;
        return group_join(member, version->user, record.group, record.group_size);
}

static void write_version(struct wire *wire, const struct tree_node *node) {
        const struct version *version = CONTAINER_OF(node, struct version, node);
        const struct membership *member = &version->membership;

        wire_put(wire, saved_version, .heap = version->set->heap->node.key,
                 .number = version->number, .n_entries = version->n_entries,
                 .name = version->set->name, .fingerprint = version->fingerprint,
                 .uid = (uint32_t)version->user->node.key, .writable = version->writable,
                 .newest = version == version->set->newest, .is_sealing = version->is_sealing,
                 .was_published = version->follows, .follows = version->follows);
        if (member->group)
                wire_put(wire, saved_membership, member->group->name, member->group->size,
                         member->sequence, member->failed_at, member->phase,
                         (uint32_t)-member->cause);
}

static int restore_version(struct model *model, const struct entry *entry) {
        struct version *version = CONTAINER_OF(entry->node, struct version, node), **place;
        struct saved_version record = { .follows = "" };
        struct error ignored;
        struct heap *heap;
        struct user *user;

        if (entry->gone) {
                version_free(model, version);
                return 0;
        }

        wire_record(entry->wire, saved_version, &record);
        heap = TREE_FIND(&model->heaps, record.heap, struct heap);
        if (entry->wire->error || !heap || heap->removed || record.number >= MODEL_ID_LIMIT / 2 ||
            proto_check_set_text(record.name, "name", &ignored) < 0 ||
            strlen(record.fingerprint) > PROTO_SET_TEXT_MAX ||
            strlen(record.follows) > PROTO_SET_TEXT_MAX)
                return -EUCLEAN;
        user = user_get(model, record.uid);
        if (user && !version)
                version = version_new(model, entry->id, heap, record.name, record.fingerprint,
                                      record.was_published ? record.follows : NULL, user);
        if (!user || !version)
                return -ENOMEM;

        version->number = record.number;
        version->n_entries = record.n_entries;
        version->writable = record.writable;
        version->is_sealing = record.is_sealing;
        model->next_id = max_u64(model->next_id, record.number + 1);
        if (version->set->draft == version)
                version->set->draft = NULL;
        if (version->set->newest == version)
                version->set->newest = NULL;
        place = record.number == 0 ? &version->set->draft
                : record.newest    ? &version->set->newest
                                   : NULL;
        if (place && *place)
                return -EUCLEAN;
        if (place)
                *place = version;
        return restore_membership(version, entry->wire);
}

const struct saved_kind saved_kind_version = {
        .type = 10,
        .description = "set",
        .tree = offsetof(struct model, versions),
        .write = write_version,
        .restore = restore_version,
};

static const struct tree_node *next_opening(const struct tree_node *parent,
                                            const struct tree_node *node) {
        const struct list *head = &CONTAINER_OF(parent, struct version, node)->openings;
        const struct list *link = list_after(
                head, node ? &CONTAINER_OF(node, struct opening, node)->version_link : head);

        return link ? &CONTAINER_OF(link, struct opening, version_link)->node : NULL;
}

static void name_opening(const struct tree_node *node, struct saved_name *name) {
        name->session = CONTAINER_OF(node, struct opening, node)->session->node.key;
}

static void write_opening(struct wire *wire, const struct tree_node *node) {
        const struct opening *opening = CONTAINER_OF(node, struct opening, node);

        wire_put(wire, saved_hold, opening->n_references[false], opening->n_references[true]);
        if (opening->n_unmapped > 0)
                wire_put(wire, msg_number, opening->n_unmapped);
}

static int restore_opening(struct model *model, const struct entry *entry) {
        struct version *version = CONTAINER_OF(entry->node, struct version, node);
        struct msg_number n_unmapped = {};
        struct saved_hold record = {};
        struct opening *opening;
        int r;

        if (!entry->gone &&
            (wire_record(entry->wire, saved_hold, &record) < 0 ||
             (wire_has_more(entry->wire) && wire_record(entry->wire, msg_number, &n_unmapped) < 0)))
                return -EUCLEAN;
        r = opening_set(model, entry->session, version, record.n_read_only, record.n_writable);
        opening = TREE_FIND(&entry->session->openings, version->node.key, struct opening);
        if (opening)
                opening->n_unmapped = n_unmapped.value;
        return r;
}

const struct saved_kind saved_kind_opening = {
        .type = 11,
        .description = "set's reader",
        .parent = OBJECT_VERSION,
        .next = next_opening,
        .name = name_opening,
        .write = write_opening,
        .restore = restore_opening,
};

static const struct tree_node *next_member(const struct tree_node *parent,
                                           const struct tree_node *node) {
        const struct member *member = &CONTAINER_OF(parent, struct buffer, node)->segment->member;

        return !node && member->version ? &member->node : NULL;
}

static void write_member(struct wire *wire, const struct tree_node *node) {
        const struct member *member = CONTAINER_OF(node, struct member, node);

        wire_put(wire, msg_number, member->version->node.key);
}

static int restore_member(struct model *model, const struct entry *entry) {
        struct buffer *buffer = CONTAINER_OF(entry->node, struct buffer, node);
        struct version *version;
        struct msg_number id = {};

        if (buffer->segment->flags.packed || buffer->segment->flags.draft ||
            !buffer->segment->member.version == entry->gone)
                return -EUCLEAN;
        if (entry->gone) {
                version_remove_member(model, buffer->segment->member.version, buffer);
                return 0;
        }

        wire_record(entry->wire, msg_number, &id);
        version = TREE_FIND(&model->versions, id.value, struct version);
        if (!version || version->number == 0 || (buffer->segment->flags.table && version->table))
                return -EUCLEAN;
        version_add_member(model, version, buffer);
        return 0;
}

const struct saved_kind saved_kind_member = {
        .type = 12,
        .description = "set's buffer",
        .parent = OBJECT_BUFFER,
        .next = next_member,
        .write = write_member,
        .restore = restore_member,
};

/* clang-format off */
LOCAL_RECORD(saved_watch,
        (uint64_t, session, id, number)
        (const char *, heap, name, opened_with));
/* clang-format on */

static void write_watch(struct wire *wire, const struct tree_node *node) {
        const struct set_watch *watch = CONTAINER_OF(node, struct set_watch, node);

        wire_put(wire, saved_watch, watch->session->node.key, watch->session_node.key,
                 watch->number, watch->heap, watch->name, watch->opened_with);
}

static int restore_watch(struct model *model, const struct entry *entry) {
        struct saved_watch record = {};
        struct msg_watch wanted;
        struct session *session;
        struct error ignored;

        if (entry->node)
                set_watch_free(model, CONTAINER_OF(entry->node, struct set_watch, node));
        if (entry->gone)
                return 0;

        wire_record(entry->wire, saved_watch, &record);
        wanted = (struct msg_watch){ .id = record.id,
                                     .heap = record.heap,
                                     .name = record.name,
                                     .opened_with = record.opened_with,
                                     .number = record.number };
        session = TREE_FIND(&model->sessions, record.session, struct session);
        if (entry->wire->error || !session || set_watch_find(session, record.id) ||
            set_watch_check(&wanted, &ignored) < 0)
                return -EUCLEAN;
        return set_watch_new(model, entry->id, session, &wanted) ? 0 : -ENOMEM;
}

const struct saved_kind saved_kind_watch = {
        .type = 20,
        .description = "watch on a set",
        .tree = offsetof(struct model, watches),
        .write = write_watch,
        .restore = restore_watch,
};
