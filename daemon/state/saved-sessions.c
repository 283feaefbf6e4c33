/* SPDX-License-Identifier: MIT */

/* The saved kinds of sessions, their counts of notices, and their receipts. */

#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/model/children.h"
#include "daemon/model/lifecycle.h"
#include "daemon/model/receipt.h"
#include "daemon/state/entries.h"

#define SAVED_GROUPS_MAX 2048

struct saved_session {
        uint64_t secret, n_notices;
        uint32_t pid, uid;
        const char *name;
        bool ended;
        /* The rest is left out unless it is a child's. */
        bool is_child;
        uint64_t key, lock, connection, overflow;
};

static void saved_session_fields(struct wire *restrict wire, struct saved_session *record) {
        wire_u64(wire, &record->secret);
        wire_u64(wire, &record->n_notices);
        wire_u32(wire, &record->pid);
        wire_u32(wire, &record->uid);
        wire_string(wire, &record->name);
        wire_bool(wire, &record->ended);
        if (wire->writing ? !record->is_child : !wire_has_more(wire))
                return;
        wire_bool(wire, &record->is_child);
        wire_u64(wire, &record->key);
        wire_u64(wire, &record->lock);
        wire_u64(wire, &record->connection);
        wire_u64(wire, &record->overflow);
}

/* May follow a saved_session. Its supplementary groups follow in turn, as bare 32-bit fields. */
/* clang-format off */
LOCAL_RECORD(saved_identity,
        (uint32_t, gid)
        (bool, privileged));
/* clang-format on */

static void write_identity(struct wire *wire, const struct identity *identity) {
        wire_put(wire, saved_identity, identity->gid, identity->privileged);
        for (size_t i = 0; i < identity->n_groups; i++)
                wire_u32(wire, &identity->groups[i]);
}

static void write_session(struct wire *wire, const struct tree_node *node) {
        const struct session *session = CONTAINER_OF(node, struct session, node);

        wire_put(wire, saved_session, .secret = session->secret, .n_notices = session->n_notices,
                 .pid = session->identity.pid, .uid = session->identity.uid, .name = session->name,
                 .ended = session->ended, .is_child = session->is_child,
                 .key = session->child.node.key, .lock = session->child.lock,
                 .connection = session->child.connection, .overflow = session->child.overflow);
        if (session->identity.n_groups <= SAVED_GROUPS_MAX)
                write_identity(wire, &session->identity);
}

static int restore_identity(struct identity *identity, struct wire *wire) {
        struct saved_identity record = { .gid = NO_ID };
        size_t n;

        if (wire_has_more(wire) && wire_record(wire, saved_identity, &record) < 0)
                return -EUCLEAN;
        n = (wire->size - wire->position) / sizeof(identity->groups[0]);
        free(TAKE(identity->groups));
        identity->n_groups = 0;
        if (n > 0 && !(identity->groups = calloc(n, sizeof(identity->groups[0]))))
                return -ENOMEM;
        while (identity->n_groups < n)
                wire_u32(wire, &identity->groups[identity->n_groups++]);
        identity->gid = record.gid;
        identity->privileged = record.privileged;
        return 0;
}

static int restore_session(struct model *model, const struct entry *entry) {
        struct session *session = CONTAINER_OF(entry->node, struct session, node);
        struct saved_session record = {};
        struct error ignored;

        if (entry->gone) {
                if (session->holds.root || session->ends.root || session->attachments.root ||
                    session->openings.root || session->watches.root)
                        return -EUCLEAN;
                for (struct receipt *receipt; (receipt = receipt_first(model, session));)
                        receipt_free(model, receipt);
                session_free(model, session);
                return 0;
        }

        if (wire_record(entry->wire, saved_session, &record) < 0 ||
            proto_check_label(record.name, "name", &ignored) < 0)
                return -EUCLEAN;
        session = session ?: session_new(model, entry->id, record.uid);
        if (!session)
                return -ENOMEM;
        session->secret = record.secret;
        session->n_notices = record.n_notices;
        session->identity.pid = record.pid;
        text_copy(session->name, sizeof(session->name), record.name);
        session->child.connection = record.connection;
        session->child.overflow = record.overflow;
        /* One that has ended needs no link, and its successor may have its key. */
        if (record.is_child && !record.ended && !session->is_child &&
            (session->ended || record.lock >= PROTO_LOCK_LIMIT ||
             child_link(model, session, record.key, record.lock) < 0))
                return -EUCLEAN;
        if (record.ended)
                session_end(model, session);
        return restore_identity(&session->identity, entry->wire);
}

const struct saved_kind saved_kind_session = {
        .type = 2,
        .description = "session",
        .tree = offsetof(struct model, sessions),
        .write = write_session,
        .restore = restore_session,
};

static void write_progress(struct wire *wire, const struct tree_node *node) {
        const struct session *session = CONTAINER_OF(node, struct session, node);

        wire_put(wire, msg_number, session->n_notices);
}

static int restore_progress(struct model *model, const struct entry *entry) {
        struct session *session = CONTAINER_OF(entry->node, struct session, node);
        struct msg_number record = {};

        if (wire_record(entry->wire, msg_number, &record) < 0)
                return -EUCLEAN;
        session->n_notices = record.value;
        return 0;
}

/* The part of a session that every notice changes. The session's own entry has it too. */
const struct saved_kind saved_kind_progress = {
        .type = 3,
        .description = "session",
        .parent = OBJECT_SESSION,
        .write = write_progress,
        .restore = restore_progress,
};

/* Its items follow, as receipt_item records. */
struct saved_receipt {
        uint64_t sequence, granted, value;
        bool cancelled;
        struct msg_reference opened;
};

WIRE_INLINE void saved_receipt_fields(struct wire *restrict wire, struct saved_receipt *record) {
        wire_u64(wire, &record->sequence);
        wire_u64(wire, &record->granted);
        wire_u64(wire, &record->value);
        wire_bool(wire, &record->cancelled);
        wire_record(wire, msg_reference, &record->opened);
}

WIRE_INLINE void receipt_item_fields(struct wire *restrict wire, struct receipt_item *record) {
        wire_u64(wire, &record->buffer);
        wire_u64(wire, &record->token);
        wire_bool(wire, &record->writable);
}

_Static_assert(ENTRY_SIZE_MAX >= 128 + PROTO_BATCH_MAX * (4 + 8 + 8 + 1), "a full receipt fits");

static bool receipt_is_saved(const struct tree_node *node) {
        return CONTAINER_OF(node, struct receipt, node)->complete;
}

static void name_receipt(const struct tree_node *node, struct saved_name *name) {
        const struct receipt *receipt = CONTAINER_OF(node, struct receipt, node);

        name->id = receipt_tag(receipt);
        name->session = receipt->session->node.key;
}

static void write_receipt(struct wire *wire, const struct tree_node *node) {
        const struct receipt *receipt = CONTAINER_OF(node, struct receipt, node);

        wire_put(wire, saved_receipt, .sequence = receipt->sequence, .granted = receipt->granted,
                 .value = receipt->value, .cancelled = receipt->cancelled,
                 .opened = receipt->opened);
        for (size_t i = 0; i < receipt->n_items; i++) {
                struct receipt_item item = receipt->items[i];

                wire_record(wire, receipt_item, &item);
        }
}

static int restore_receipt(struct model *model, const struct entry *entry) {
        struct saved_receipt record = {};
        struct receipt *receipt;
        int n;

        if (entry->id > PROTO_TAG_MAX)
                return -EUCLEAN;
        receipt = receipt_find(model, entry->session, (uint16_t)entry->id);
        if (receipt)
                receipt_free(model, receipt);
        if (entry->gone)
                return 0;

        wire_record(entry->wire, saved_receipt, &record);
        n = wire_count_records(entry->wire);
        if (n < 0 || n > PROTO_BATCH_MAX)
                return -EUCLEAN;
        receipt =
                receipt_new(model, entry->session, (uint16_t)entry->id, record.sequence, (size_t)n);
        if (!receipt)
                return -ENOMEM;
        receipt->complete = true;
        receipt->cancelled = record.cancelled;
        receipt->granted = record.granted;
        receipt->value = record.value;
        receipt->opened = record.opened;
        memset(receipt->items, 0, receipt->capacity * sizeof(receipt->items[0]));
        while (receipt->n_items < receipt->capacity)
                wire_record(entry->wire, receipt_item, &receipt->items[receipt->n_items++]);
        return entry->wire->error ? -EUCLEAN : 0;
}

const struct saved_kind saved_kind_receipt = {
        .type = 9,
        .description = "receipt",
        .tree = offsetof(struct model, receipts),
        .is_saved = receipt_is_saved,
        .name = name_receipt,
        .write = write_receipt,
        .restore = restore_receipt,
};
