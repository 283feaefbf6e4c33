/* SPDX-License-Identifier: MIT */

/* Taking and releasing frames, and telling where one sender's frames end. */

#include "client/lib/channel/receiver.h"

/* A try fails only if another end made progress, but a faulty one must not keep this one looping.
 */
#define TRIES_MAX 4096

/* The next frame, as it was read once. */
struct offer {
        uint64_t cursor, word, size, meta_size, ordinal;
};

static void raise_to(_Atomic uint64_t *word, uint64_t value) {
        uint64_t old = *word;

        for (int i = 0; old < value && i < TRIES_MAX; i++)
                if (atomic_compare_exchange_strong(word, &old, value))
                        break;
}

/* Moves the cursor to where frames are. The sender may have reused slots before it saw this seat,
 * or its predecessor have ruined the ring. Returns whether that frees any. */
static bool find_place(struct receiver *receiver) {
        struct seat_area *seat = receiver->seat;
        uint64_t cursor = seat->cursor, forgotten = receiver->sender->forgotten;
        uint64_t head = ring_head(receiver->sender, receiver->n_slots, 0);

        forgotten = min_u64(forgotten, head);
        if (cursor > head && atomic_compare_exchange_strong(&seat->cursor, &cursor, forgotten))
                seat->skipped = 0;
        if (receiver->is_latest || cursor >= forgotten)
                return false;
        raise_to(&seat->skipped, forgotten);
        raise_to(&seat->cursor, forgotten);
        return true;
}

bool receiver_start(struct receiver *receiver) {
        uint64_t n_ended = receiver->roster->n_ended;

        receiver->started = receiver->sender->started;
        receiver->ordinal = n_ended + (n_ended == 0 || receiver->started > n_ended);
        return find_place(receiver) || receiver->sender->lacks_receiver;
}

/* Whether a sender has started since the cursor was last found to be in its place. */
static bool has_new_sender(const struct receiver *receiver) {
        return receiver->sender->started != receiver->started;
}

static bool find_offer(const struct receiver *receiver, struct offer *ret) {
        uint64_t cursor = receiver->seat->cursor, sequence = cursor + 1;
        const struct ring_entry *entry;

        ret->cursor = cursor;
        ret->word = 0;
        if (receiver->is_latest) {
                sequence = ring_head(receiver->sender, receiver->n_slots, cursor);
                if (sequence <= cursor)
                        return false;
        }
        entry = &receiver->sender->ring[ring_index(receiver->n_slots, sequence)];
        ret->word = entry->word;
        /* The newest may have been overwritten by a newer one since the head was read. */
        if (receiver->is_latest ? ring_word_sequence(ret->word) < sequence
                                : ring_word_sequence(ret->word) != sequence)
                return false;
        ret->size = entry->size;
        ret->meta_size = entry->meta_size;
        ret->ordinal = entry->ordinal;
        return true;
}

static bool has_ended(const struct receiver *receiver) {
        return receiver->roster->n_ended >= receiver->ordinal ||
               receiver->sender->closed == receiver->ordinal;
}

static bool has_successor(const struct receiver *receiver) {
        uint64_t n_ended = receiver->roster->n_ended;

        return n_ended > receiver->ordinal ||
               (n_ended == receiver->ordinal && receiver->sender->started > n_ended);
}

enum next {
        NEXT_NOTHING,
        NEXT_FRAME,
        NEXT_ENDING,
        NEXT_UNKNOWN /* look again */
};

static enum next look(struct receiver *receiver, struct offer *ret) {
        bool had_ended;

        if (receiver->was_told && has_successor(receiver)) {
                receiver->was_told = false;
                receiver->ordinal++;
        }
        /* Before the ring, or the last frames could be missed. */
        had_ended = has_ended(receiver);
        if (find_offer(receiver, ret)) {
                /* Frames that were handed on may be those of an earlier sender. */
                if (!receiver->has_begun && !receiver->is_latest && ret->ordinal > 0)
                        receiver->ordinal = min_u64(receiver->ordinal, ret->ordinal);
                if (ret->ordinal <= receiver->ordinal || !has_ended(receiver))
                        return NEXT_FRAME;
                /* That ordinal may be a later frame's, and then pin() refuses this one. */
                if (receiver->is_latest &&
                    receiver->sender->retired >= ring_word_sequence(ret->word))
                        return NEXT_FRAME;
                if (receiver->was_told && has_successor(receiver))
                        return NEXT_UNKNOWN;
                had_ended = true;
        }
        /* If the pool has moved on, the entry may be a later frame's. */
        if (receiver->seat->cursor != ret->cursor)
                return NEXT_UNKNOWN;
        return had_ended ? NEXT_ENDING : NEXT_NOTHING;
}

static int tell_ending(struct receiver *receiver) {
        uint64_t ordinal = receiver->ordinal, n_ended = receiver->roster->n_ended;

        receiver->has_begun = true;
        if (n_ended >= ordinal && (receiver->roster->died >> ordinal % AREA_ENDINGS_KEPT & 1 ||
                                   n_ended - ordinal >= AREA_ENDINGS_KEPT)) {
                receiver->was_told = false;
                receiver->ordinal++;
                return -ECONNRESET;
        }
        receiver->was_told = true;
        return -EPIPE;
}

static bool makes_sense(const struct receiver *receiver, const struct offer *offer) {
        return ring_word_slot(offer->word) < receiver->n_slots &&
               offer->size <= receiver->slot_size && offer->meta_size <= PROTO_META_MAX;
}

/* Whether @hold is another member's, on a frame that was skipped. That member is about to drop it.
 */
static bool holds_skipped_frame(const struct receiver *receiver, uint64_t hold) {
        return hold_word_holder(hold) != receiver->member + 1 &&
               hold_word_sequence(hold) <= receiver->seat->skipped;
}

/* One store makes the frame a member's, and any member then moves the cursor past it. So one that
 * stops or dies in between holds up nothing but that frame. */
static int claim(struct receiver *receiver, const struct offer *offer) {
        uint64_t cursor = offer->cursor, sequence = cursor + 1;
        int r = -EBADMSG;

        if (makes_sense(receiver, offer)) {
                _Atomic uint64_t *hold = &receiver->seat->holds[ring_word_slot(offer->word)];
                uint64_t old = *hold, own = hold_word(sequence, receiver->member + 1);

                if (hold_word_sequence(old) >= sequence) {
                        r = -ERESTART;
                } else if (hold_word_holder(old) == 0 || holds_skipped_frame(receiver, old)) {
                        /* A late member may be the cause, and the frame still nobody's. */
                        if (!atomic_compare_exchange_strong(hold, &old, own))
                                return -ERESTART;
                        r = 0;
                }
                /* The sender may have seen the cursor pass before the hold was there. */
                if (r == 0 && receiver->seat->skipped >= sequence) {
                        atomic_compare_exchange_strong(hold, &own, hold_word(sequence, 0));
                        r = -ERESTART;
                }
        }
        if (!atomic_compare_exchange_strong(&receiver->seat->cursor, &cursor, sequence) && r < 0)
                return -ERESTART;
        return r;
}

/* The sender never waits for this, so the pin counts only if it came in time. */
static int pin(struct receiver *receiver, const struct offer *offer) {
        struct seat_area *seat = receiver->seat;
        uint64_t sequence = ring_word_sequence(offer->word);
        size_t place = seat->pins[0] != 0;
        uint64_t other = seat->pins[!place];
        int r = 0;

        seat->pins[place] = offer->word;
        if (receiver->sender->retired >= sequence)
                r = -ERESTART;
        else if (!makes_sense(receiver, offer) ||
                 (other != 0 && ring_word_slot(other) == ring_word_slot(offer->word)))
                r = -EBADMSG;
        if (r < 0)
                seat->pins[place] = 0;
        /* Only a frame from before this receiver opened can be retired without a newer one. */
        if (r != -ERESTART || ring_head(receiver->sender, receiver->n_slots, sequence) == sequence)
                atomic_store_explicit(&seat->cursor, sequence, memory_order_release);
        return r;
}

int receiver_take(struct receiver *receiver, struct delivery *ret, bool *ret_has_freed) {
        *ret_has_freed = false;
        if (receiver->is_latest && receiver->seat->pins[0] && receiver->seat->pins[1])
                return -E2BIG;

        for (int i = 0; i < TRIES_MAX; i++) {
                struct offer offer;
                enum next next = look(receiver, &offer);
                int r;

                if (next == NEXT_NOTHING && has_new_sender(receiver)) {
                        receiver->started = receiver->sender->started;
                        *ret_has_freed |= find_place(receiver);
                        continue;
                }
                if (next == NEXT_UNKNOWN)
                        continue;
                if (next != NEXT_FRAME)
                        return next == NEXT_ENDING ? tell_ending(receiver) : -EAGAIN;
                r = receiver->is_latest ? pin(receiver, &offer) : claim(receiver, &offer);
                *ret_has_freed |= r < 0;
                if (r == -ERESTART)
                        continue;

                /* Only now: an ending from before it opened is not owed without that frame. */
                if (r == 0 && receiver->is_latest && !receiver->has_begun && offer.ordinal > 0)
                        receiver->ordinal = min_u64(receiver->ordinal, offer.ordinal);
                receiver->has_begun = true;
                *ret = (struct delivery){
                        .slot = ring_word_slot(offer.word),
                        .sequence = ring_word_sequence(offer.word),
                        .size = offer.size,
                        .meta_size = offer.meta_size,
                        .n_skipped = ring_word_sequence(offer.word) - offer.cursor - 1,
                };
                return r;
        }
        return -EAGAIN;
}

bool receiver_is_ready(struct receiver *receiver) {
        struct offer offer;

        if (look(receiver, &offer) != NEXT_NOTHING)
                return true;
        /* After a ruined ring, frames may be elsewhere than at the cursor. */
        return has_new_sender(receiver) &&
               offer.cursor != ring_head(receiver->sender, receiver->n_slots, 0);
}

void receiver_release(struct receiver *receiver, uint32_t slot, uint64_t sequence) {
        struct seat_area *seat = receiver->seat;

        if (receiver->is_latest)
                seat->pins[seat->pins[0] != ring_word(sequence, slot)] = 0;
        else
                seat->holds[slot] = hold_word(sequence, 0);
}

void receiver_leave(struct receiver *receiver, uint64_t now_nsec) {
        receiver->seat->members[receiver->member].head =
                ring_head(receiver->sender, receiver->n_slots, 0);
        receiver->seat->members[receiver->member].left_at = now_nsec;
        receiver->seat->active &= ~(UINT64_C(1) << receiver->member);
}

/* Whether the sender keeps that frame's slot anyway. It looks at the seats again when it has sent a
 * newer one, and is woken when this receiver leaves. */
static bool stays_as_newest(const struct receiver *receiver, uint64_t sequence) {
        bool keeps_newest = receiver->is_latest
                                    ? receiver->seat->active != 0
                                    : receiver->sender->is_latest &&
                                              receiver->n_slots >= PROTO_SLOTS_FOR_LATEST(1);

        return keeps_newest && ring_head(receiver->sender, receiver->n_slots, sequence) == sequence;
}

bool receiver_owes_wake_up(struct receiver *receiver) {
        uint64_t n_waits = receiver->sender->n_waits;

        if (n_waits == atomic_load_explicit(&receiver->n_served, memory_order_relaxed))
                return false;
        atomic_store_explicit(&receiver->n_served, n_waits, memory_order_relaxed);
        return true;
}

bool receiver_owes_wake_up_for(struct receiver *receiver, uint64_t sequence) {
        return receiver->sender->n_waits !=
                       atomic_load_explicit(&receiver->n_served, memory_order_relaxed) &&
               !stays_as_newest(receiver, sequence) && receiver_owes_wake_up(receiver);
}
