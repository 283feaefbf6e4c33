/* SPDX-License-Identifier: MIT */
#pragma once

/* The library's calls for channels, as in buffers.h, and ends in other processes. */

#include "tests/support/buffers.h"
#include "tests/support/child.h"

/* The name and the shape, unless a test needs others. The size is no multiple of anything. */
#define CHANNEL "frames"
#define SLOT_SIZE 1001
#define N_SLOTS 4

#define OPEN_CHANNEL(c, name, ...)                                                                 \
        ({                                                                                         \
                shmc_channel *opened_ = NULL;                                                      \
                ASSERT_OK(                                                                         \
                        shmc_channel_open(c, name, SHMC_OPTIONS(channel, __VA_ARGS__), &opened_)); \
                opened_;                                                                           \
        })

#define ASSERT_CHANNEL_FAILS(c, name, code, words, ...)                                           \
        do {                                                                                      \
                shmc_channel *output_ = UNTOUCHED_POINTER;                                        \
                ASSERT_FAILS(                                                                     \
                        shmc_channel_open(c, name, SHMC_OPTIONS(channel, __VA_ARGS__), &output_), \
                        code, words);                                                             \
                ASSERT(output_ == UNTOUCHED_POINTER, "a failed call changed its output");         \
        } while (0)

/* @call is shmc_channel_acquire or shmc_channel_receive. */
#define ASSERT_NO_FRAME(call, ch, wait_usec, code)                                        \
        do {                                                                              \
                struct shmc_frame *output_ = UNTOUCHED_POINTER;                           \
                ASSERT_FAILS(call(ch, wait_usec, &output_), code, "");                    \
                ASSERT(output_ == UNTOUCHED_POINTER, "a failed call changed its output"); \
        } while (0)
#define ASSERT_NO_SLOT(sender) ASSERT_NO_FRAME(shmc_channel_acquire, sender, 0, -EAGAIN)
#define ASSERT_EMPTY(receiver) ASSERT_NO_FRAME(shmc_channel_receive, receiver, 0, -EAGAIN)
#define ASSERT_ENDS(receiver, code) \
        ASSERT_NO_FRAME(shmc_channel_receive, receiver, PATIENCE_USEC, code)

/* These wait as long as a test may. */
#define ACQUIRE(sender) TAKE_FRAME(shmc_channel_acquire, sender)
#define RECEIVE(receiver) TAKE_FRAME(shmc_channel_receive, receiver)
#define TAKE_FRAME(call, ch)                                 \
        ({                                                   \
                struct shmc_frame *taken_ = NULL;            \
                ASSERT_OK(call(ch, PATIENCE_USEC, &taken_)); \
                taken_;                                      \
        })

/* Sends the frames with the seeds from @first to @last. */
#define SEND(sender, first, last)                                \
        for (uint64_t seed_ = (first); seed_ <= (last); seed_++) \
        ASSERT_OK(shmc_frame_send(fill_frame(ACQUIRE(sender), seed_)))
/* Receives exactly those, and releases them. */
#define EXPECT(receiver, first, last)                              \
        for (uint64_t seed_ = (first); seed_ <= (last); seed_++) { \
                struct shmc_frame *frame_ = RECEIVE(receiver);     \
                                                                   \
                ASSERT_EQ(seed_of(frame_), seed_);                 \
                shmc_frame_release(frame_);                        \
        }

/* An end of CHANNEL. A sender has the usual shape. */
shmc_channel *open_end(shmc *c, const char *heap, uint64_t flags);
/* Gives a frame contents and metadata that depend on @seed, on any device. Returns @f. */
struct shmc_frame *fill_frame(struct shmc_frame *f, uint64_t seed);
/* What fill_frame() was given. Fails unless the frame is whole. */
uint64_t seed_of(struct shmc_frame *f);
bool is_readable(shmc_channel *ch);
/* Waits until the sender can have @n slots at once, checks that it gets no more, and gives them
 * back. */
void assert_free_slots(shmc_channel *sender, size_t n);

/* What an end in another process can be told to do. Calls wait without limit. */
enum order {
        ORDER_OPEN,    /* with these flags, as open_end(), once the channel exists */
        ORDER_SEND,    /* the frame with this seed */
        ORDER_ACQUIRE, /* and write this seed into it, but keep it */
        ORDER_RECEIVE, /* and keep it; gives its seed */
        ORDER_VERIFY,  /* gives the seed that the last frame has now */
        ORDER_CLOSE,
};

/* Starts the process for such an end. */
struct child *remote_start(const char *heap);
/* Gives the call's result. */
int64_t remote_do(struct child *remote, enum order order, uint64_t argument);
/* The same in two halves. The first returns once the call sleeps. */
void remote_begin(struct child *remote, enum order order, uint64_t argument);
int64_t remote_finish(struct child *remote);
