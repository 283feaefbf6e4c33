/* SPDX-License-Identifier: MIT */
#ifndef SHMCLIENT_H
#define SHMCLIENT_H

/*
 * libshmclient: allocate host and accelerator memory from shmd, and share it without copies.
 * Build with `pkg-config --cflags --libs libshmclient`. libshmclient(3) is the full reference.
 *
 * Errors. An int is 0 or more on success and a negative errno on failure, which leaves outputs
 * untouched; shmc_last_error() then says why.
 *
 *   EINVAL      malformed argument, flag, name or token
 *   ENOENT      nobody listens at that address; no such heap, set or version
 *   ENODEV      no such device, or its driver did not load; one still being opened is waited for
 *   EACCES      not permitted; a write to something read-only
 *   EDQUOT      the heap's or the user's limit is reached
 *   ENOMEM      the device is full, or this process is out of memory or mappings
 *   ESTALE      the token or buffer is gone, revoked, used or expired
 *   EMEDIUMTYPE the set has another fingerprint
 *   EEXIST      the name is taken
 *   EBUSY       the heap is in use, or another client is writing the set
 *   ERANGE      outside the buffer
 *   E2BIG       past a stated limit
 *   ETIMEDOUT   the daemon does not answer
 *   EUCLEAN     a guard's canary was overwritten
 *   EXDEV       the new version has another layout
 *   EOPNOTSUPP  this device cannot do that
 *   EAGAIN      a graph is being captured on the card
 *   EIO         the driver, or work queued on the card, failed
 *   EINTR       should_stop() said so
 *   ECHILD      the handle was inherited through fork()
 *
 * Options. NULL options, and a zero or NULL field, select the default. Set struct_size to the size
 * of the struct; a longer one than the library knows is accepted if the extra bytes are zero.
 *
 * Threads and signals. Any thread may use a connection, and one that waits does not hold up the
 * others. The library starts no thread, never exits or raises SIGPIPE, and neither prints nor
 * installs a signal handler unless SHMC_REPORT_FAULTS=1 or report_faults asks it to. A signal does
 * not make a call fail, and no call is a cancellation point.
 *
 * fork(). A child holds the host buffers and sets that it inherited until it releases them, calls
 * exec or exits. Drafts, writable sets and what has SHMC_NO_INHERIT fault there. Other calls on
 * inherited handles give -ECHILD, so a child that needs more connects and imports.
 *
 * Device work. Releasing, closing, committing, suspending or resuming memory on a card first waits
 * for the work that this process has queued there, unless it has SHMC_NO_SYNC. While a graph is
 * being captured, a release or close is put off until a later call, and the others give -EAGAIN.
 *
 * Restarts. A restart of the daemon shows as a delay. If its keeper dies, every old buffer and
 * token answers -ESTALE, and the connection goes on working.
 */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shmc shmc;                 /* a connection */
typedef struct shmc_buffer shmc_buffer;   /* one reference to a buffer */
typedef struct shmc_set shmc_set;         /* one version of a set, or a draft of the next */
typedef struct shmc_channel shmc_channel; /* one end of a channel */

#define SHMC_TOKEN_MAX 512 /* with the NUL */
#define SHMC_BATCH_MAX 1024
#define SHMC_FRAME_META_MAX 256
#define SHMC_FOREVER UINT64_MAX

/* For C only: shmc_alloc(c, size, SHMC_OPTIONS(alloc, .flags = SHMC_ZERO), &b) */
#define SHMC_OPTIONS(kind, ...)                                                                \
        (&(struct shmc_##kind##_options){ .struct_size = sizeof(struct shmc_##kind##_options), \
                                          __VA_ARGS__ })

/* A call refuses flags that are not its own. */
enum {
        /* alloc: all zero. Otherwise contents are zero or what the same heap held before. */
        SHMC_ZERO = 1 << 0,
        /* alloc, import, set, channel: fault the pages in before returning, or give -ENOMEM if the
         * new ones would pass this process's memory limit. */
        SHMC_POPULATE = 1 << 1,
        /* alloc: a new, zeroed segment of its own, which is never reused. */
        SHMC_DEDICATED = 1 << 2,
        /* alloc, heap: inaccessible ranges on both sides, in every process that maps the buffer. It
         * ends as near the rear one as its alignment allows. SHMC_GUARD=1 in the environment sets
         * this for every allocation. A set's buffers are never guarded. */
        SHMC_GUARD = 1 << 3,
        /* alloc: guarded, and starts right after the front guard. */
        SHMC_GUARD_FRONT = 1 << 4,
        /* alloc, import, set: a reference only, with a NULL address. Needs no driver in this
         * process. */
        SHMC_NO_MAP = 1 << 5,
        /* export, import: read-only access, which only the host device enforces. */
        SHMC_READ_ONLY = 1 << 6,
        /* export: the token keeps the buffer alive until it is revoked or expires. */
        SHMC_HOLD = 1 << 7,
        /* export: likewise, and passes that reference to the first importer. Not with SHMC_HOLD. */
        SHMC_ONCE = 1 << 8,
        /* export: admits whoever has the token. Needs a SHMC_DEDICATED buffer. */
        SHMC_ANY_USER = 1 << 9,
        /* heap, export: admits whoever has the token, on another server too. Needs a dedicated
         * buffer in such a heap. Remote imports are not counted and cannot be stopped, so not with
         * SHMC_ONCE or SHMC_READ_ONLY. */
        SHMC_FABRIC = 1 << 10,
        /* heap: admit other users as readers although the device cannot keep them from writing. */
        SHMC_TRUST_READERS = 1 << 11,
        /* set: if there is no suitable version, get a draft to build one. */
        SHMC_BUILD = 1 << 12,
        /* set: get a draft whatever there is. Not with SHMC_BUILD. */
        SHMC_REPLACE = 1 << 13,
        /* set: for memory that changes. A draft stays writable after the commit; opening such a
         * version maps it writable, for one client at a time (-EBUSY). Any other gives -EACCES. */
        SHMC_WRITABLE = 1 << 14,
        /* alloc, import, set: a forked child neither holds it nor may touch it. */
        SHMC_NO_INHERIT = 1 << 15,
        /* alloc, import, set, channel: letting go of it does not wait for this process's work on
         * the card. */
        SHMC_NO_SYNC = 1 << 16,
        /* channel: be its sender. */
        SHMC_SEND = 1 << 17,
        /* channel: receive only the newest frame. With SHMC_SEND, do not wait for a receiver. */
        SHMC_LATEST = 1 << 18,
        /* channel: join the pool of receivers, of which exactly one gets each frame. */
        SHMC_SHARED = 1 << 19,
        /* channel: a signal's handler ends a wait for a frame or a slot with -EINTR, and such a
         * wait never wakes to ask should_stop(). */
        SHMC_INTERRUPTIBLE = 1 << 20,
};

/* Connections */

struct shmc_connect_options {
        size_t struct_size;
        /* A path or "@abstract-name". By default $SHMD_SOCKET, else $XDG_RUNTIME_DIR/shmd/shmd.sock
         * if it exists, else /run/shmd/shmd.sock. Anyone can bind an abstract name, so there the
         * server must be root, the user shmd or the caller's own. */
        const char *address;
        /* Shown by shmctl: printable UTF-8, up to 255 bytes. By default the program's name. */
        const char *name;
        /* Runs only while the daemon does not answer at all; 25 s by default. A request that timed
         * out may still take effect, but a late allocation, import, export or open is undone, and a
         * one-time token becomes valid again. */
        uint64_t timeout_usec;
        /* If set, a call that waits asks this about every 50 ms, in its own thread. It may use the
         * connection, but not a set that the call is working on. Anything but 0 ends the call with
         * -EINTR, and with the effects of a time-out. */
        int (*should_stop)(void *userdata);
        void *userdata;
        uint64_t report_faults; /* if not 0, SHMC_REPORT_FAULTS is 1 unless it is set */
};

int shmc_connect(const struct shmc_connect_options *options, shmc **ret);
/* The connection closes once its last buffer, set and channel have gone too. Accepts and returns
 * NULL. */
shmc *shmc_disconnect(shmc *c);
/* Drops unused mappings, and returns when the daemon has handled everything sent so far. */
int shmc_sync(shmc *c);
/* This thread's last failure as a sentence. Valid until its next call into the library. */
const char *shmc_last_error(void);
/* For bindings: the same, with the byte 0x1f before and after each option or call that it names. */
const char *shmc_last_error_marked(void);

/*
 * Heaps
 *
 * A heap argument is a name ([A-Za-z0-9][A-Za-z0-9._-]{0,62}), or "@DEVICE" for the caller's own
 * heap there, or NULL for its own heap on the default device. Listings show own heaps as
 * "UID@DEVICE", which is accepted too.
 *
 * A device is "host" or "KIND:N", with machine-wide numbers. As an argument, "KIND:local:K" is the
 * card that the caller's own runtime calls K, and "cuda:GPU-..." the one with that UUID.
 */

struct shmc_heap_options {
        size_t struct_size;
        uint64_t flags;
        /* Bounds the bytes in segments, and sets nothing aside. Rounded up to the device's
         * granularity; the device's capacity by default. */
        uint64_t max_size;
        /* As for a file, 0600 by default. r permits read-only imports; w implies r and permits the
         * rest. */
        uint64_t mode;
        const char *device; /* the daemon's default device by default */
        const char *owner;  /* a name, a number or "tenant:NAME"; the caller by default */
        const char *group;  /* a name or a number; the caller's by default */
        /* Who has r beside those that the mode admits: users written as the owner is, or
         * "tenant:*", with commas or spaces between them. */
        const char *readers;
};

struct shmc_heap_info {
        size_t struct_size; /* set by the caller */
        uint64_t flags, max_size;
        uint64_t reserved; /* bytes in segments */
        uint64_t used;     /* the sum of the live buffers' sizes */
        uint64_t n_buffers;
        uint64_t uid, gid, mode;
        char device[64];
};

/* Only administrators create and remove heaps. Removing one with buffers gives -EBUSY. */
int shmc_heap_create(shmc *c, const char *heap, const struct shmc_heap_options *options);
int shmc_heap_remove(shmc *c, const char *heap);
int shmc_heap_get_info(shmc *c, const char *heap, struct shmc_heap_info *info);

/* Buffers */

struct shmc_alloc_options {
        size_t struct_size;
        uint64_t flags;
        uint64_t alignment;  /* a power of two up to 2 MiB; 64 on host and 512 elsewhere */
        uint64_t guard_size; /* of each guard, up to 1 GiB; one page by default */
        /* How long to wait for room. A size that can never fit still fails at once. When the time
         * runs out, the call gives the error that it would have given without waiting. */
        uint64_t wait_usec;
        const char *heap;
        const char *label; /* shown by shmctl and in reports: printable UTF-8, up to 255 bytes */
};

/* The buffer comes back mapped. Size 0 is valid. */
int shmc_alloc(shmc *c, uint64_t size, const struct shmc_alloc_options *options, shmc_buffer **ret);
/* Ends one reference; the last one frees the buffer. Waits only for device work, and when the
 * daemon is far behind. Accepts and returns NULL. */
shmc_buffer *shmc_release(shmc_buffer *b);
/* On an accelerator this is a device address, which kernels can use and the CPU cannot. */
void *shmc_buffer_address(const shmc_buffer *b);
uint64_t shmc_buffer_size(const shmc_buffer *b);
/* The same in every process, and never used twice while the machine runs. */
uint64_t shmc_buffer_id(const shmc_buffer *b);
/* Those of SHMC_DEDICATED, SHMC_GUARD, SHMC_GUARD_FRONT, SHMC_NO_MAP, SHMC_READ_ONLY,
 * SHMC_NO_INHERIT and SHMC_NO_SYNC that hold. */
uint64_t shmc_buffer_flags(const shmc_buffer *b);
/* Valid until the buffer is released. */
const char *shmc_buffer_device(const shmc_buffer *b);
/* The number by which this process's own runtime knows the accelerator that @b is mapped on: the K
 * of "KIND:local:K". 0 on the host. */
int shmc_buffer_local_device(const shmc_buffer *b);
/* Waits for this process's work on the buffer's card, as a release would, so that whoever gets a
 * token next sees the result. */
int shmc_buffer_wait(shmc_buffer *b);
/* A new descriptor of the file that holds a dedicated host buffer, with the rights of @b. The
 * caller closes it. It is no reference: once the buffer is freed, the file reads as zeroes. */
int shmc_buffer_get_fd(shmc_buffer *b, uint64_t *ret_offset);
/* Copy from and to a mapped buffer on any device, and have finished when they return. */
int shmc_read(shmc_buffer *b, uint64_t offset, void *data, size_t size);
int shmc_write(shmc_buffer *b, uint64_t offset, const void *data, size_t size);
/* -EUCLEAN if the slack between a buffer and its guards was written; 0 for an unguarded buffer. */
int shmc_check(shmc_buffer *b);
/* Describes an address in or near one of this process's buffers, or in a released guarded one;
 * otherwise gives -ENOENT. @text is cut to @size and terminated. Safe in a signal handler. With
 * SHMC_REPORT_FAULTS=1 in the environment, a fault prints this before the previous handler runs. */
int shmc_explain(shmc *c, const void *address, char *text, size_t size);

/*
 * Tokens
 *
 * A token names a buffer to another process. It is a secret, and safe unquoted in a shell, a URL or
 * a JSON string. Without flags it is valid while the buffer lives, and does not keep it alive.
 */

struct shmc_export_options {
        size_t struct_size;
        uint64_t flags;    /* all but SHMC_READ_ONLY need w on the heap */
        uint64_t ttl_usec; /* by default no limit, except one hour with SHMC_ONCE */
};

struct shmc_import_options {
        size_t struct_size;
        uint64_t flags;
        const char *device; /* map onto this other device of the same kind */
};

/* A token made from a read-only reference is read-only. */
int shmc_export(shmc_buffer *b, const struct shmc_export_options *options,
                char ret[SHMC_TOKEN_MAX]);
/* Makes a new reference, with the lesser of what the heap, the token and the flags allow. */
int shmc_import(shmc *c, const char *token, const struct shmc_import_options *options,
                shmc_buffer **ret);
/* Stops new imports and leaves existing ones. For the exporting user, the heap's owner and
 * administrators. */
int shmc_revoke(shmc *c, const char *token);

/* Batches of up to SHMC_BATCH_MAX items: one round trip, and all or nothing. */

int shmc_alloc_many(shmc *c, size_t n, const uint64_t sizes[],
                    const struct shmc_alloc_options *options, shmc_buffer *ret[]);
/* The buffers belong to one connection. */
int shmc_export_many(size_t n, shmc_buffer *const buffers[],
                     const struct shmc_export_options *options, char ret[][SHMC_TOKEN_MAX]);
int shmc_import_many(shmc *c, size_t n, const char *const tokens[],
                     const struct shmc_import_options *options, shmc_buffer *ret[]);
/* Takes any number of buffers, of any connections, and skips NULL. */
void shmc_release_many(size_t n, shmc_buffer *const buffers[]);

/*
 * Sets
 *
 * A set is a named, versioned table of key to byte range, such as a model's tensors. Names, keys
 * and fingerprints are UTF-8 of up to 1,023 bytes. Only a key may be empty or have control
 * characters, so escape it before printing it. A version has up to 4,096 buffers, and 256 MiB of
 * keys and metadata. The newest one lives until it is replaced or unlinked, an older one while
 * anyone has it open and not suspended.
 */

struct shmc_set_options {
        size_t struct_size;
        uint64_t flags;
        uint64_t newer_than; /* a version's number */
        /* A call that would give -ENOENT, -EMEDIUMTYPE or -EBUSY waits this long, and looks again.
         */
        uint64_t wait_usec;
        const char *heap;
        const char *fingerprint; /* what a version must have been built from; what a draft is */
        /* One user's drafts with the same group, in any heaps, commit together; see
         * shmc_set_commit(). Up to 255 bytes, and 256 members. */
        const char *group;
        uint64_t group_size;
        uint64_t
                version; /* exactly that one instead of the newest; -ENOENT at once if it is gone */
};

/* Owned by the set, and valid until it is closed. May grow at its end. */
struct shmc_entry {
        const char *key;
        /* Free text, never NULL, up to 65,535 bytes. Tensors use safetensors' names, as in
         * {"dtype":"BF16","shape":[4096,4096]}. One that is not contiguous has "strided_dtype"
         * instead, and "strides" in elements; its range ends with its last element. */
        const char *meta;
        shmc_buffer *buffer;
        uint64_t offset, size;
        void *address; /* NULL with SHMC_NO_MAP */
};

/*
 * Looks at the newest version. Returns 0 with that version, or 1 with a draft of the next.
 *
 *   it finds                                no flag        SHMC_BUILD   SHMC_REPLACE
 *   one above newer_than, as fingerprinted  0              0            1
 *   none above newer_than                   -ENOENT        1            1
 *   another fingerprint                     -EMEDIUMTYPE   1            1
 *
 * A build never displaces a version that SHMC_REPLACE made. It opens that if it asks for its
 * fingerprint or for that of the build before it, and otherwise gets -EMEDIUMTYPE at once.
 *
 * A name has one draft at a time (-EBUSY). So of many builders that race with wait_usec, one gets
 * the draft and the others its result; if it dies or closes the draft, the next gets one.
 */
int shmc_set_open(shmc *c, const char *name, const struct shmc_set_options *options,
                  shmc_set **ret);
/* A new, zeroed, unguarded segment, so make few and large ones. Waits for room as long as the
 * open's wait_usec. If no entry refers to it, it is freed by shmc_release(), the commit or the
 * close. Otherwise it is the set's: releasing it does nothing, and it can be exported after the
 * commit. A forked child does not inherit a draft's mappings. The handle is invalid once the set is
 * closed. */
int shmc_set_alloc(shmc_set *draft, uint64_t size, shmc_buffer **ret);
/* The room to leave for an entry of @size bytes, up to the next one: with the device's alignment,
 * and the padding that its kernels count on. 0 for size 0, and UINT64_MAX on overflow. */
uint64_t shmc_set_footprint(const shmc_set *s, uint64_t size);
/* Entries may overlap, and keep their order. -EEXIST if the key is taken. */
int shmc_set_add(shmc_set *draft, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
                 const char *meta);
/* Atomically turns the draft into the newest version, read-only, at the same addresses. On host it
 * seals the segments; if one is still mapped writable elsewhere, it gives -EBUSY and leaves the
 * draft open, with the buffers before that one read-only. After -ETIMEDOUT or -EINTR the commit may
 * have happened: commit again, or close. It makes the host pages that nobody has touched, so that
 * no reader pays for them, or gives -ENOMEM past this process's memory limit.
 *
 * In a group it waits until group_size drafts are being committed, and then all appear at once with
 * one number. It waits as long as the open's wait_usec, or 25 s, and then gives -ETIMEDOUT. If a
 * member dies, closes its draft or fails, the others get -ECANCELED and keep their drafts. */
int shmc_set_commit(shmc_set *draft);
/* Above every earlier one of that name while the machine runs; 0 for a draft. */
uint64_t shmc_set_version(const shmc_set *s);
/* "" if it has none. Valid until the set is resumed or closed. */
const char *shmc_set_fingerprint(const shmc_set *s);
size_t shmc_set_count(const shmc_set *s);
/* NULL if there is no such entry. */
const struct shmc_entry *shmc_set_entry(shmc_set *s, size_t index);
const struct shmc_entry *shmc_set_find(shmc_set *s, const char *key);
/* Lets go of the memory, which the daemon has accounted for on return, and keeps the addresses
 * reserved. No other thread may be using the set's buffers during this call or the next. */
int shmc_set_suspend(shmc_set *s);
/* Maps the newest or the given version of the same heap and name at the same addresses, whether
 * suspended or not. Takes the options of an open, except heap, group, SHMC_BUILD and SHMC_REPLACE.
 * -EXDEV unless the buffers' sizes and all entries are the same, in any order. The entry
 * "__metadata__" and a last buffer of its own may differ, and change with it. A refused resume
 * changes nothing; one that fails while mapping leaves the set suspended. A set that was opened
 * with SHMC_NO_MAP stays unmapped. */
int shmc_set_resume(shmc_set *s, const struct shmc_set_options *options);
/* A descriptor to poll, never to read or close: the set's own. It is readable while there is a
 * newer version that a resume would take, and from a stop of shmd until the next resume. */
int shmc_set_get_fd(shmc_set *s);
/* Closing a draft discards it. Accepts and returns NULL. */
shmc_set *shmc_set_close(shmc_set *s);
/* Removes the newest version from view. Leaves its readers, a draft and its waiters alone. */
int shmc_set_unlink(shmc *c, const char *heap, const char *name);

/*
 * Channels
 *
 * A channel is a named, fixed pool of slots in a heap. One sender fills them, and receivers read
 * them in place. No frame costs a request to the daemon. Names are as for sets. A channel has up to
 * 1,024 slots and 64 receivers, and ends with its last end. A forked child does not inherit it.
 *
 * Any thread may use an end or one of its frames, also while others wait in it. Only the close must
 * come after all other calls on them.
 */

struct shmc_channel_options {
        size_t struct_size;
        uint64_t flags;
        uint64_t slot_size; /* the sender must give it */
        uint64_t n_slots;   /* 8 by default */
        /* How long a receiver waits for the channel to exist, and a sender for room. */
        uint64_t wait_usec;
        const char *heap;
};

struct shmc_channel_info {
        size_t struct_size; /* set by the caller */
        uint64_t flags;     /* as opened, with SHMC_GUARD if the slots are guarded */
        uint64_t slot_size, n_slots;
        uint64_t local_device; /* as shmc_buffer_local_device() */
        char device[64];
        uint64_t n_sent; /* the newest frame's sequence */
};

/* Owned by the channel, and valid until it is sent or released. May grow at its end. */
struct shmc_frame {
        void *address;
        uint64_t size;      /* slot_size when acquired; the sender may lower it */
        void *meta;         /* host memory, SHMC_FRAME_META_MAX bytes */
        uint64_t meta_size; /* 0 when acquired */
        uint64_t sequence;  /* from 1, set by the send */
        uint64_t n_skipped; /* frames that this SHMC_LATEST receiver passed over just before */
        void *stream;       /* on a card: wait for this stream only; NULL for all of them */
};

/*
 *   flags        the end is
 *   SHMC_SEND    the sender. It makes the channel, or takes over one of the same shape (else
 *                -EEXIST) that has no live sender (else -EBUSY).
 *   none         a receiver of every frame from now on, in order. The sender waits for it.
 *   SHMC_LATEST  a receiver of the newest frame that it has not seen. The sender never waits for
 *                it, so n_slots must be two for each of them, and two more (-E2BIG).
 *   SHMC_SHARED  one of a pool of receivers.
 */
int shmc_channel_open(shmc *c, const char *name, const struct shmc_channel_options *options,
                      shmc_channel **ret);
int shmc_channel_get_info(shmc_channel *ch, struct shmc_channel_info *info);
/* Waits for a free slot and for a first receiver. -EAGAIN when @wait_usec runs out. */
int shmc_channel_acquire(shmc_channel *ch, uint64_t wait_usec, struct shmc_frame **ret);
/* Waits for the frame's stream. After a failure the caller still has the frame. */
int shmc_frame_send(struct shmc_frame *f);
/* The frame is read-only. -EAGAIN when @wait_usec runs out. After a sender's last frame comes
 * -EPIPE if it closed, until there is a successor, or -ECONNRESET once if it died. A SHMC_LATEST
 * receiver may hold two frames (-E2BIG). */
int shmc_channel_receive(shmc_channel *ch, uint64_t wait_usec, struct shmc_frame **ret);
/* For a frame that was received, or acquired and not sent. Waits for its stream. Accepts and
 * returns NULL. */
struct shmc_frame *shmc_frame_release(struct shmc_frame *f);
/* Waits for its stream as a send would, and keeps the frame. */
int shmc_frame_wait(struct shmc_frame *f);
/* Copy from and to a frame on any device, and have finished when they return. */
int shmc_frame_read(struct shmc_frame *f, uint64_t offset, void *data, size_t size);
int shmc_frame_write(struct shmc_frame *f, uint64_t offset, const void *data, size_t size);
/* Readable when acquiring or receiving would not wait. It is the channel's: only poll it. */
int shmc_channel_get_fd(shmc_channel *ch);
/* To the other ends this is a close, except that the frames which this one holds stay valid until
 * they are released. Acquiring, sending and receiving give -ESHUTDOWN, also where they wait now.
 * Until the close a receiver counts against the limits, and a sender with frames keeps a successor
 * out. */
int shmc_channel_shutdown(shmc_channel *ch);
/* Releases the frames that this end still holds. Accepts and returns NULL. */
shmc_channel *shmc_channel_close(shmc_channel *ch);

/*
 * PyTorch's pluggable allocator, for torch.cuda and torch_npu
 *
 * Between a begin and the end, shmc_torch_alloc() gives the calling thread buffers of that heap or
 * draft. Use a new MemPool each time, and allocate from it no more after the end. Python programs
 * have shmclient.torch.allocate_in(), which does all of this.
 */

/* Takes the options of an allocation, except SHMC_NO_MAP. -EBUSY if this thread has begun. */
int shmc_torch_begin(shmc *c, const struct shmc_alloc_options *options);
/* Buffers that get no entry stay writable, and outlive the commit and the close. A version stays
 * open until it is closed and PyTorch has freed all its buffers. */
int shmc_torch_begin_draft(shmc_set *draft);
/* Always ends. If the last allocation was refused, returns that error, which PyTorch cannot see. */
int shmc_torch_end(void);
/* NULL on failure and for size 0. Refuses a heap that is not on the runtime's card @device. */
void *shmc_torch_alloc(size_t size, int device, void *stream);
/* From any thread, at any time. Waits as a release does, and is put off while a graph is being
 * captured, as on
 * @stream, which is NULL or stays valid. Ignores an address that shmc_torch_alloc() did not give.
 */
void shmc_torch_free(void *address, size_t size, int device, void *stream);
/* The buffer around a tensor's address, or -ENOENT. Unless @s is NULL, it must come from that set.
 * It is valid until PyTorch frees it, and must not be released. */
int shmc_torch_find(const shmc_set *s, const void *address, shmc_buffer **ret,
                    uint64_t *ret_offset);
/* shmc_set_add() for a tensor that PyTorch made in @draft, or -ENOENT. -EBUSY before the end. */
int shmc_torch_add(shmc_set *draft, const char *key, const void *address, uint64_t size,
                   const char *meta);

#ifdef __cplusplus
}
#endif

#endif
