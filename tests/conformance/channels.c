/* SPDX-License-Identifier: MIT */

/* Opening a channel, and what one frame carries. */

#include <poll.h>

#include "tests/conformance/target.h"
#include "tests/support/channels.h"

#define SHORT_WAIT_USEC (10 * USEC_PER_MSEC)

static struct shmc_channel_info info_of(shmc_channel *ch) {
        struct shmc_channel_info info = { .struct_size = sizeof(info) };

        ASSERT_OK(shmc_channel_get_info(ch, &info));
        return info;
}

CONFORMANCE(a_channel_has_one_sender_and_one_shape) {
        shmc_channel *sender, *receiver, *other;
        uint64_t start = now_usec();

        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, CHANNEL, .heap = t->heap,
                             .wait_usec = SHORT_WAIT_USEC);
        ck_assert_uint_ge(now_usec() - start, SHORT_WAIT_USEC);

        sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .flags = SHMC_SEND, .slot_size = 100);
        receiver = open_end(t->c, t->heap, 0);
        ASSERT_EQ(info_of(receiver).n_slots, 8);
        ASSERT_EQ(info_of(receiver).slot_size, 100);
        ck_assert_str_eq(info_of(receiver).device, t->device);
        assert_free_slots(sender, 8);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EBUSY, "is sending", .heap = t->heap,
                             .flags = SHMC_SEND, .slot_size = 100);
        ASSERT_FAILS(shmc_heap_remove(t->c, t->heap), -EBUSY, "");

        /* A name belongs to its heap. */
        CREATE_HEAP(t->c, t->other_heap, .device = t->device);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, "", .heap = t->other_heap);
        other = open_end(t->c, t->other_heap, SHMC_SEND);
        ck_assert_ptr_null(shmc_channel_close(other));

        shmc_channel_close(sender);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EEXIST, "", .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = 101);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EEXIST, "", .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = 100, .n_slots = 7);

        /* With its last end, the name is free for any shape. */
        shmc_channel_close(receiver);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, "", .heap = t->heap);
        shmc_channel_close(open_end(t->c, t->heap, SHMC_SEND));
        ck_assert_ptr_null(shmc_channel_close(NULL));
        ck_assert_ptr_null(shmc_frame_release(NULL));
}

CONFORMANCE(bad_channels_are_refused) {
        static const uint64_t bad_flags[] = { SHMC_SEND | SHMC_SHARED, SHMC_LATEST | SHMC_SHARED,
                                              SHMC_SEND | SHMC_ONCE, UINT64_C(1) << 63 };
        static const uint64_t huge_sizes[] = { UINT64_MAX, UINT64_MAX / 8 + 1, UINT64_C(1) << 61 };

        for (size_t i = 0; i < ARRAY_SIZE(bad_flags); i++)
                ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EINVAL, "", .heap = t->heap,
                                     .flags = bad_flags[i], .slot_size = 1);
        ASSERT_CHANNEL_FAILS(t->c, "", -EINVAL, "name", .heap = t->heap);
        ASSERT_CHANNEL_FAILS(t->c, NULL, -EINVAL, "", .heap = t->heap);
        ASSERT_CHANNEL_FAILS(t->c, "two\nlines", -EINVAL, "name", .heap = t->heap);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, "heap", .heap = t->other_heap,
                             .flags = SHMC_SEND, .slot_size = 1);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EINVAL, "slot_size", .heap = t->heap,
                             .flags = SHMC_SEND);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -E2BIG, "1024", .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = 1, .n_slots = 1025);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -E2BIG, "1024", .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = 1, .n_slots = (UINT64_C(1) << 32) + 1);
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -EDQUOT, t->heap, .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = TARGET_HEAP_SIZE / 8 + 1, .wait_usec = SHMC_FOREVER);
        /* Eight of each wrap around. */
        for (size_t i = 0; i < ARRAY_SIZE(huge_sizes); i++) {
                shmc_channel *ch = NULL;
                int r = shmc_channel_open(t->c, CHANNEL,
                                          SHMC_OPTIONS(channel, .heap = t->heap, .flags = SHMC_SEND,
                                                       .slot_size = huge_sizes[i]),
                                          &ch);

                ASSERT(r == -EDQUOT || r == -E2BIG, "that gave %s", errno_name(r));
        }
        ASSERT_CHANNEL_FAILS(t->c, CHANNEL, -ENOENT, "", .heap = t->heap);
}

CONFORMANCE(a_receiver_waits_for_the_channel_and_the_sender_for_a_receiver) {
        struct child *remote = remote_start(t->heap);
        shmc_channel *sender, *receiver;
        uint64_t start;

        remote_begin(remote, ORDER_OPEN, 0);
        sender = open_end(t->c, t->heap, SHMC_SEND);
        SEND(sender, 1, 1);
        ASSERT_EQ(remote_finish(remote), 0);
        ASSERT_EQ(remote_do(remote, ORDER_RECEIVE, 0), 1);
        ASSERT_EQ(remote_do(remote, ORDER_CLOSE, 0), 0);

        /* No frame is sent to nobody. */
        start = now_usec();
        ASSERT_NO_FRAME(shmc_channel_acquire, sender, SHORT_WAIT_USEC, -EAGAIN);
        ck_assert_uint_ge(now_usec() - start, SHORT_WAIT_USEC);
        shmc_channel_close(sender);
        ASSERT_OK(shmc_sync(t->c));

        ASSERT_EQ(remote_do(remote, ORDER_OPEN, SHMC_SEND), 0);
        remote_begin(remote, ORDER_SEND, 2);
        receiver = open_end(t->c, t->heap, 0);
        EXPECT(receiver, 2, 2);
        ASSERT_EQ(remote_finish(remote), 0);
        start = now_usec();
        ASSERT_NO_FRAME(shmc_channel_receive, receiver, SHORT_WAIT_USEC, -EAGAIN);
        ck_assert_uint_ge(now_usec() - start, SHORT_WAIT_USEC);
        shmc_channel_close(receiver);
        child_kill(remote);
}

CONFORMANCE(a_frame_carries_its_size_metadata_and_sequence) {
        static const uint64_t sizes[] = { SLOT_SIZE, 0, 1, SLOT_SIZE - 1, 7, SLOT_SIZE };
        static const uint64_t meta_sizes[] = { SHMC_FRAME_META_MAX, 0, 1, 255, 64, 65 };
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *receiver = open_end(t->c, t->heap, 0);

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                uint8_t bytes[SLOT_SIZE], read[SLOT_SIZE];
                struct shmc_frame *f;

                for (size_t k = 0; k < sizeof(bytes); k++)
                        bytes[k] = (uint8_t)scramble(i * SLOT_SIZE + k);
                /* One that is given back unsent leaves no trace. */
                f = fill_frame(ACQUIRE(sender), 99);
                f->size = 5;
                ck_assert_ptr_null(shmc_frame_release(f));
                ASSERT_EMPTY(receiver);

                f = ACQUIRE(sender);
                ASSERT(f->size == SLOT_SIZE && f->meta_size == 0 && !f->stream, "it is not fresh");
                ASSERT_EQ((uintptr_t)f->address % (t->is_host ? 64 : 512), 0);
                ASSERT_OK(shmc_frame_write(f, 0, bytes, sizes[i]));
                memcpy(f->meta, bytes + 1, meta_sizes[i]);
                f->size = sizes[i];
                f->meta_size = meta_sizes[i];
                ASSERT_OK(shmc_frame_send(f));

                f = RECEIVE(receiver);
                ASSERT_EQ(f->sequence, i + 1);
                ASSERT_EQ(f->n_skipped, 0);
                ASSERT_EQ(f->size, sizes[i]);
                ASSERT_EQ(f->meta_size, meta_sizes[i]);
                ck_assert_mem_eq(f->meta, bytes + 1, meta_sizes[i]);
                ASSERT_OK(shmc_frame_read(f, 0, read, sizes[i]));
                ck_assert_mem_eq(t->is_host ? f->address : read, bytes, sizes[i]);
                ASSERT_FAILS(shmc_frame_read(f, SLOT_SIZE, read, 1), -ERANGE, "");
                shmc_frame_release(f);
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}

CONFORMANCE(a_misused_end_says_so_and_loses_nothing) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *receiver = open_end(t->c, t->heap, 0);
        struct shmc_frame *f = fill_frame(ACQUIRE(sender), 1);

        ASSERT_NO_FRAME(shmc_channel_acquire, receiver, 0, -EINVAL);
        ASSERT_NO_FRAME(shmc_channel_receive, sender, 0, -EINVAL);
        ASSERT_FAILS(shmc_frame_write(f, SLOT_SIZE, "x", 1), -ERANGE, "");
        f->size = SLOT_SIZE + 1;
        ASSERT_FAILS(shmc_frame_send(f), -EINVAL, "size");
        f->size = SLOT_SIZE;
        f->meta_size = SHMC_FRAME_META_MAX + 1;
        ASSERT_FAILS(shmc_frame_send(f), -EINVAL, "meta");
        ASSERT_EMPTY(receiver);
        f->meta_size = sizeof(uint64_t);
        ASSERT_OK(shmc_frame_send(f));

        f = RECEIVE(receiver);
        ASSERT_EQ(f->sequence, 1);
        ASSERT_FAILS(shmc_frame_send(f), -EINVAL, "");
        ASSERT_EQ(seed_of(f), 1);
        shmc_frame_release(f);
        assert_free_slots(sender, N_SLOTS);
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}

#define ASSERT_BECOMES_READABLE(ch) wait_for_fd(ASSERT_OK(shmc_channel_get_fd(ch)), POLLIN)

/* A poller that asks for it late must not miss what came before. */
CONFORMANCE(the_descriptor_is_readable_while_a_call_would_not_wait) {
        static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };

        for (size_t i = 0; i < 2 * ARRAY_SIZE(kinds); i++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND), *receiver;
                bool is_latest = kinds[i / 2] == SHMC_LATEST, asks_early = i % 2;
                struct shmc_frame *frames[N_SLOTS];

                ASSERT(!asks_early || !is_readable(sender), "nobody would receive");
                receiver = open_end(t->c, t->heap, kinds[i / 2]);
                ASSERT(!asks_early || !is_readable(receiver), "nothing was sent");
                for (size_t k = 0; k < N_SLOTS; k++) {
                        ASSERT(is_readable(sender), "a slot is free");
                        frames[k] = fill_frame(ACQUIRE(sender), k);
                }
                ASSERT(!is_readable(sender), "the sender has every slot");
                for (size_t k = 0; k < N_SLOTS; k++)
                        ASSERT_OK(shmc_frame_send(frames[k]));
                ASSERT_EQ(is_readable(sender), is_latest);

                for (size_t k = is_latest ? N_SLOTS - 1 : 0; k < N_SLOTS; k++) {
                        ASSERT(is_readable(receiver) && is_readable(receiver), "a frame waits");
                        EXPECT(receiver, k, k);
                        ASSERT(is_readable(sender), "a slot was released");
                }
                ASSERT(!is_readable(receiver), "every frame was received");

                shmc_channel_close(sender);
                ASSERT_BECOMES_READABLE(receiver);
                ASSERT_NO_FRAME(shmc_channel_receive, receiver, 0, -EPIPE);
                ASSERT(is_readable(receiver), "the next call gives -EPIPE too");
                shmc_channel_close(receiver);
        }
}

struct frames {
        size_t n;
        struct shmc_frame *at[N_SLOTS];
};

static struct shmc_frame *remove_any(struct frames *frames, uint64_t *random) {
        size_t i = random_below(random, frames->n);
        struct shmc_frame *f = frames->at[i];

        frames->at[i] = frames->at[--frames->n];
        return f;
}

/* No call here gives -EAGAIN, which would put the descriptor right. */
static void walk(shmc_channel *sender, shmc_channel *receiver, bool is_latest, bool keeps_newest) {
        uint64_t random = 1, n_sent = 0, last = 0;
        struct frames acquired = {}, held = {};

        for (int step = 0; step < 1000; step++) {
                size_t n_waiting = is_latest ? last < n_sent : n_sent - last;
                bool newest_is_idle = keeps_newest && n_sent > 0 && n_waiting == 0;
                uint64_t action = random_below(&random, 8);
                bool has_slot;

                for (size_t i = 0; i < held.n; i++)
                        newest_is_idle &= held.at[i]->sequence != n_sent;
                has_slot = acquired.n + held.n + n_waiting + newest_is_idle < N_SLOTS;
                ASSERT(is_readable(sender) == has_slot, "the sender's is wrong at step %d", step);
                ASSERT(is_readable(receiver) == (n_waiting > 0),
                       "the receiver's is wrong at step %d", step);

                if (action < 3 && has_slot) {
                        ASSERT_OK(shmc_channel_acquire(sender, 0, &acquired.at[acquired.n++]));
                } else if (action == 3 && acquired.n > 0) {
                        ASSERT_OK(shmc_frame_send(remove_any(&acquired, &random)));
                        n_sent++;
                } else if (action == 4 && acquired.n > 0) {
                        shmc_frame_release(remove_any(&acquired, &random));
                } else if (action == 5 && held.n > 0) {
                        shmc_frame_release(remove_any(&held, &random));
                } else if (action > 5 && n_waiting > 0 && !(is_latest && held.n == 2)) {
                        ASSERT_OK(shmc_channel_receive(receiver, 0, &held.at[held.n]));
                        last = held.at[held.n++]->sequence;
                }
        }
        ck_assert_uint_gt(n_sent, 10);
}

CONFORMANCE(the_descriptors_of_a_sender_and_one_receiver_are_exact_after_every_call) {
        static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };

        for (size_t i = 0; i < 2 * ARRAY_SIZE(kinds); i++) {
                uint64_t own = i % 2 ? SHMC_LATEST : 0, kind = kinds[i / 2];
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND | SHMC_NO_SYNC | own);
                shmc_channel *receiver = open_end(t->c, t->heap, SHMC_NO_SYNC | kind);

                walk(sender, receiver, kind == SHMC_LATEST, (own | kind) & SHMC_LATEST);
                shmc_channel_close(sender);
                shmc_channel_close(receiver);
        }
}

/* Its release rings no bell while the sender keeps it for that receiver. */
CONFORMANCE(the_newest_frames_slot_comes_free_when_its_receiver_has_left) {
        for (int releases_first = 0; releases_first < 2; releases_first++) {
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
                shmc_channel *latest = open_end(t->c, t->heap, SHMC_LATEST);
                shmc_channel *other = open_end(t->c, t->heap, 0);
                struct shmc_frame *held;

                SEND(sender, 1, 1);
                EXPECT(other, 1, 1);
                held = RECEIVE(latest);
                for (size_t i = 1; i < N_SLOTS; i++)
                        ACQUIRE(sender);
                if (!releases_first)
                        ASSERT_OK(shmc_channel_shutdown(latest));
                ASSERT_NO_SLOT(sender);
                ASSERT(!is_readable(sender), "the frame is held");
                shmc_frame_release(held);
                ASSERT_EQ(is_readable(sender), !releases_first);
                ASSERT_OK(shmc_channel_shutdown(latest));
                ASSERT(is_readable(sender), "nobody needs the frame");
                ASSERT_OK(shmc_channel_acquire(sender, 0, &held));
                shmc_channel_close(latest);
                shmc_channel_close(other);
                shmc_channel_close(sender);
        }
}

CONFORMANCE(a_channel_can_have_as_many_slots_as_is_stated) {
        shmc_channel *sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .slot_size = 1,
                                            .flags = SHMC_SEND | SHMC_NO_SYNC, .n_slots = 1024);
        shmc_channel *receiver = open_end(t->c, t->heap, SHMC_NO_SYNC);

        for (uint64_t round = 0; round < 2; round++) {
                for (size_t i = 0; i < 1024; i++)
                        ASSERT_OK(shmc_frame_send(ACQUIRE(sender)));
                ASSERT_NO_SLOT(sender);
                for (uint64_t i = 1; i <= 1024; i++) {
                        struct shmc_frame *f = RECEIVE(receiver);

                        ASSERT_EQ(f->sequence, round * 1024 + i);
                        shmc_frame_release(f);
                }
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);

        sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .slot_size = 1, .flags = SHMC_SEND,
                              .n_slots = 1);
        receiver = open_end(t->c, t->heap, 0);
        for (uint64_t seed = 1; seed <= 3; seed++) {
                SEND(sender, seed, seed);
                ASSERT_NO_SLOT(sender);
                EXPECT(receiver, seed, seed);
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}
