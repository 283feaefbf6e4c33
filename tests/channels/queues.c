/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "tests/channels/queues.h"

/* Of the exact size, so that a sanitizer sees an access past the end. */
static void *area_new(size_t size) {
        void *area;

        if (posix_memalign(&area, _Alignof(struct sender_area), size) != 0)
                abort();
        return memset(area, 0, size);
}

static void update_peers(struct queues *q) {
        struct sender *sender = &q->sender;

        sender->version = q->roster.version;
        sender->n_peers = 0;
        for (size_t i = 0; i < QUEUES_N_SEATS; i++)
                if (q->roster.seats[i] != 0)
                        sender->peers[sender->n_peers++] =
                                (struct peer){ i + 1, q->seats[i], .is_latest = q->is_latest[i] };
}

static void start_sender(struct queues *q, bool is_latest) {
        q->sender = (struct sender){ &q->roster, q->area, q->n_slots, q->roster.n_ended + 1,
                                     .is_latest = is_latest };
        update_peers(q);
        sender_start(&q->sender);
}

struct queues *queues_new(uint32_t n_slots, bool sender_is_latest) {
        struct queues *q = area_new(sizeof(*q));

        q->n_slots = n_slots;
        q->area = area_new(sender_area_size(n_slots));
        start_sender(q, sender_is_latest);
        return q;
}

void queues_free(struct queues *q) {
        for (size_t i = 0; i < QUEUES_N_SEATS; i++)
                free(q->seats[i]);
        free(q->area);
        free(q);
}

void queues_join(struct queues *q, size_t seat, uint32_t member, bool is_latest,
                 struct receiver *ret) {
        if (member == 0) {
                free(q->seats[seat]);
                q->seats[seat] = area_new(seat_area_size(q->n_slots));
                q->seats[seat]->cursor =
                        sub_saturating(ring_head(q->area, q->n_slots, 0), is_latest);
                q->is_latest[seat] = is_latest;
        }
        q->seats[seat]->active |= UINT64_C(1) << member;
        q->roster.seats[seat] = seat + 1;
        q->roster.version++;

        *ret = (struct receiver){ &q->roster, q->area, q->seats[seat],        QUEUES_SLOT_SIZE,
                                  q->n_slots, member,  .is_latest = is_latest };
        receiver_start(ret);
}

void queues_remove_seat(struct queues *q, size_t seat) {
        q->roster.seats[seat] = 0;
        q->roster.version++;
}

void queues_kill_sender(struct queues *q) {
        uint64_t ordinal = q->roster.n_ended + 1;

        q->area->started = q->area->gone = ordinal;
        q->area->closed = 0;
        q->roster.died |= UINT64_C(1) << ordinal % AREA_ENDINGS_KEPT;
        q->roster.n_ended = ordinal;
        q->roster.version++;
        start_sender(q, q->sender.is_latest);
}

int queues_acquire(struct queues *q) {
        int r;

        while ((r = sender_prepare(&q->sender)) == -ERESTART)
                update_peers(q);
        return r < 0 ? r : (int)sender_acquire(&q->sender);
}

uint64_t queues_send(struct queues *q, uint32_t slot, uint64_t size) {
        uint64_t sequence = sender_send(&q->sender, slot, size, 0);

        if (sender_is_outdated(&q->sender))
                update_peers(q);
        sender_owes_wake_up(&q->sender);
        return sequence;
}
