/* SPDX-License-Identifier: MIT */

/* Public calls: acquiring, sending, receiving and releasing frames. Their usual paths, with
 * the usual failures, format no text and reach no cancellation point. */

#include <inttypes.h>

#include "client/lib/channel/frame.h"
#include "client/lib/channel/peers.h"
#include "client/lib/channel/wait.h"
#include "client/lib/memory/work.h"

/* How long the daemon is given to introduce a receiver for which the mailbox had no room. */
#define INTRODUCTION_USEC (250 * USEC_PER_MSEC)

static const char *sentence_for(const shmc_channel *ch, int code) {
        switch (code) {
        case -EAGAIN:
                return ch->sender ? "the channel has no free slot, or no receiver: shmctl channels "
                                    "shows who holds it up"
                                  : "the channel has no frame for this receiver";
        case -EPIPE:
                return "the channel's sender has closed it";
        case -ECONNRESET:
                return "the channel's sender has died: receive again to wait for a successor";
        case -EBADMSG:
                return "the channel's sender described a frame that cannot be, which was passed "
                       "over";
        case -ESHUTDOWN:
                return "this end of the channel has been shut down";
        case -ESTALE:
                return "the channel is gone, because its card lost its memory, or shmd was stopped "
                       "or lost its keeper: close it and open it again";
        default:
                return NULL; /* whoever failed has said why */
        }
}

/* A constant sentence cannot have marks. */
static int explain_with_name(int code, struct error *error) {
        if (code == -E2BIG)
                return fail(error, code,
                            "a `SHMC_LATEST` receiver can hold two frames: release one first");
        return fail(error, code, "the wait was ended by a signal, or by `should_stop()`");
}

static int conclude(const shmc_channel *ch, int r) {
        const char *sentence = r < 0 ? sentence_for(ch, r) : NULL;

        if (r == -E2BIG || r == -EINTR)
                return LIBRARY_CALL(explain_with_name, r);
        return sentence ? library_fail_constant(r, sentence) : r;
}

static int check_usable(const shmc_channel *ch) {
        return ch->is_shut_down ? -ESHUTDOWN : channel_is_stale(ch) ? -ESTALE : 0;
}

static struct frame *frame_of(struct shmc_frame *f) {
        return CONTAINER_OF(f, struct frame, public);
}

static int explain_frame(const struct frame *frame, struct error *error) {
        if (!frame)
                return library_fail_null("the frame", error);
        return connection_check(frame->channel->c, error)
                       ?: fail(error, -EINVAL, "the frame has been sent or released already");
}

static bool is_held(const struct frame *frame) {
        return frame && !connection_is_inherited(frame->channel->c) && frame->state == FRAME_HELD;
}

static int check_frame(const struct frame *frame) {
        return is_held(frame) ? 0 : LIBRARY_CALL(explain_frame, frame);
}

static void set_state(struct frame *frame, unsigned state) {
        atomic_store_explicit(&frame->state, state, memory_order_release);
}

static struct shmc_frame *hand_out(shmc_channel *ch, const struct delivery *delivery) {
        struct frame *frame = &ch->frames[delivery->slot];
        uint64_t offset;
        const shmc_buffer *b = slot_buffer(ch, delivery->slot, &offset);

        frame->sequence = delivery->sequence;
        frame->public = (struct shmc_frame){
                .address = (void *)(b->region.address + offset),
                .size = delivery->size,
                .meta = (char *)ch->sender_area + meta_offset(ch->shape.n_slots, delivery->slot),
                .meta_size = delivery->meta_size,
                .sequence = delivery->sequence,
                .n_skipped = delivery->n_skipped,
        };
        set_state(frame, FRAME_HELD);
        return &frame->public;
}

/* A receiver needs no lock for this, so a thread that polls does not hold up one that releases. */
static void give_back(struct frame *frame) {
        shmc_channel *ch = frame->channel;
        uint64_t sequence = frame->sequence;

        set_state(frame, FRAME_AWAY);
        if (ch->sender) {
                LOCKED(&ch->lock);

                sender_put_back(ch->sender, frame_slot(frame));
                waiting_wake_sleepers(ch);
                waiting_note_change(ch);
        } else {
                receiver_release(&ch->receiver, frame_slot(frame), sequence);
                if (receiver_owes_wake_up_for(&ch->receiver, sequence))
                        bell_ring(ch->far_bell);
        }
}

static bool work_is_over(const shmc_channel *ch, void *stream) {
        NO_CANCELLATION;

        return work_on_stream_has_ended(ch->buffers[0], (unsigned)ch->local_device, stream);
}

/* Their streams may be gone by now, so this waits for the whole card, once for each. */
static void catch_up(shmc_channel *ch) {
        if (!ch->has_deferred || !atomic_exchange(&ch->has_deferred, false))
                return;
        for (uint32_t i = 0; i < ch->shape.n_slots; i++) {
                struct frame *frame = &ch->frames[i];
                __typeof__(frame->state + 0) deferred = FRAME_DEFERRED;

                if (!atomic_compare_exchange_strong(&frame->state, &deferred, FRAME_HELD))
                        continue;
                if (!work_is_over(ch, NULL)) {
                        frame->state = FRAME_DEFERRED;
                        ch->has_deferred = true;
                        return;
                }
                give_back(frame);
        }
}

struct shmc_frame *shmc_frame_release(struct shmc_frame *f) {
        struct frame *frame = frame_of(f);
        int saved_errno = errno; /* this runs on error paths */
        shmc_channel *ch;

        if (!is_held(frame))
                return NULL;
        ch = frame->channel;
        if (!ch->waits_for_card || work_is_over(ch, f->stream)) {
                give_back(frame);
                catch_up(ch);
        } else {
                frame->state = FRAME_DEFERRED;
                ch->has_deferred = true;
        }
        errno = saved_errno;
        return NULL;
}

void frames_release_all(shmc_channel *ch) {
        for (uint32_t i = 0; i < ch->shape.n_slots; i++)
                if (ch->frames[i].state != FRAME_AWAY)
                        give_back(&ch->frames[i]);
}

bool frames_are_held(const shmc_channel *ch) {
        for (uint32_t i = 0; i < ch->shape.n_slots; i++)
                if (ch->frames[i].state != FRAME_AWAY)
                        return true;
        return false;
}

static int try_acquire(shmc_channel *ch, struct shmc_frame **ret) {
        int r = check_usable(ch) ?: peers_prepare(ch);

        if (r >= 0)
                *ret = hand_out(ch, &(struct delivery){ .slot = sender_acquire(ch->sender),
                                                        .size = ch->shape.slot_size });
        return r;
}

static int try_receive(shmc_channel *ch, struct shmc_frame **ret) {
        struct delivery delivery;
        bool has_freed = false;
        int r = check_usable(ch) ?: receiver_take(&ch->receiver, &delivery, &has_freed);

        if (r >= 0)
                *ret = hand_out(ch, &delivery);
        if (has_freed && receiver_owes_wake_up(&ch->receiver))
                bell_ring(ch->far_bell);
        return r;
}

static int try_once(shmc_channel *ch, struct shmc_frame **ret) {
        return ch->sender ? try_acquire(ch, ret) : try_receive(ch, ret);
}

/* The descriptor's level is left alone while the caller goes on waiting. */
static int attempt(shmc_channel *ch, struct shmc_frame **ret) {
        LOCKED(&ch->lock);
        int r = try_once(ch, ret);

        if (r != -EAGAIN)
                waiting_note_change(ch);
        return r;
}

static int last_attempt(shmc_channel *ch, struct shmc_frame **ret, bool *ret_is_incomplete) {
        LOCKED(&ch->lock);
        int r = try_once(ch, ret);

        waiting_note_change(ch);
        *ret_is_incomplete = ch->sender && ch->sender->is_incomplete;
        /* Lowering the level may have shown that the keeper has gone. */
        return r == -EAGAIN && ch->is_stale ? -ESTALE : r;
}

static int explain_call(const shmc_channel *ch, struct shmc_frame **ret, struct error *error) {
        if (!ch || !ret)
                return library_fail_null(ch ? "the place for the result" : "the channel", error);
        return connection_check(ch->c, error)
                       ?: fail(error, -EINVAL,
                               ch->sender
                                       ? "this end of the channel is its sender, and cannot receive"
                                       : "this end of the channel is a receiver: open it with "
                                         "`SHMC_SEND` to acquire");
}

static int get_frame(shmc_channel *ch, bool as_sender, uint64_t wait_usec,
                     struct shmc_frame **ret) {
        bool is_incomplete = false;
        int r;

        if (!ch || !ret || connection_is_inherited(ch->c) || !ch->sender == as_sender)
                return LIBRARY_CALL(explain_call, ch, ret);
        catch_up(ch);
        r = wait_usec > 0 ? attempt(ch, ret) : -EAGAIN;
        if (r == -EAGAIN && wait_usec > 0)
                r = waiting_repeat(ch, wait_usec, attempt, ret);
        if (r == -EAGAIN)
                r = last_attempt(ch, ret, &is_incomplete);
        if (r == -EAGAIN && is_incomplete && wait_usec < INTRODUCTION_USEC)
                r = waiting_repeat(ch, INTRODUCTION_USEC, attempt, ret);
        return conclude(ch, r);
}

int shmc_channel_acquire(shmc_channel *ch, uint64_t wait_usec, struct shmc_frame **ret) {
        return get_frame(ch, true, wait_usec, ret);
}

int shmc_channel_receive(shmc_channel *ch, uint64_t wait_usec, struct shmc_frame **ret) {
        return get_frame(ch, false, wait_usec, ret);
}

static int wait_for_stream(const struct frame *frame, struct error *error) {
        const shmc_channel *ch = frame->channel;

        return work_wait_for_stream(ch->buffers[0], (unsigned)ch->local_device,
                                    frame->public.stream, error);
}

int shmc_frame_wait(struct shmc_frame *f) {
        const struct frame *frame = frame_of(f);
        int r = check_frame(frame);

        return r >= 0 && frame->channel->waits_for_card ? LIBRARY_CALL(wait_for_stream, frame) : r;
}

static int explain_send(const struct frame *frame, struct error *error) {
        const struct shmc_frame *f = &frame->public;
        const shmc_channel *ch = frame->channel;

        if (!ch->sender)
                return fail(error, -EINVAL, "a received frame cannot be sent: release it");
        if (f->meta_size > SHMC_FRAME_META_MAX)
                return fail(error, -EINVAL, "a frame's meta_size can be up to %d, not %" PRIu64,
                            SHMC_FRAME_META_MAX, f->meta_size);
        return fail(error, -EINVAL,
                    "a frame's size can be up to the channel's slot_size, %" PRIu64
                    ", not %" PRIu64,
                    ch->shape.slot_size, f->size);
}

static int publish(struct frame *frame) {
        struct shmc_frame *f = &frame->public;
        shmc_channel *ch = frame->channel;
        LOCKED(&ch->lock);
        int r = check_usable(ch);

        if (r < 0)
                return r;
        f->sequence = sender_send(ch->sender, frame_slot(frame), f->size, f->meta_size);
        set_state(frame, FRAME_AWAY);
        /* If this fails the bell is rung anyway, and the next acquire says why. */
        if (sender_is_outdated(ch->sender))
                peers_update(ch);
        if (sender_owes_wake_up(ch->sender))
                bell_ring(ch->far_bell);
        /* The frame before is no longer the newest. */
        waiting_wake_sleepers(ch);
        waiting_note_change(ch);
        return 0;
}

int shmc_frame_send(struct shmc_frame *f) {
        struct frame *frame = frame_of(f);
        int r = check_frame(frame);
        const shmc_channel *ch;

        if (r < 0)
                return r;
        ch = frame->channel;
        if (!ch->sender || f->size > ch->shape.slot_size || f->meta_size > SHMC_FRAME_META_MAX)
                return LIBRARY_CALL(explain_send, frame);
        if (ch->waits_for_card && (r = LIBRARY_CALL(wait_for_stream, frame)) < 0)
                return r;
        return conclude(ch, publish(frame));
}

static int copy(const struct frame *frame, uint64_t offset, void *data, size_t size, bool write,
                struct error *error) {
        const shmc_channel *ch = frame->channel;
        uint64_t start, limit = ch->shape.slot_size;
        shmc_buffer *b = slot_buffer(ch, frame_slot(frame), &start);

        if (write && !ch->sender)
                return fail(error, -EACCES, "a received frame is read-only");
        if (!ch->sender)
                limit = min_u64(limit, frame->public.size);
        if (!range_within(offset, size, limit))
                return fail(error, -ERANGE,
                            "%zu bytes at offset %" PRIu64
                            " are not within the frame, which has %" PRIu64,
                            size, offset, limit);
        if (size == 0)
                return 0;
        if (!data)
                return library_fail_null("the data", error);
        return b->mapping->device->transfer(
                &b->mapping->hal,
                HAL_TRANSFER(write ? HAL_WRITE : HAL_READ, b->offset + start + offset, size, data),
                error);
}

int shmc_frame_read(struct shmc_frame *f, uint64_t offset, void *data, size_t size) {
        return check_frame(frame_of(f))
                       ?: LIBRARY_CALL(copy, frame_of(f), offset, data, size, false);
}

int shmc_frame_write(struct shmc_frame *f, uint64_t offset, const void *data, size_t size) {
        return check_frame(frame_of(f))
                       ?: LIBRARY_CALL(copy, frame_of(f), offset, (void *)data, size, true);
}
