/* SPDX-License-Identifier: MIT */

/* Sending frames, and finding the slots that no receiver needs any more. */

#include "client/lib/channel/sender.h"

/* Puts the slots of the last frames on the sent list, and returns how many the ring has whole. */
static uint32_t adopt_frames(struct sender *sender, uint64_t head) {
        uint32_t n = 0;

        for (; n < min_u64(head, sender->n_slots); n++) {
                uint64_t word = sender->area->ring[ring_index(sender->n_slots, head - n)].word;
                uint32_t slot = ring_word_slot(word);

                if (ring_word_sequence(word) != head - n || slot >= sender->n_slots ||
                    sender->slots[slot].sequence != 0)
                        break;
                sender->slots[slot].sequence = head - n;
                list_prepend(&sender->sent, &sender->slots[slot].link);
        }
        return n;
}

static bool is_plausible(uint64_t sequence) {
        return sequence < AREA_SEQUENCE_LIMIT / 2;
}

/* For when a predecessor has left no frame, or has ruined the ring. */
static uint64_t highest_cursor(const struct sender *sender) {
        uint64_t highest = 0;

        for (size_t i = 0; sender->ordinal > 1 && i < sender->n_peers; i++) {
                uint64_t cursor = sender->peers[i].area->cursor;

                if (is_plausible(cursor))
                        highest = max_u64(highest, cursor);
        }
        return highest;
}

void sender_start(struct sender *sender) {
        struct sender_area *area = sender->area;
        uint64_t head = ring_head(area, sender->n_slots, 0);
        uint32_t n_frames;

        list_init(&sender->free);
        list_init(&sender->sent);
        for (uint32_t i = 0; i < sender->n_slots; i++) {
                sender->slots[i].sequence = 0;
                list_init(&sender->slots[i].link);
        }
        n_frames = is_plausible(head) ? adopt_frames(sender, head) : 0;
        if (n_frames == 0)
                head = highest_cursor(sender);
        /* Any other slot can only be held, which the seats tell. */
        for (uint32_t i = sender->n_slots; i-- > 0;)
                if (sender->slots[i].sequence == 0)
                        list_prepend(sender->ordinal == 1 ? &sender->free : &sender->sent,
                                     &sender->slots[i].link);
        for (uint32_t i = 0; i < ring_size(sender->n_slots); i++)
                if (n_frames == 0 || ring_word_sequence(area->ring[i].word) > head)
                        area->ring[i].word = 0;

        sender->forgotten = max_u64(min_u64(area->forgotten, head), head - n_frames);
        area->forgotten = sender->forgotten;
        area->retired = sender->retired = min_u64(area->retired, head);
        area->head = sender->head = head;
        area->is_latest = sender->is_latest;
        area->started = sender->ordinal;
}

static bool has_receiver(const struct sender *sender) {
        for (size_t i = 0; i < sender->n_peers; i++)
                if (sender->peers[i].area->active)
                        return true;
        return false;
}

struct demand {
        uint64_t taken; /* by all who take every frame */
        bool keeps_newest;
};

/* Returns false if all frames must stay, for the next receiver that opens. */
static bool find_demand(const struct sender *sender, struct demand *ret) {
        const struct seat_area *active_seat = NULL;

        ret->taken = sender->head;
        ret->keeps_newest = sender->is_latest && sender->n_slots >= PROTO_SLOTS_FOR_LATEST(1);
        for (size_t i = 0; i < sender->n_peers; i++) {
                const struct peer *peer = &sender->peers[i];

                if (!peer->area->active)
                        continue;
                active_seat = peer->area;
                if (peer->is_latest)
                        ret->keeps_newest = true;
                else
                        ret->taken = min_u64(ret->taken, peer->area->cursor);
        }
        /* Checked again: while that seat is active, none that has left was the only receiver. */
        return sender->is_latest || (active_seat && active_seat->active);
}

static bool pins(uint64_t word, uint32_t slot) {
        return word != 0 && ring_word_slot(word) == slot;
}

static void free_unless_held(struct sender *sender, struct sender_slot *candidate) {
        uint32_t slot = (uint32_t)(candidate - sender->slots);

        for (size_t i = 0; i < sender->n_peers; i++) {
                const struct seat_area *area = sender->peers[i].area;

                if (sender->peers[i].is_latest
                            ? pins(area->pins[0], slot) || pins(area->pins[1], slot)
                            : hold_word_holder(area->holds[slot]) != 0)
                        return;
        }
        list_append(&sender->free, &candidate->link);
}

static void raise_to(_Atomic uint64_t *shared, uint64_t *own, uint64_t value) {
        if (value > *own)
                *shared = *own = value;
}

/* It says what it is about to give up before it looks at the roster and the pins. So a receiver
 * that joins or pins meanwhile is either seen here, or sees that it came too late. */
static int reclaim(struct sender *sender) {
        struct sender_slot *newest = NULL;
        struct demand demand;

        if (sender->is_incomplete || !find_demand(sender, &demand))
                return -EAGAIN;
        raise_to(&sender->area->forgotten, &sender->forgotten, demand.taken);
        raise_to(&sender->area->retired, &sender->retired, sub_saturating(sender->head, 1));
        if (sender_is_outdated(sender))
                return -ERESTART;

        LIST_FOREACH (struct sender_slot, slot, &sender->sent, link) {
                if (slot->sequence > demand.taken)
                        break;
                if (slot->sequence == sender->head && sender->head > 0)
                        newest = slot;
                else
                        free_unless_held(sender, slot);
        }

        /* It goes last, so that a SHMC_LATEST receiver that opens later usually finds it. */
        if (newest && !demand.keeps_newest && list_is_empty(&sender->free)) {
                raise_to(&sender->area->retired, &sender->retired, sender->head);
                if (sender_is_outdated(sender))
                        return -ERESTART;
                free_unless_held(sender, newest);
        }
        return list_is_empty(&sender->free) ? -EAGAIN : 0;
}

int sender_prepare(struct sender *sender) {
        if (sender_is_outdated(sender))
                return -ERESTART;
        if (list_is_empty(&sender->free))
                return reclaim(sender);
        return sender->is_latest || has_receiver(sender) || sender->is_incomplete ? 0 : -EAGAIN;
}

uint32_t sender_acquire(struct sender *sender) {
        struct sender_slot *slot = CONTAINER_OF(sender->free.next, struct sender_slot, link);

        list_remove(sender->free.next);
        return (uint32_t)(slot - sender->slots);
}

void sender_put_back(struct sender *sender, uint32_t slot) {
        list_prepend(&sender->free, &sender->slots[slot].link);
}

uint64_t sender_send(struct sender *sender, uint32_t slot, uint64_t size, uint64_t meta_size) {
        uint64_t sequence = ++sender->head;
        struct ring_entry *entry = &sender->area->ring[ring_index(sender->n_slots, sequence)];

        sender->slots[slot].sequence = sequence;
        list_append(&sender->sent, &sender->slots[slot].link);

        atomic_store_explicit(&entry->size, size, memory_order_release);
        atomic_store_explicit(&entry->meta_size, meta_size, memory_order_release);
        atomic_store_explicit(&entry->ordinal, sender->ordinal, memory_order_release);
        entry->word = ring_word(sequence, slot);
        atomic_store_explicit(&sender->area->head, sequence, memory_order_release);
        return sequence;
}

bool sender_owes_wake_up(struct sender *sender) {
        bool owes = sender->is_incomplete;

        for (size_t i = 0; i < sender->n_peers; i++) {
                struct peer *peer = &sender->peers[i];
                uint64_t n_waits = peer->area->n_waits;

                owes |= n_waits != peer->n_served;
                peer->n_served = n_waits;
        }
        return owes;
}

void sender_ask_for_wake_up(struct sender *sender) {
        /* First, since a receiver that leaves from now on rings, and so has this called again. */
        sender->area->n_waits++;
        sender->area->lacks_receiver = !sender->is_latest && !has_receiver(sender);
}
