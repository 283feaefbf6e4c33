/* SPDX-License-Identifier: MIT */

/* Public calls: opening, describing and closing an end of a channel. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/lib/alloc.h"
#include "client/lib/channel/frame.h"
#include "client/lib/channel/peers.h"
#include "client/lib/channel/wait.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/session.h"
#include "client/lib/memory/work.h"

#define DEFAULT_N_SLOTS 8
#define OWN_FLAGS (PROTO_POPULATE | PROTO_LIBRARY_FLAGS | SHMC_INTERRUPTIBLE)

_Static_assert(PROTO_META_MAX == SHMC_FRAME_META_MAX && PROTO_SLOTS_MAX <= SHMC_BATCH_MAX,
               "the protocol has room for what the header promises");

static struct list channels = { &channels, &channels }; /* under the process lock */
static bool has_fork_handler;

static void close_files(shmc_channel *ch) {
        waiting_close(ch);
        closep(&ch->own_bell);
        closep(&ch->far_bell);
        closep(&ch->mailbox);
}

/* Above all the lifeline's duplicate, which would keep the parent's session alive. */
static void in_child(void) {
        NO_CANCELLATION;

        LIST_FOREACH (shmc_channel, ch, &channels, link) {
                close_files(ch);
                list_remove(&ch->link);
        }
}

static void install_fork_handler(void) {
        has_fork_handler = pthread_atfork(NULL, NULL, in_child) == 0;
}

static void release_buffers(size_t n, shmc_buffer *const buffers[]) {
        struct release_batch batch;

        batch.n_buffers = 0;
        for (size_t i = 0; i < n && buffers[i]; i++)
                release_add(&batch, buffers[i], true);
        release_flush(&batch);
}

/* Takes any end from channel_new(), and tells the daemon last. */
static void channel_free(shmc_channel *ch) {
        uint32_t n_slots = ch->shape.n_slots;

        pthread_mutex_lock(&process_lock);
        close_files(ch);
        list_remove(&ch->link);
        pthread_mutex_unlock(&process_lock);

        for (size_t i = 0; ch->sender && i < ch->sender->n_peers; i++)
                area_unmap(ch->sender->peers[i].area, seat_area_size(n_slots));
        area_unmap(ch->receiver.seat, seat_area_size(n_slots));
        area_unmap(ch->sender_area, sender_area_size(n_slots));
        area_unmap(ch->roster, sizeof(*ch->roster));
        release_buffers(ch->shape.n_buffers, ch->buffers);
        NOTICE(ch->c, ch->epoch, PACKET_CHANNEL_CLOSE, msg_number, ch->shape.id);
        session_unref(ch->c, 1);

        pthread_mutex_destroy(&ch->lock);
        free(ch->buffers);
        free(ch->sender);
        free(ch);
}

static shmc_channel *channel_new(struct call *call, const struct msg_end *shape, uint64_t flags) {
        CLEANUP_FREE shmc_buffer **buffers = calloc(shape->n_buffers, sizeof(shmc_buffer *));
        CLEANUP_FREE struct sender *sender = flags & SHMC_SEND ? calloc(1, sizeof(*sender)) : NULL;
        CLEANUP_FREE shmc_channel *ch =
                calloc(1, sizeof(*ch) + shape->n_slots * sizeof(*ch->frames));
        LOCKED(&process_lock);

        if (!buffers || !ch || (flags & SHMC_SEND && !sender))
                return NULL;
        ch->c = call->c;
        ch->epoch = call->epoch;
        ch->flags = flags;
        ch->shape = *shape;
        ch->buffers = TAKE(buffers);
        ch->sender = TAKE(sender);
        ch->own_bell = ch->far_bell = ch->mailbox = -1;
        ch->lifeline = ch->sleep_fd = ch->poll_fd = ch->level_fd = -1;
        for (uint32_t i = 0; i < shape->n_slots; i++)
                ch->frames[i].channel = ch;
        pthread_mutex_init(&ch->lock, NULL);
        list_init(&ch->link);
        list_append(&channels, &ch->link);
        session_ref(ch->c);
        return TAKE(ch);
}

static int fetch_file(shmc_channel *ch, uint32_t file, int *ret, struct error *error) {
        CALL(call, ch->c, PACKET_CHANNEL_FILE);
        int r;

        wire_put(&call.out, msg_channel_file, ch->shape.id, file);
        r = call_run(&call, error);
        if (r < 0)
                return r;
        if (call.fds.n_fds == 0)
                return call.fds.lost ? library_fail_descriptor(-EMFILE, error)
                                     : library_fail_reply(error);
        LOCKED(&process_lock);

        *ret = packet_fds_take(&call.fds, 0);
        return 0;
}

static void *fetch_area(shmc_channel *ch, uint32_t file, size_t size, bool writable,
                        struct error *error) {
        CLEANUP_CLOSE int fd = -1;

        return fetch_file(ch, file, &fd, error) < 0 ? NULL : area_map(fd, size, writable, error);
}

static int fetch_files(shmc_channel *ch, struct error *error) {
        int *frames_bell = ch->sender ? &ch->far_bell : &ch->own_bell;
        int *slots_bell = ch->sender ? &ch->own_bell : &ch->far_bell;
        uint32_t n_slots = ch->shape.n_slots;
        int r;

        r = fetch_file(ch, PROTO_FILE_FRAMES_BELL, frames_bell, error)
                    ?: fetch_file(ch, PROTO_FILE_SLOTS_BELL, slots_bell, error);
        if (r < 0)
                return r;
        ch->roster = fetch_area(ch, PROTO_FILE_ROSTER, sizeof(*ch->roster), false, error);
        if (ch->roster)
                ch->sender_area = fetch_area(ch, PROTO_FILE_SENDER_AREA, sender_area_size(n_slots),
                                             ch->sender, error);
        if (!ch->sender_area)
                return error->code;
        if (ch->sender)
                return fetch_file(ch, PROTO_FILE_OWN, &ch->mailbox, error);
        ch->receiver.seat = fetch_area(ch, PROTO_FILE_OWN, seat_area_size(n_slots), true, error);
        return ch->receiver.seat ? 0 : error->code;
}

static int fetch_slots(shmc_channel *ch, struct error *error) {
        CALL(call, ch->c, PACKET_CHANNEL_SLOTS);
        const struct msg_end *shape = &ch->shape;
        struct acquisition acquisition = { shape->n_buffers,
                                           PROTO_NO_INHERIT |
                                                   (ch->flags & (PROTO_POPULATE | PROTO_NO_SYNC)) |
                                                   (ch->sender ? 0 : PROTO_READ_ONLY),
                                           .ret = ch->buffers };
        int r;

        wire_put(&call.out, msg_number, shape->id);
        for (uint32_t i = 0; i < shape->n_buffers; i++)
                wire_put(&call.out, msg_number, i);
        r = buffers_acquire(&call, &acquisition, error);
        for (uint32_t i = 0; r >= 0 && i < shape->n_slots; i++) {
                uint64_t offset;
                const shmc_buffer *b = slot_buffer(ch, i, &offset);

                if (!range_within(offset, shape->slot_size, b->region.size))
                        r = library_fail_reply(error);
        }
        if (r < 0)
                return r;
        ch->waits_for_card = ch->buffers[0]->mapping->device->finish && !(ch->flags & SHMC_NO_SYNC);
        ch->local_device = buffer_find_local_device(ch->buffers[0], error);
        return ch->local_device < 0 ? ch->local_device : 0;
}

/* Nothing fails after this, so the other ends never hear of a sender whose open has failed. */
static void start(shmc_channel *ch) {
        struct receiver *receiver = &ch->receiver;
        struct sender *sender = ch->sender;

        if (sender) {
                sender->roster = ch->roster;
                sender->area = ch->sender_area;
                sender->n_slots = ch->shape.n_slots;
                sender->ordinal = ch->shape.number;
                sender->is_latest = ch->flags & SHMC_LATEST;
                peers_update(ch);
                sender_start(sender);
                return;
        }
        receiver->roster = ch->roster;
        receiver->sender = ch->sender_area;
        receiver->slot_size = ch->shape.slot_size;
        receiver->n_slots = ch->shape.n_slots;
        receiver->member = (uint32_t)ch->shape.number;
        receiver->is_latest = ch->flags & SHMC_LATEST;
        if (receiver_start(receiver))
                bell_ring(ch->far_bell);
}

/* An open, and the slots that it has allocated in case the channel is new. */
struct attempt {
        struct msg_channel_open request;
        uint64_t flags, wait_until;
        struct msg_end shape;
        size_t n_buffers;
        shmc_buffer *buffers[PROTO_SLOTS_MAX];
};

static bool is_sound(const struct msg_end *shape, bool is_sender) {
        return shape->n_slots >= 1 && shape->n_slots <= PROTO_SLOTS_MAX &&
               (shape->n_buffers == 1 || shape->n_buffers == shape->n_slots) &&
               shape->stride <= UINT64_MAX / 2 / shape->n_slots &&
               (is_sender || (shape->id != 0 && shape->number < PROTO_RECEIVERS_MAX));
}

/* *@ret stays NULL if the slots have yet to be allocated. */
static int request_end(shmc *c, struct attempt *attempt, shmc_channel **ret, struct error *error) {
        CALL(call, c, PACKET_CHANNEL_OPEN);
        int r;

        call.wait_until = attempt->wait_until;
        wire_record(&call.out, msg_channel_open, &attempt->request);
        for (size_t i = 0; i < attempt->n_buffers; i++)
                wire_put(&call.out, msg_number, attempt->buffers[i]->region.id);
        r = call_fetch(&call, msg_end, &attempt->shape, error);
        if (r >= 0 && (!is_sound(&attempt->shape, attempt->flags & SHMC_SEND) ||
                       (attempt->shape.id == 0 && attempt->n_buffers > 0)))
                r = library_fail_reply(error);
        if (r >= 0 && attempt->shape.id != 0 &&
            !(*ret = channel_new(&call, &attempt->shape, attempt->flags)))
                r = fail_oom(error);
        if (r < 0)
                call_undo(&call, false);
        return r;
}

static int allocate_slots(shmc *c, struct attempt *attempt, struct error *error) {
        const struct msg_end *shape = &attempt->shape;
        bool is_guarded =
                shape->n_buffers > 1 || c->guards_everything || attempt->flags & SHMC_GUARD;
        size_t n = is_guarded ? shape->n_slots : 1;
        char label[PROTO_LABEL_MAX + 1];
        struct shmc_alloc_options options = {
                .flags = SHMC_DEDICATED | PROTO_LIBRARY_FLAGS | (attempt->flags & SHMC_GUARD),
                .wait_usec = usec_until(attempt->wait_until, now_usec()),
                .heap = attempt->request.heap,
                .label = label,
        };
        uint64_t sizes[PROTO_SLOTS_MAX];
        int r;

        text_copy(stpcpy(label, "channel "), sizeof(label) - strlen("channel "),
                  attempt->request.name);
        text_sanitize(label);
        for (size_t i = 0; i < n; i++)
                sizes[i] =
                        (is_guarded ? 0 : (shape->n_slots - 1) * shape->stride) + shape->slot_size;
        r = alloc_buffers(c, n, sizes, &options, attempt->buffers, error);
        attempt->n_buffers = r < 0 ? 0 : n;
        return r;
}

static int join(shmc *c, struct attempt *attempt, shmc_channel **ret, struct error *error) {
        shmc_channel *ch = NULL;
        int r = request_end(c, attempt, &ch, error);

        if (r >= 0 && !ch)
                r = allocate_slots(c, attempt, error) ?: request_end(c, attempt, &ch, error);
        if (!ch)
                return r;
        r = fetch_slots(ch, error) ?: fetch_files(ch, error);
        if (r >= 0) {
                LOCKED(&process_lock);

                r = waiting_init(ch, error);
        }
        if (r < 0) {
                channel_free(ch);
                return r;
        }
        start(ch);
        *ret = ch;
        return 0;
}

static int open_channel(shmc *c, const char *name, const struct shmc_channel_options *given,
                        shmc_channel **ret, struct error *error) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        struct shmc_channel_options options;
        char heap[NAME_ARGUMENT_MAX];
        struct attempt attempt;
        uint64_t own_flags;
        int r;

        r = connection_check(c, error)
                    ?: library_read_options(given, &options, sizeof(options), error)
                    ?: library_resolve_name(options.heap, "heap", heap, error);
        if (r < 0)
                return r;
        if (!name || !ret)
                return library_fail_null(name ? "the place for the result" : "the name", error);
        own_flags = OWN_FLAGS | (options.flags & SHMC_SEND ? SHMC_GUARD : 0);
        attempt = (struct attempt){ .request = { heap, name, options.flags & ~own_flags,
                                                 options.slot_size,
                                                 options.n_slots ?: DEFAULT_N_SLOTS },
                                    .flags = options.flags,
                                    .wait_until = wait_deadline(options.wait_usec) };
        r = proto_check_channel(&attempt.request, error);
        if (r < 0)
                return r;
        pthread_once(&once, install_fork_handler);
        if (!has_fork_handler)
                return fail_oom(error);

        work_catch_up();
        r = join(c, &attempt, ret, error);
        release_buffers(attempt.n_buffers, attempt.buffers);
        return r;
}

int shmc_channel_open(shmc *c, const char *name, const struct shmc_channel_options *options,
                      shmc_channel **ret) {
        return LIBRARY_CALL(open_channel, c, name, options, ret);
}

static int check_channel(const shmc_channel *ch, struct error *error) {
        return ch ? connection_check(ch->c, error) : library_fail_null("the channel", error);
}

static int get_info(shmc_channel *ch, struct shmc_channel_info *ret, struct error *error) {
        struct shmc_channel_info info;
        int r = check_channel(ch, error);

        if (r >= 0)
                r = ret ? library_check_struct_size(ret->struct_size, sizeof(info), error)
                        : library_fail_null("the place for the result", error);
        if (r < 0)
                return r;
        info = (struct shmc_channel_info){ .struct_size = ret->struct_size,
                                           .flags = ch->flags & ~(uint64_t)SHMC_GUARD,
                                           .slot_size = ch->shape.slot_size,
                                           .n_slots = ch->shape.n_slots,
                                           .local_device = (uint64_t)ch->local_device,
                                           .n_sent = ring_head(ch->sender_area, ch->shape.n_slots,
                                                               0) };
        if (ch->shape.n_buffers == ch->shape.n_slots)
                info.flags |= ch->buffers[0]->region.flags & SHMC_GUARD;
        text_copy(info.device, sizeof(info.device), shmc_buffer_device(ch->buffers[0]));
        memset(ret, 0, info.struct_size);
        memcpy(ret, &info, min_u64(info.struct_size, sizeof(info)));
        return 0;
}

int shmc_channel_get_info(shmc_channel *ch, struct shmc_channel_info *info) {
        return LIBRARY_CALL(get_info, ch, info);
}

static int get_fd(shmc_channel *ch, struct error *error) {
        return check_channel(ch, error) ?: waiting_get_fd(ch, error);
}

int shmc_channel_get_fd(shmc_channel *ch) {
        return LIBRARY_CALL(get_fd, ch);
}

/* From now on the end's place may be another's, so it writes no more to the areas. */
static void mark_gone(shmc_channel *ch) {
        if (ch->is_gone)
                return;
        ch->is_gone = true;
        if (ch->sender)
                ch->sender_area->gone = ch->shape.number;
        else
                ch->receiver.seat->members[ch->receiver.member].is_gone = true;
}

static int shut_down(shmc_channel *ch, struct error *error) {
        int r = check_channel(ch, error);

        if (r < 0)
                return r;
        LOCKED(&ch->lock);

        if (ch->is_shut_down)
                return 0;
        ch->is_shut_down = true;
        if (ch->sender)
                ch->sender_area->closed = ch->shape.number;
        else
                receiver_leave(&ch->receiver, clock_nsec(CLOCK_MONOTONIC));
        if (ch->sender || receiver_owes_wake_up(&ch->receiver))
                bell_ring(ch->far_bell);
        if (ch->sender && !frames_are_held(ch))
                mark_gone(ch);
        waiting_wake_sleepers(ch);
        waiting_note_change(ch);
        return 0;
}

int shmc_channel_shutdown(shmc_channel *ch) {
        return LIBRARY_CALL(shut_down, ch);
}

/* Does nothing in a forked child, whose list is empty. */
static void finish_closing(shmc_buffer *first) {
        shmc_channel *found = NULL;

        pthread_mutex_lock(&process_lock);
        LIST_FOREACH (shmc_channel, ch, &channels, link)
                if (ch->closing_buffer == first)
                        found = ch;
        pthread_mutex_unlock(&process_lock);
        if (!found)
                return;
        frames_release_all(found);
        mark_gone(found);
        channel_free(found);
}

shmc_channel *shmc_channel_close(shmc_channel *ch) {
        NO_CANCELLATION;
        int saved_errno = errno; /* this runs on error paths */
        struct error ignored;
        shmc_buffer *first;
        struct waits waits;

        if (shut_down(ch, &ignored) < 0)
                return NULL;
        first = ch->buffers[0];
        pthread_mutex_lock(&process_lock);
        ch->closing_buffer = first;
        pthread_mutex_unlock(&process_lock);

        waits.n = 0;
        if (!work_defers(&waits, first, finish_closing))
                finish_closing(first);
        errno = saved_errno;
        return NULL;
}
