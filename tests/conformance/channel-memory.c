/* SPDX-License-Identifier: MIT */

/* A channel's slots: who pays for them, who can reach them, and queued work on them. */

#include <dlfcn.h>
#include <sys/mman.h>

#include "tests/conformance/target.h"
#include "tests/cuda/fixture.h"
#include "tests/guards/probe.h"
#include "tests/sim/ascend/abi.h"
#include "tests/support/channels.h"

#define MARK 42

#define ACL_OK(function, ...)                                                                     \
        ASSERT_EQ(((__typeof__(function) *)dlsym(dlopen("libascendcl.so", RTLD_NOW), #function))( \
                          __VA_ARGS__),                                                           \
                  0)

/* Straying on a real card would take a kernel. */
static bool can_probe(const struct target *t) {
        return t->is_host || t->model;
}

static enum access probe(const struct target *t, const void *address, int64_t offset, bool write) {
        return (t->is_host ? cpu_access : device_access)((uintptr_t)address + offset, write);
}

static void wait_for_room(struct child *parent, void *argument) {
        const struct target *t = argument;
        shmc *c = CONNECT();

        hear(parent);
        tell(parent, "asking");
        shmc_channel_close(OPEN_CHANNEL(c, "second", .heap = t->heap, .flags = SHMC_SEND,
                                        .slot_size = 5 * MIB, .wait_usec = SHMC_FOREVER));
}

CONFORMANCE(slots_count_against_the_heap_until_the_last_end_goes) {
        struct child *waiter = child_start(wait_for_room, t);
        shmc_channel *sender = OPEN_CHANNEL(t->c, CHANNEL, .heap = t->heap, .flags = SHMC_SEND,
                                            .slot_size = 5 * MIB);
        struct shmc_heap_info info = heap_info(t->c, t->heap);
        shmc_channel *receiver = open_end(t->c, t->heap, 0);

        ck_assert_uint_ge(info.used, 40 * MIB);
        ck_assert_uint_ge(info.reserved, info.used);
        ASSERT_EQ(heap_info(t->c, t->heap).reserved, info.reserved);
        ASSERT_ALLOC_FAILS(t->c, 25 * MIB, -EDQUOT, t->heap, .heap = t->heap);
        ASSERT_CHANNEL_FAILS(t->c, "second", -EDQUOT, t->heap, .heap = t->heap, .flags = SHMC_SEND,
                             .slot_size = 5 * MIB);
        ASSERT_CHANNEL_FAILS(t->c, "second", -ENOENT, "", .heap = t->heap);

        shmc_channel_close(sender);
        ASSERT_EQ(heap_info(t->c, t->heap).reserved, info.reserved);
        tell(waiter, "go");
        hear(waiter);
        wait_until_asleep(waiter->pid);
        shmc_channel_close(receiver);
        child_join(waiter);
        WAIT_UNTIL(heap_info(t->c, t->heap).reserved == 0);
}

/* The receiver is of the heap's owner, who could write. */
CONFORMANCE(a_received_frame_is_the_senders_memory_and_read_only) {
        shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND);
        shmc_channel *receiver = open_end(t->c, t->heap, 0);
        struct shmc_frame *f = fill_frame(ACQUIRE(sender), 1);
        void *senders_address = f->address;
        uint8_t byte = 1;

        ASSERT_OK(shmc_frame_write(f, 0, &byte, 1));
        ASSERT_OK(shmc_frame_send(f));
        f = RECEIVE(receiver);
        ASSERT_FAILS(shmc_frame_write(f, 0, "x", 1), -EACCES, "read-only");
        if (can_probe(t)) {
                if (t->features & (HAL_ENFORCES_READ_ONLY | HAL_MAPS_READ_ONLY))
                        ASSERT_EQ(probe(t, f->address, 0, true), ACCESS_FORBIDDEN);
                /* This writes a zero, which no copy would show. */
                ASSERT_EQ(probe(t, senders_address, 0, true), ACCESS_WORKS);
                ASSERT_OK(shmc_frame_read(f, 0, &byte, 1));
                ASSERT_EQ(byte, 0);
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}

static void assert_guarded(const struct target *t, const struct shmc_frame *f) {
        if (!can_probe(t) || !(t->features & HAL_GUARDS_FAULT))
                return;
        ASSERT_EQ(probe(t, f->address, SLOT_SIZE - 1, false), ACCESS_WORKS);
        ASSERT_EQ(probe(t, f->address,
                        (int64_t)align_up(hal_padded_size(t->features, SLOT_SIZE),
                                          t->is_host ? HAL_HOST_ALIGNMENT : HAL_CARD_ALIGNMENT),
                        false),
                  ACCESS_FORBIDDEN);
}

CONFORMANCE(each_slot_is_guarded_in_a_guarded_heap) {
        struct shmc_channel_info info = { .struct_size = sizeof(info) };
        shmc_channel *sender, *receiver;

        t->uses_quarantine = true;
        CREATE_HEAP(t->c, t->other_heap, .device = t->device, .flags = SHMC_GUARD);
        sender = open_end(t->c, t->other_heap, SHMC_SEND);
        receiver = open_end(t->c, t->other_heap, 0);
        ASSERT_OK(shmc_channel_get_info(receiver, &info));
        ASSERT_EQ(info.flags, SHMC_GUARD);

        for (uint64_t seed = 1; seed <= N_SLOTS; seed++) {
                struct shmc_frame *f = fill_frame(ACQUIRE(sender), seed);

                assert_guarded(t, f);
                ASSERT_OK(shmc_frame_send(f));
        }
        for (uint64_t seed = 1; seed <= N_SLOTS; seed++) {
                struct shmc_frame *f = RECEIVE(receiver);

                assert_guarded(t, f);
                ASSERT_EQ(seed_of(f), seed);
        }
        shmc_channel_close(receiver);
        shmc_channel_close(sender);
}

struct inheritance {
        const struct target *t;
        shmc_channel *sender, *receiver;
        struct shmc_frame *acquired, *received;
        void *addresses[2];
        void *control; /* a page that is not to be inherited, though under qemu-user it is */
};

static void inherit(struct child *parent, void *argument) {
        const struct inheritance *h = argument;
        bool faults = h->t->is_host && probe(h->t, h->control, 0, false) != ACCESS_WORKS;

        ASSERT_NO_FRAME(shmc_channel_acquire, h->sender, 0, -ECHILD);
        ASSERT_NO_FRAME(shmc_channel_receive, h->receiver, 0, -ECHILD);
        ASSERT_FAILS(shmc_channel_get_fd(h->receiver), -ECHILD, "");
        ASSERT_FAILS(shmc_frame_send(h->acquired), -ECHILD, "");
        for (size_t i = 0; faults && i < ARRAY_SIZE(h->addresses); i++)
                ASSERT(probe(h->t, h->addresses[i], 0, false) != ACCESS_WORKS, "it has the slots");
        shmc_frame_release(h->received);
        shmc_channel_close(h->sender);
        meet(parent);
        linger();
}

CONFORMANCE(a_forked_child_neither_has_nor_disturbs_a_channel) {
        struct inheritance h = { t, .sender = open_end(t->c, t->heap, SHMC_SEND) };
        struct child *child;

        h.receiver = open_end(t->c, t->heap, 0);
        SEND(h.sender, 1, 2);
        h.received = RECEIVE(h.receiver);
        h.acquired = fill_frame(ACQUIRE(h.sender), 3);
        h.addresses[0] = h.received->address;
        h.addresses[1] = h.acquired->address;
        h.control = mmap(NULL, page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ASSERT_SYS(madvise(h.control, page_size(), MADV_DONTFORK));
        child = child_start(inherit, &h);
        meet(child);

        ASSERT_OK(shmc_frame_send(h.acquired));
        assert_free_slots(h.sender, N_SLOTS - 3);
        EXPECT(h.receiver, 2, 3);
        ASSERT_EMPTY(h.receiver);
        ASSERT_EQ(seed_of(h.received), 1);
        shmc_channel_close(h.sender);
        ASSERT_ENDS(h.receiver, -EPIPE);
        shmc_channel_close(h.receiver);
        WAIT_UNTIL(heap_info(t->c, t->heap).reserved == 0);
        child_kill(child);
}

/* Plays an application on a simulated card, which does its work only when that is waited for. */

static bool is_cuda(const struct target *t) {
        return strcmp(t->model, SIM_CUDA) == 0;
}

static void open_card(const struct target *t, const shmc_buffer *b, void *streams[2]) {
        if (is_cuda(t)) {
                use_device(shmc_buffer_local_device(b));
        } else {
                ACL_OK(aclrtSetDevice, shmc_buffer_local_device(b));
        }
        for (size_t i = 0; i < 2; i++)
                if (is_cuda(t))
                        CU_OK(cuStreamCreate, (CUstream *)&streams[i], CU_STREAM_NON_BLOCKING);
                else
                        ACL_OK(aclrtCreateStream, &streams[i]);
}

static void close_card(const struct target *t, void *streams[2]) {
        for (size_t i = 0; i < 2; i++)
                if (is_cuda(t))
                        CU_OK(cuStreamDestroy_v2, streams[i]);
                else
                        ACL_OK(aclrtDestroyStream, streams[i]);
}

static void queue_mark(const struct target *t, void *address, void *stream) {
        if (is_cuda(t))
                CU_OK(cuMemsetD8Async, (uintptr_t)address, MARK, 1, stream);
        else
                ACL_OK(aclrtMemsetAsync, address, 1, MARK, 1, stream);
}

/* Looks without a call of the driver, which might wait. */
static bool is_marked(const void *address) {
        uint8_t byte = 0;

        ASSERT_EQ(sim_access((uintptr_t)address, &byte, 1, false), 0);
        return byte == MARK;
}

CONFORMANCE(sending_and_releasing_wait_for_the_stream_of_the_frame) {
        enum {
                ONE_STREAM,
                ALL_STREAMS,
                NO_STREAM,
                N_WAYS
        };
        shmc_buffer *witness;
        void *streams[2];
        uint8_t *marks;

        if (!t->model)
                return;
        witness = ALLOC(t->c, 100, .heap = t->heap, .flags = SHMC_DEDICATED);
        marks = shmc_buffer_address(witness);
        open_card(t, witness, streams);

        for (int way = 0; way < N_WAYS; way++, marks += 3) {
                uint64_t flags = way == NO_STREAM ? SHMC_NO_SYNC : 0;
                shmc_channel *sender = open_end(t->c, t->heap, SHMC_SEND | flags);
                shmc_channel *receiver = open_end(t->c, t->heap, flags);
                struct shmc_frame *f = ACQUIRE(sender);

                f->stream = way == ALL_STREAMS ? NULL : streams[0];
                queue_mark(t, f->address, streams[0]);
                queue_mark(t, &marks[0], streams[1]);
                ASSERT(!is_marked(f->address), "the simulator did not put the work off");
                ASSERT_OK(shmc_frame_send(f));
                f = RECEIVE(receiver);
                ASSERT_EQ(is_marked(f->address), way != NO_STREAM);
                ASSERT_EQ(is_marked(&marks[0]), way == ALL_STREAMS);

                ASSERT(!f->stream, "the sender's stream means nothing here");
                f->stream = way == ALL_STREAMS ? NULL : streams[0];
                queue_mark(t, &marks[1], streams[0]);
                queue_mark(t, &marks[2], streams[1]);
                shmc_frame_release(f);
                ASSERT_EQ(is_marked(&marks[1]), way != NO_STREAM);
                ASSERT_EQ(is_marked(&marks[2]), way == ALL_STREAMS);

                ASSERT_OK(shmc_buffer_wait(witness));
                shmc_channel_close(receiver);
                shmc_channel_close(sender);
        }
        close_card(t, streams);
        shmc_release(witness);
}

static void set_capturing(const struct target *t, void *stream, bool is_on) {
        void *graph;

        if (is_cuda(t) && is_on)
                CU_OK(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        else if (is_cuda(t))
                CU_OK(cuStreamEndCapture, stream, (CUgraph *)&graph);
        else if (is_on)
                ACL_OK(aclmdlRICaptureBegin, stream, 0);
        else
                ACL_OK(aclmdlRICaptureEnd, stream, &graph);
}

/* Ending the capture would fail if a wait had spoiled it. */
CONFORMANCE(a_capture_refuses_a_send_and_puts_off_a_release_and_a_close) {
        shmc_channel *sender, *receiver;
        struct shmc_frame *unsent, *f;
        shmc_buffer *witness;
        void *streams[2];

        if (!t->model)
                return;
        witness = ALLOC(t->c, 100, .heap = t->heap, .flags = SHMC_DEDICATED);
        open_card(t, witness, streams);
        sender = open_end(t->c, t->heap, SHMC_SEND);
        receiver = open_end(t->c, t->heap, 0);
        SEND(sender, 1, 2);
        unsent = ACQUIRE(sender);
        f = RECEIVE(receiver);
        unsent->stream = f->stream = streams[0];

        set_capturing(t, streams[0], true);
        ASSERT_FAILS(shmc_frame_send(unsent), -EAGAIN, "graph");
        shmc_frame_release(f);
        unsent->stream = streams[1];
        ASSERT_OK(shmc_frame_send(unsent));
        set_capturing(t, streams[0], false);
        assert_free_slots(sender, N_SLOTS - 3);
        f = RECEIVE(receiver);
        assert_free_slots(sender, N_SLOTS - 2);

        f->stream = streams[0];
        set_capturing(t, streams[0], true);
        shmc_frame_release(f);
        shmc_channel_close(receiver);
        set_capturing(t, streams[0], false);
        receiver = open_end(t->c, t->heap, 0);
        ASSERT_EQ(RECEIVE(receiver)->sequence, 3);
        assert_free_slots(sender, N_SLOTS - 1);

        shmc_channel_close(receiver);
        shmc_channel_close(sender);
        close_card(t, streams);
        shmc_release(witness);
}
