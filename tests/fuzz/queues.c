/* SPDX-License-Identifier: MIT */

/* The queues of a channel, between honest ends and ends that write junk. */

#include "tests/channels/queues.h"
#include "tests/fuzz/fuzz.h"

#define N_SLOTS_MAX 9
#define STEPS_MAX 512

enum {
        SEAT_EVERY,
        SEAT_LATEST,
        SEAT_POOL,
        SEAT_JUNK,
        SEAT_LATEST_JUNK
};

static const struct {
        size_t seat;
        uint32_t member;
} places[] = { { SEAT_EVERY, 0 }, { SEAT_LATEST, 0 }, { SEAT_POOL, 0 }, { SEAT_POOL, 1 } };

static struct run {
        struct queues *q;
        struct receiver receivers[ARRAY_SIZE(places)];
        /* By slot: the frame that each receiver holds there, and what the slot really has. */
        uint64_t held[ARRAY_SIZE(places)][N_SLOTS_MAX], contents[N_SLOTS_MAX];
        bool is_acquired[N_SLOTS_MAX];
        uint64_t last_sent, last_taken[QUEUES_N_SEATS];
        bool sender_wrote_junk; /* receivers may then get anything, until recover() */
} run;

static bool has_seat(size_t seat) {
        return run.q->roster.seats[seat] != 0;
}

static void open_receivers(void) {
        for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
                queues_join(run.q, places[i].seat, places[i].member, places[i].seat == SEAT_LATEST,
                            &run.receivers[i]);
                run.last_taken[places[i].seat] = run.last_sent;
        }
        memset(run.held, 0, sizeof(run.held));
}

static bool acquire(void) {
        int slot = queues_acquire(run.q);

        if (slot == -EAGAIN)
                return false;
        REQUIRE(slot >= 0 && (uint32_t)slot < run.q->n_slots && !run.is_acquired[slot]);
        for (size_t i = 0; i < ARRAY_SIZE(places); i++)
                REQUIRE(run.sender_wrote_junk || run.held[i][slot] == 0);
        run.is_acquired[slot] = true;
        run.contents[slot] = 0;
        return true;
}

static void send_or_put_back(uint32_t slot, bool sends) {
        if (!run.is_acquired[slot])
                return;
        run.is_acquired[slot] = false;
        if (sends)
                run.last_sent = run.contents[slot] = queues_send(run.q, slot, slot);
        else
                sender_put_back(&run.q->sender, slot);
}

static int receive(size_t i) {
        uint64_t *last = &run.last_taken[places[i].seat];
        bool is_latest = places[i].seat == SEAT_LATEST, has_freed;
        bool was_ready = receiver_is_ready(&run.receivers[i]);
        struct delivery frame;
        int r = receiver_take(&run.receivers[i], &frame, &has_freed);

        REQUIRE(r == 0 || r == -EAGAIN || r == -ECONNRESET || (r == -E2BIG && is_latest) ||
                (run.sender_wrote_junk && (r == -EBADMSG || r == -EPIPE)));
        REQUIRE(was_ready || r == -EAGAIN || r == -E2BIG);
        REQUIRE(r != -EAGAIN || run.sender_wrote_junk || *last == run.last_sent);
        if (r < 0)
                return r;

        /* Whatever the sender does, the frame is within a slot, and its handle is not in use. */
        REQUIRE(frame.slot < run.q->n_slots && run.held[i][frame.slot] == 0 && frame.sequence > 0);
        REQUIRE(frame.size <= QUEUES_SLOT_SIZE && frame.meta_size <= PROTO_META_MAX);
        run.held[i][frame.slot] = frame.sequence;
        if (!run.sender_wrote_junk) {
                REQUIRE(frame.sequence == (is_latest ? run.last_sent : *last + 1));
                REQUIRE(frame.sequence == run.contents[frame.slot] && frame.size == frame.slot);
        }
        *last = frame.sequence;
        return 0;
}

static void release(size_t i, uint32_t slot) {
        if (run.held[i][slot] != 0)
                receiver_release(&run.receivers[i], slot, run.held[i][slot]);
        run.held[i][slot] = 0;
}

/* Mostly what could pass for a sequence, a ring's word or a hold of just now. */
static void write_junk(struct input *input, void *area, size_t size) {
        size_t index = take_integer(input, 2) % (size / sizeof(uint64_t));
        uint64_t near = run.last_sent + take_byte(input) % 8 - 4, low = take_byte(input);
        const uint64_t values[] = { near,
                                    near << AREA_SLOT_BITS | low % 16,
                                    near << AREA_MEMBER_BITS | low % 4,
                                    AREA_SEQUENCE_LIMIT - low % 4,
                                    UINT64_MAX - low,
                                    take_number(input) };
        uint64_t value = TAKE_ONE_OF(input, values);

        for (size_t n = take_chance(input, 16) ? size / sizeof(uint64_t) - index : 1; n > 0; n--)
                ((_Atomic uint64_t *)area)[index++] = value;
}

static void act_as_junk_receiver(struct input *input, size_t seat) {
        struct receiver ignored;

        if (!has_seat(seat))
                queues_join(run.q, seat, 0, seat == SEAT_LATEST_JUNK, &ignored);
        else if (take_chance(input, 16))
                queues_remove_seat(run.q, seat);
        else
                write_junk(input, run.q->seats[seat], seat_area_size(run.q->n_slots));
}

static void replace_sender(void) {
        queues_kill_sender(run.q);
        memset(run.is_acquired, 0, sizeof(run.is_acquired));
}

static void drain(void) {
        for (size_t i = 0; i < ARRAY_SIZE(places); i++)
                do
                        for (uint32_t slot = 0; slot < run.q->n_slots; slot++)
                                release(i, slot);
                while (receive(i) != -EAGAIN);
}

/* Once what a sender's junk has left is received, its successor's frames are to be had whole. */
static void recover(bool reopens) {
        replace_sender();
        if (reopens)
                open_receivers();
        drain();
        run.sender_wrote_junk = false;
        run.last_sent = run.q->sender.head;
        for (size_t i = 0; i < QUEUES_N_SEATS; i++)
                run.last_taken[i] = run.last_sent;
}

static void step(struct input *input) {
        unsigned choice = take_byte(input), action = choice % 16;
        size_t receiver = choice / 16 % ARRAY_SIZE(places);
        uint32_t slot = take_byte(input) % run.q->n_slots;

        if (action < 3) {
                acquire();
        } else if (action < 6) {
                send_or_put_back(slot, choice < 224);
        } else if (action < 9) {
                receive(receiver);
        } else if (action < 12) {
                release(receiver, slot);
        } else if (action < 14) {
                act_as_junk_receiver(input, action == 12 ? SEAT_JUNK : SEAT_LATEST_JUNK);
        } else if (action == 14 && run.sender_wrote_junk && choice >= 128) {
                recover(choice >= 192);
        } else if (action == 14) {
                replace_sender();
        } else if (choice >= 128) {
                run.sender_wrote_junk = true;
                write_junk(input, run.q->area, meta_offset(run.q->n_slots, 0));
        }
}

/* Frames flow again, and only the newest and what a SHMC_LATEST seat pins are ever kept. */
static void require_recovery(void) {
        uint32_t n_slots = run.q->n_slots, n_free = 0;

        queues_remove_seat(run.q, SEAT_JUNK);
        if (run.sender_wrote_junk)
                recover(false);
        for (uint32_t round = 0; round <= 2 * n_slots; round++) {
                for (uint32_t slot = 0; slot < n_slots; slot++)
                        send_or_put_back(slot, true);
                drain();
                REQUIRE(acquire());
        }
        while (acquire())
                n_free++;
        REQUIRE(n_free >= n_slots - 2 - 2 * has_seat(SEAT_LATEST_JUNK));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        struct input input = { data, size };
        unsigned choice = take_byte(&input);

        run = (struct run){ .q = queues_new(N_SLOTS_MAX - choice % 4, choice >= 128) };
        open_receivers();
        for (size_t i = 0; i < STEPS_MAX && input.size > 0; i++)
                step(&input);
        require_recovery();
        queues_free(run.q);
        return 0;
}
