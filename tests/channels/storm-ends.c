/* SPDX-License-Identifier: MIT */

/* The senders and receivers of storm.c. They wait without limit, so that a lost wake-up shows. */

#include <poll.h>

#include "tests/channels/storm.h"

/* Small, so that most of the time is spent in the library. */
#define N_WORDS 16

struct stamp {
        uint64_t number, sender;
};

/* Returns whether it was there before. */
static bool frame_set_add(frame_set set, uint64_t number) {
        return atomic_fetch_or(&set[number / 64], UINT64_C(1) << number % 64) >> number % 64 & 1;
}

static uint64_t size_of(uint64_t number) {
        return (1 + number % N_WORDS) * sizeof(uint64_t);
}

static void write_stamp(struct shmc_frame *f, struct stamp stamp) {
        uint64_t words[N_WORDS];

        for (size_t i = 0; i < N_WORDS; i++)
                words[i] = stamp.number;
        f->size = size_of(stamp.number);
        ASSERT_OK(shmc_frame_write(f, 0, words, f->size));
        memcpy(f->meta, &stamp, f->meta_size = sizeof(stamp));
}

static struct stamp read_stamp(struct shmc_frame *f) {
        uint64_t words[N_WORDS] = {};
        struct stamp stamp;

        ASSERT_EQ(f->meta_size, sizeof(stamp));
        memcpy(&stamp, f->meta, sizeof(stamp));
        ASSERT_EQ(f->size, size_of(stamp.number));
        ASSERT_OK(shmc_frame_read(f, 0, words, f->size));
        for (size_t i = 0; i < f->size / sizeof(*words); i++)
                ASSERT(words[i] == stamp.number, "frame %" PRIu64 " is torn", stamp.number);
        return stamp;
}

static int take(const struct role *role, shmc_channel *ch, struct shmc_frame **ret) {
        __auto_type call = role->flags & SHMC_SEND ? shmc_channel_acquire : shmc_channel_receive;
        int r;

        while ((r = call(ch, role->polls ? 0 : SHMC_FOREVER, ret)) == -EAGAIN && role->polls)
                poll(&(struct pollfd){ ASSERT_OK(shmc_channel_get_fd(ch)), .events = POLLIN }, 1,
                     -1);
        return r;
}

static void send_frames(struct role *role, shmc_channel *ch) {
        struct record *record = role->record;
        struct stamp stamp = { record->n_begun, ++record->n_senders };

        if (record->n_sent != stamp.number)
                frame_set_add(record->doubtful, stamp.number);
        WAIT_UNTIL(*role->phase != PHASE_OPENING);

        while (!role->must_close && *role->phase != PHASE_CLOSING) {
                struct shmc_frame *f = NULL;

                ASSERT_OK(take(role, ch, &f));
                ASSERT(stamp.number + 1 < N_FRAMES_MAX, "there are too many frames to count");
                if (random_below(&role->seed, 50) == 0) {
                        write_stamp(f, (struct stamp){});
                        shmc_frame_release(f);
                        continue;
                }
                stamp.number++;
                write_stamp(f, stamp);
                record->n_begun = stamp.number;
                ASSERT_OK(shmc_frame_send(f));
                role->newest = record->n_sent = stamp.number;
        }
        if (*role->phase == PHASE_CLOSING)
                assert_free_slots(ch, record->n_slots - record->n_kept);
}

struct progress {
        struct stamp stamp; /* of the last frame; all zero before the first */
        uint64_t sequence;
        bool has_seen_ending;
};

static void check_frame(struct role *role, struct progress *last, struct shmc_frame *f) {
        struct record *record = role->record;
        struct stamp stamp = read_stamp(f);
        bool same_sender = stamp.sender == last->stamp.sender;

        ASSERT(stamp.number > last->stamp.number && stamp.number <= record->n_begun,
               "%s got frame %" PRIu64 " after %" PRIu64, role->name, stamp.number,
               last->stamp.number);
        ASSERT(!role->is_taker || !frame_set_add(record->taken, stamp.number),
               "frame %" PRIu64 " of %s was received twice", stamp.number, record->name);
        ASSERT(last->stamp.number == 0 || same_sender != last->has_seen_ending, "%s got %s",
               role->name,
               same_sender ? "a frame after its sender's ending" : "no ending between two senders");
        if (same_sender)
                ASSERT_EQ(f->sequence - last->sequence, stamp.number - last->stamp.number);
        if (same_sender && role->flags == SHMC_LATEST)
                ASSERT_EQ(f->n_skipped, stamp.number - last->stamp.number - 1);
        if (role->flags == 0 && last->stamp.number != 0)
                for (uint64_t n = last->stamp.number + 1; n < stamp.number; n++)
                        ASSERT(frame_set_has(record->doubtful, n), "%s missed frame %" PRIu64,
                               role->name, n);
        *last = (struct progress){ stamp, .sequence = f->sequence };
}

static void receive_frames(struct role *role, shmc_channel *ch) {
        struct shmc_frame *held = NULL;
        struct progress last = {};
        uint64_t held_number = 0;

        while (!role->must_close) {
                struct shmc_frame *f = NULL;
                int r = take(role, ch, &f);

                if (r == -EPIPE && *role->phase == PHASE_CLOSING)
                        return;
                if (r == -EPIPE || r == -ECONNRESET) {
                        last.has_seen_ending = true;
                        usleep(r == -EPIPE ? 500 : 0);
                        continue;
                }
                ASSERT_OK(r);
                check_frame(role, &last, f);

                /* Now and then it falls behind, or keeps a frame while many others pass. */
                if (random_below(&role->seed, 200) == 0)
                        usleep(50);
                if (held && (random_below(&role->seed, 20) == 0 || *role->phase > PHASE_RUNNING)) {
                        ASSERT_EQ(read_stamp(held).number, held_number);
                        held = shmc_frame_release(held);
                }
                if (!held && *role->phase == PHASE_RUNNING) {
                        held = f;
                        held_number = last.stamp.number;
                } else {
                        shmc_frame_release(f);
                }
                role->newest = last.stamp.number;
        }
}

void play_role(struct child *parent, void *argument) {
        struct role *role = argument;
        bool sends = role->flags & SHMC_SEND;
        shmc_channel *ch;
        shmc *c = NULL;

        /* The front end may be dead. */
        WAIT_UNTIL(shmc_connect(SHMC_OPTIONS(connect, .name = role->name), &c) >= 0);
        ch = OPEN_CHANNEL(c, role->record->name, .heap = STORM_HEAP, .flags = role->flags,
                          .slot_size = sends ? size_of(N_WORDS - 1) : 0,
                          .n_slots = sends ? role->record->n_slots : 0, .wait_usec = PATIENCE_USEC);
        role->is_open = true;
        (sends ? send_frames : receive_frames)(role, ch);
        shmc_channel_close(ch);

        /* So that its end cannot sweep up what the close has left. */
        role->is_open = false;
        linger();
}
