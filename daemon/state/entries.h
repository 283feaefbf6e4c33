/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The saved state's entries. This is a stored format: every later release must read what any
 * earlier one wrote.
 *
 * An entry is a saved_name. If that does not say that the thing is gone, the thing's record
 * follows, and replaces any earlier one. A buffer takes its holds with it when it goes, and a
 * session its receipts.
 */

#include "daemon/model/set.h"
#include "daemon/model/token.h"

/* Room for the longest entry, which is a full receipt. */
#define ENTRY_SIZE_MAX (32 * KIB)

struct saved_name {
        uint16_t type; /* SAVED_* */
        bool gone;
        uint64_t id;      /* for a token its key, and for a receipt its tag */
        uint64_t session; /* only for attachments, holds, openings and receipts */
};
DECLARE_RECORD(saved_name);

enum {
        SAVED_HEAP = 1,
        SAVED_SESSION = 2,
        SAVED_PROGRESS = 3, /* a msg_number */
        SAVED_SEGMENT = 4,
        SAVED_ATTACHMENT = 5, /* a msg_number: its grants */
        SAVED_BUFFER = 6,
        SAVED_HOLD = 7,
        SAVED_TOKEN = 8,
        SAVED_RECEIPT = 9,
        SAVED_VERSION = 10,
        SAVED_OPENING = 11, /* a saved_hold */
        SAVED_MEMBER = 12,  /* named by its buffer; a msg_number: its version */
        SAVED_RUN = 13,     /* named by its first buffer */
};

struct saved_heap {
        const char *name, *device;
        uint32_t origin;
        bool removed;
        struct heap_settings settings;
};
DECLARE_RECORD(saved_heap);

struct saved_session {
        uint64_t secret, n_notices;
        uint32_t pid, uid;
        const char *name;
        bool ended;
        /* The rest is left out unless it is a child's. */
        bool is_child;
        uint64_t key, lock, connection;
};
DECLARE_RECORD(saved_session);

#define SAVED_GROUPS_MAX 2048

/* May follow a saved_session. Its supplementary groups follow in turn, as bare 32-bit fields. */
struct saved_identity {
        uint32_t gid;
        bool privileged;
};
DECLARE_RECORD(saved_identity);

struct saved_version {
        uint64_t heap, number, n_entries;
        const char *name, *fingerprint;
        uint32_t uid;
        bool writable, newest;
        /* Where these are missing, a build made it. */
        bool is_sealing, was_published;
        const char *follows;
};
DECLARE_RECORD(saved_version);

struct saved_segment {
        uint64_t heap, size, alignment, flags;
        uint32_t uid;
        bool retired;
        struct guard guard; /* with PROTO_GUARD */
        bool has_fabric_handle;
        struct hal_handle fabric_handle;
};
DECLARE_RECORD(saved_segment);

struct saved_buffer {
        uint64_t segment, offset, size;
        uint32_t allocator_pid;
        const char *label;
};
DECLARE_RECORD(saved_buffer);

/* Stands for a SAVED_BUFFER and a SAVED_HOLD with one writable reference, for each of the
 * saved_run_items that follow it. Those are bare fields, not records. */
struct saved_run {
        uint64_t segment, session;
        uint32_t allocator_pid;
        const char *label;
};
DECLARE_RECORD(saved_run);

struct saved_run_item {
        uint64_t step; /* from the id before, and for the first from the entry's */
        uint64_t offset, size;
};
DECLARE_RECORD(saved_run_item);

struct saved_hold {
        uint32_t n_read_only, n_writable;
};
DECLARE_RECORD(saved_hold);

struct saved_token {
        uint8_t secret[TOKEN_SECRET_SIZE];
        uint64_t buffer, expiry;
        uint32_t uid, flags;
        bool spent;
};
DECLARE_RECORD(saved_token);

/* Its items follow, as receipt_item records. */
struct saved_receipt {
        uint64_t sequence, granted, value;
        bool cancelled;
        struct msg_reference opened;
};
DECLARE_RECORD(saved_receipt);
DECLARE_RECORD(receipt_item);

/* Where an entry stands in a freshly written state: behind everything that it refers to. */
enum stage {
        STAGE_HEAPS,
        STAGE_SESSIONS,
        STAGE_VERSIONS, /* each with its openings */
        STAGE_SEGMENTS, /* each with its attachments */
        STAGE_BUFFERS,  /* each with its holds and its membership */
        STAGE_TOKENS,
        STAGE_RECEIPTS,
        N_STAGES,
};

struct place {
        enum stage stage;
        uint64_t key; /* in that stage's tree */
};

struct place entry_write(struct wire *wire, enum thing thing, const void *object, bool gone);
