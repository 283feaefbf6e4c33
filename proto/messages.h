/* SPDX-License-Identifier: MIT */

/*
 * What clients and the front end say to each other; see shmd-protocol(7).
 *
 * A payload is a row of records. A request starts with a msg_request, and its reply, which has the
 * same type and tag, with a msg_result; a failure carries nothing more. Below, "*" marks a record
 * that repeats to the end of the payload.
 */

#pragma once

#include "hal/hal.h"
#include "proto/packet.h"
#include "proto/record.h"

#define PROTO_MAGIC 0x646d6873 /* "shmd" */
#define PROTO_VERSION 1

#define PROTO_BATCH_MAX 1024
#define PROTO_TAG_MAX 1024 /* requests use tags from 1 to this */
#define PROTO_HEAP_NAME_MAX 63
#define PROTO_LABEL_MAX 255 /* a buffer's label, and a connection's or a group's name */
#define PROTO_ALIGNMENT_MAX (2 * MIB)
#define PROTO_GUARD_SIZE_MAX GIB
#define PROTO_SET_TEXT_MAX 1023 /* a set's name, a key and a fingerprint */
#define PROTO_FILES_FINGERPRINT_MAX 127
#define PROTO_SET_BUFFERS_MAX 4096
#define PROTO_GROUP_SIZE_MAX 256
#define PROTO_TABLE_MAX (256 * MIB)
#define PROTO_SEGMENT_SIZE_MAX (64 * MIB * GIB)
#define PROTO_ID_BITS 53                 /* so that JSON readers get ids right */
#define PROTO_NOTICE_MAX (64 * KIB)      /* a whole packet on the lifeline */
#define PROTO_LOCK_LIMIT (4 * GIB * GIB) /* above every locked byte of a lock file */
#define PROTO_WANTS_LOCK_FILE 1

enum {
        /* msg_versions (bare), msg_hello, perhaps a msg_number of PROTO_WANTS_* -> msg_versions
         * (bare), msg_result, msg_welcome */
        PACKET_HELLO = PACKET_TYPE(0, 0),
        /* Empty both ways, with tag 0. */
        PACKET_PING = PACKET_TYPE(0, 1),
        PACKET_SYNC = PACKET_TYPE(0, 2),
        PACKET_RELOAD = PACKET_TYPE(0, 3),
        PACKET_CHILD = PACKET_TYPE(0, 4),     /* msg_child -> msg_number */
        PACKET_LOCK_FILE = PACKET_TYPE(0, 5), /* -> its descriptor */

        PACKET_HEAP_CREATE = PACKET_TYPE(1, 0), /* msg_heap_create */
        PACKET_HEAP_REMOVE = PACKET_TYPE(1, 1), /* msg_text */
        PACKET_HEAP_INFO = PACKET_TYPE(1, 2),   /* msg_text -> msg_heap */
        PACKET_DRAIN = PACKET_TYPE(1, 3),       /* msg_text, a device -> msg_text, its name */
        PACKET_ENABLE = PACKET_TYPE(1, 4),      /* likewise */

        PACKET_ALLOC = PACKET_TYPE(2, 0), /* msg_alloc, msg_number* -> msg_grant, msg_buffer* */
        PACKET_MAP = PACKET_TYPE(2, 1),   /* msg_reference -> msg_grant */
        PACKET_CHECK = PACKET_TYPE(2, 2), /* msg_number -> msg_damage */

        PACKET_EXPORT = PACKET_TYPE(3, 0), /* msg_export, msg_reference* -> msg_text* */
        PACKET_IMPORT = PACKET_TYPE(3, 1), /* msg_import, msg_text* -> msg_grant, msg_buffer* */
        PACKET_REVOKE = PACKET_TYPE(3, 2), /* msg_text */
        PACKET_DROP = PACKET_TYPE(3, 3),   /* msg_number -> msg_number */
        PACKET_DROP_UNCLAIMED = PACKET_TYPE(3, 4), /* msg_list -> msg_dropped */

        /* Family 4 is in listings.h, 7 in channels.h, and 8 in tenants.h. */

        /* Notices go on the lifeline and get no reply. Each starts with a msg_number: 1, 2, 3... */
        PACKET_RELEASE = PACKET_TYPE(5, 0),       /* msg_release* */
        PACKET_CANCEL = PACKET_TYPE(5, 1),        /* msg_cancel */
        PACKET_SET_CLOSE = PACKET_TYPE(5, 2),     /* msg_reference, perhaps its flags */
        PACKET_FORK = PACKET_TYPE(5, 3),          /* msg_fork, msg_inherited* */
        PACKET_CHILD_PID = PACKET_TYPE(5, 4),     /* numbered 0; a msg_number: the child's key */
        PACKET_CHILD_RELEASE = PACKET_TYPE(5, 5), /* that key, msg_inherited* */
        PACKET_SET_UNWATCH = PACKET_TYPE(5, 6),   /* msg_number: a msg_watch's id */
        PACKET_CHANNEL_CLOSE = PACKET_TYPE(5, 7), /* msg_number: an end */

        /* msg_set_open, for a resume msg_resume -> msg_grant, msg_version, and unless it is a draft
         * msg_buffer*: the table, and then the buffers that it refers to by position */
        PACKET_SET_OPEN = PACKET_TYPE(6, 0),
        PACKET_SET_ALLOC = PACKET_TYPE(6, 1),  /* msg_set_alloc -> msg_grant, msg_buffer */
        PACKET_SET_COMMIT = PACKET_TYPE(6, 2), /* msg_commit, ascending msg_number* -> msg_number */
        PACKET_SET_UNLINK = PACKET_TYPE(6, 3), /* msg_set_name */
        /* An open with a msg_set_terms second. Older daemons would ignore that in a plain one. */
        PACKET_SET_OPEN_WITH = PACKET_TYPE(6, 4),
        PACKET_SET_WATCH = PACKET_TYPE(6, 5), /* msg_watch -> its descriptor, if that is wanted */
        PACKET_SET_PARK = PACKET_TYPE(6, 6),  /* msg_set_name -> msg_number, the version */
        /* -> msg_load. With an id of 0 comes a pipe, which hangs up when it is time to ask again.
         */
        PACKET_LOAD_NEXT = PACKET_TYPE(6, 8),
        PACKET_LOAD_RESULT = PACKET_TYPE(6, 9), /* msg_load_result */
};

/* The lower half has the values of the SHMC_* flags in shmclient.h. */
#define PROTO_ZERO (UINT64_C(1) << 0)
#define PROTO_POPULATE (UINT64_C(1) << 1)
#define PROTO_DEDICATED (UINT64_C(1) << 2)
#define PROTO_GUARD (UINT64_C(1) << 3)
#define PROTO_GUARD_FRONT (UINT64_C(1) << 4)
#define PROTO_NO_MAP (UINT64_C(1) << 5)
#define PROTO_READ_ONLY (UINT64_C(1) << 6)
#define PROTO_HOLD (UINT64_C(1) << 7)
#define PROTO_ONCE (UINT64_C(1) << 8)
#define PROTO_ANY_USER (UINT64_C(1) << 9)
#define PROTO_FABRIC (UINT64_C(1) << 10)
#define PROTO_TRUST_READERS (UINT64_C(1) << 11)
#define PROTO_BUILD (UINT64_C(1) << 12)
#define PROTO_REPLACE (UINT64_C(1) << 13)
#define PROTO_WRITABLE (UINT64_C(1) << 14)
#define PROTO_NO_INHERIT (UINT64_C(1) << 15)
#define PROTO_NO_SYNC (UINT64_C(1) << 16)
#define PROTO_SEND (UINT64_C(1) << 17)
#define PROTO_LATEST (UINT64_C(1) << 18)
#define PROTO_SHARED (UINT64_C(1) << 19)
#define PROTO_PUBLIC_FLAGS UINT64_C(0xffffffff)
#define PROTO_NO_SAMPLE (UINT64_C(1) << 32) /* alloc: do not add a sampled guard */
#define PROTO_SAMPLED (UINT64_C(1) << 33)   /* buffer: guarded only by sampling */
#define PROTO_PACKED (UINT64_C(1) << 34)    /* buffer: shares its segment, and may be dirty */
#define PROTO_REMOTE (UINT64_C(1) << 35)    /* buffer: on another server, and not counted */
#define PROTO_DRAFT (UINT64_C(1) << 36)     /* buffer: for a set, and not committed yet */
#define PROTO_TABLE (UINT64_C(1) << 37)     /* buffer: a set's entries, in host memory */
#define PROTO_SEALABLE (UINT64_C(1) << 38)  /* buffer: its commit makes it read-only for good */
#define PROTO_SLOTS (UINT64_C(1) << 39)     /* a buffer's row: a channel keeps it */
#define PROTO_PARK (UINT64_C(1) << 40)      /* a saved heap: Park=yes */
#define PROTO_AS_PARKED (UINT64_C(1) << 41) /* set open: map a parked one in host memory */

/* The library acts on these by itself, and never sends them. */
#define PROTO_LIBRARY_FLAGS (PROTO_NO_INHERIT | PROTO_NO_SYNC)

#define PROTO_HEAP_FLAGS (PROTO_GUARD | PROTO_FABRIC | PROTO_TRUST_READERS)
#define PROTO_ALLOC_FLAGS                                                                  \
        (PROTO_ZERO | PROTO_POPULATE | PROTO_DEDICATED | PROTO_GUARD | PROTO_GUARD_FRONT | \
         PROTO_NO_MAP)
#define PROTO_EXPORT_FLAGS \
        (PROTO_READ_ONLY | PROTO_HOLD | PROTO_ONCE | PROTO_ANY_USER | PROTO_FABRIC)
#define PROTO_SET_FLAGS \
        (PROTO_POPULATE | PROTO_NO_MAP | PROTO_BUILD | PROTO_REPLACE | PROTO_WRITABLE)
#define PROTO_IMPORT_FLAGS (PROTO_POPULATE | PROTO_NO_MAP | PROTO_READ_ONLY)

enum {
        PROTO_REFUSAL_QUOTA, /* a heap's or a user's limit */
        PROTO_REFUSAL_FULL,  /* the device, or the daemon, has no memory */
        PROTO_REFUSAL_ACCESS,
        PROTO_REFUSAL_OTHER,
        PROTO_N_REFUSALS
};

/* Since the front end started. */
struct heap_counters {
        uint64_t n_allocations, n_allocated_bytes; /* buffers handed out, and their sizes */
        uint64_t n_damaged; /* guarded buffers whose canary was found overwritten */
        uint64_t n_refusals[PROTO_N_REFUSALS];
};

/* The members of records that wire.h has no function for. */
void hal_handle_fields(struct wire *wire, struct hal_handle *handle);
void heap_counters_fields(struct wire *wire, struct heap_counters *record);
void refusals_fields(struct wire *wire, uint64_t (*counts)[PROTO_N_REFUSALS]);

/* clang-format off */
RECORD(msg_versions,
       (uint32_t, magic, oldest, newest));

RECORD(msg_hello,
       (uint64_t, session, secret) /* to resume; 0 for a new session */
       (const char *, name));

/* A new session's lifeline comes with it, and then its user's lock file if that was asked for. */
RECORD(msg_welcome,
       (uint64_t, session, secret));

RECORD(msg_request,
       (uint64_t, sequence)  /* grows with each request, and stays the same when one is repeated */
       (uint64_t, n_notices) /* handle this many of the session's notices first */
       (uint64_t, wait_usec));

RECORD(msg_result,
       (int32_t, code) /* 0 or a negative errno */
       (const char *, text));

RECORD(msg_number,
       (uint64_t, value));

RECORD(msg_text,
       (const char *, value));

RECORD(msg_heap_create,
       (const char *, name, device)
       (uint64_t, flags, max_size, mode)
       (uint32_t, uid, gid)); /* UINT32_MAX for the caller's */

GROWN_RECORD(msg_heap,
       (const char *, name, device)
       (uint64_t, flags, max_size, reserved, used, n_buffers, n_segments)
       (uint32_t, uid, gid, mode)
       (struct heap_counters, counters),
       (const char *, tenant, readers) /* as in a msg_heap_users */
       (uint64_t, min_size));

RECORD(msg_alloc,
       (const char *, heap, label)
       (uint64_t, flags, alignment, guard_size));

/* The means to map one segment. The session is taken to map it until it has given every grant for
 * it back in a msg_release. */
RECORD(msg_grant,
       (uint64_t, segment) /* 0 if there is no grant */
       (uint64_t, heap)    /* tells heaps apart, no more */
       (uint64_t, size, alignment, guard_size)
       (uint32_t, home) /* the number of the segment's device */
       (bool, writable)
       (bool, has_fd)
       (struct hal_handle, handle)); /* its descriptor travels beside the packet */

RECORD(msg_buffer,
       (uint64_t, id, segment, offset, size, flags)
       (uint64_t, features) /* HAL_* */
       (uint32_t, allocator_pid)
       (const char *, device, heap, label)
       (const char *, identity)); /* of that device, if it has one */

RECORD(msg_reference,
       (uint64_t, buffer)
       (bool, writable));

RECORD(msg_damage,
       (uint64_t, n_bytes)        /* 0 if the canary is whole */
       (int64_t, first, last)     /* offsets from the buffer's first byte */
       (const char *, sentence)); /* the same, for people */

RECORD(msg_export,
       (uint64_t, flags, ttl_usec));

RECORD(msg_import,
       (uint64_t, flags)
       (const char *, device));

RECORD(msg_dropped,
       (uint64_t, cursor) /* to go on from; 0 at the end */
       (uint64_t, n_revoked)
       (uint64_t, n_left)); /* that the caller may not revoke */

RECORD(msg_set_open,
       (const char *, heap, name, fingerprint)
       (uint64_t, flags, newer_than)
       (uint64_t, writer_of)); /* a version whose one writer this is to replace, or 0 */

RECORD(msg_set_terms,
       (const char *, group) /* that a draft commits with, or empty */
       (uint64_t, group_size)
       (uint64_t, version)); /* the number of the one to open; 0 for the newest */

RECORD(msg_resume,
       (const char *, opened_with) /* the fingerprint that the open asked for */
       (uint64_t, number));        /* of the version that the set has or had */

/* For an id that the session has already, only the last two count. */
RECORD(msg_watch,
       (uint64_t, id) /* of the client's choosing */
       (const char *, heap, name, opened_with)
       (uint64_t, number) /* of the version that the client has */
       (bool, wants_fd));

RECORD(msg_version,
       (uint64_t, id)
       (uint64_t, number) /* 0 for a draft */
       (const char *, heap, fingerprint)
       (uint64_t, features)); /* HAL_* */

RECORD(msg_set_alloc,
       (uint64_t, version, size, flags));

RECORD(msg_commit,
       (uint64_t, version, table, n_entries));

RECORD(msg_set_name,
       (const char *, heap, name));

/* A set that shmd.conf names, for the loader. */
RECORD(msg_load,
       (uint64_t, id) /* 0 if none is due */
       (const char *, name, heap, path, variant)
       (const char *, fingerprint) /* these two are those of the last result that was no failure */
       (uint64_t, version)
       (bool, may_replace) /* if the files have changed; otherwise only a missing set is loaded */
       (const char *, device, identity)); /* the heap's */

RECORD(msg_load_result,
       (uint64_t, id)
       (int32_t, code) /* 0 or a negative errno */
       (const char *, text)
       (const char *, fingerprint) /* of the files */
       (uint64_t, version)         /* that was made of them, or 0 */
       (bool, is_new));

/* A table is a row of these. It outlives the library that wrote it, so it is a stored format. */
RECORD(msg_entry,
       (const char *, key, meta)
       (uint32_t, buffer)
       (uint64_t, offset, size));

RECORD(msg_release,
       (uint64_t, buffer) /* 0 to give back only grants */
       (bool, writable)
       (uint64_t, segment) /* 0 to give back only the reference */
       (uint32_t, n_grants));

/* Undoes an allocation, import, export, mapping or open, or keeps it from happening. */
RECORD(msg_cancel,
       (uint16_t, tag)
       (uint64_t, sequence)
       (bool, keep_grant)); /* the reply was read, and its grant will be given back separately */

RECORD(msg_fork,
       (uint64_t, key)          /* a secret that names the child */
       (uint64_t, lock)         /* the byte of the lock file that is locked while it lives */
       (uint64_t, parent_key)); /* 0 if it inherits from the session itself */

/* One reference of a child. */
RECORD(msg_inherited,
       (uint64_t, id)
       (bool, is_version, writable));

RECORD(msg_child,
       (uint64_t, key)
       (uint64_t, session, n_notices)); /* to be handled before this connection's notices */
/* clang-format on */

static inline bool proto_tag_is_valid(uint16_t tag) {
        return tag >= 1 && tag <= PROTO_TAG_MAX;
}

/* The start of the first packet in either direction. An answer also has a result, a request
 * (@code > 0) does not. Returns NULL without memory. */
struct packet *proto_greeting(uint32_t magic, uint32_t version, int code,
                              const struct error *error);
/* Reads the versions at the start of @packet. @whom names the protocol's server. */
int proto_check_greeting(struct received *packet, uint32_t magic, uint32_t version,
                         const char *whom, struct error *error);
/* A msg_result that ends with the error's marks, as 16-bit fields. */
void proto_put_failure(struct wire *wire, const struct error *error);
/* Reads a msg_result, and fails as it says. */
int proto_read_result(struct wire *payload, struct error *error);

/* Checks that both sides make, so that the same mistake gets the same sentence. */
int proto_check_flags(uint64_t flags, uint64_t allowed, const char *call, struct error *error);
int proto_check_label(const char *label, const char *what, struct error *error);
int proto_check_set_text(const char *text, const char *what, struct error *error);
int proto_check_set_terms(const struct msg_set_terms *terms, uint64_t flags, struct error *error);
int proto_check_batch(size_t n, struct error *error);
int proto_check_set_buffers(size_t n, struct error *error);
int proto_check_table_size(uint64_t size, struct error *error);
