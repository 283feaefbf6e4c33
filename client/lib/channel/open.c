/* SPDX-License-Identifier: MIT */

/* Public call: opening an end of a channel. */

#include <string.h>

#include "base/text.h"
#include "client/lib/alloc.h"
#include "client/lib/channel/life.h"
#include "client/lib/channel/peers.h"
#include "client/lib/channel/wait.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/work.h"

#define DEFAULT_N_SLOTS 8
#define OWN_FLAGS (PROTO_POPULATE | PROTO_LIBRARY_FLAGS | SHMC_INTERRUPTIBLE)

_Static_assert(PROTO_META_MAX == SHMC_FRAME_META_MAX && PROTO_SLOTS_MAX <= SHMC_BATCH_MAX,
               "the protocol has room for what the header promises");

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
        void *area = NULL;

        if (fetch_file(ch, file, &fd, error) >= 0)
                area_map(fd, size, writable, &area, error);
        return area;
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
            !(*ret = channel_handle_new(&call, &attempt->shape, attempt->flags)))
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
                channel_handle_free(ch);
                return r;
        }
        start(ch);
        *ret = ch;
        return 0;
}

static int open_channel(shmc *c, const char *name, const struct shmc_channel_options *given,
                        shmc_channel **ret, struct error *error) {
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

        work_catch_up();
        r = join(c, &attempt, ret, error);
        buffers_release(attempt.n_buffers, attempt.buffers);
        return r;
}

int shmc_channel_open(shmc *c, const char *name, const struct shmc_channel_options *options,
                      shmc_channel **ret) {
        return LIBRARY_CALL(open_channel, c, name, options, ret);
}
