/* SPDX-License-Identifier: MIT */
#include <poll.h>

#include "tests/support/channels.h"

static int try_open(shmc *c, const char *heap, uint64_t flags, uint64_t wait_usec,
                    shmc_channel **ret) {
        bool sends = flags & SHMC_SEND;

        return shmc_channel_open(c, CHANNEL,
                                 SHMC_OPTIONS(channel, .flags = flags, .heap = heap,
                                              .slot_size = sends ? SLOT_SIZE : 0,
                                              .n_slots = sends ? N_SLOTS : 0,
                                              .wait_usec = wait_usec),
                                 ret);
}

shmc_channel *open_end(shmc *c, const char *heap, uint64_t flags) {
        shmc_channel *ch = NULL;

        ASSERT_OK(try_open(c, heap, flags, 0, &ch));
        return ch;
}

static uint8_t byte_at(uint64_t seed, size_t offset) {
        return (uint8_t)(scramble(seed + 1 + (offset / 8 << 32)) >> offset % 8 * 8);
}

struct shmc_frame *fill_frame(struct shmc_frame *f, uint64_t seed) {
        CLEANUP_FREE uint8_t *bytes = malloc(f->size + 1);

        ASSERT(bytes, "out of memory");
        for (size_t i = 0; i < f->size; i++)
                bytes[i] = byte_at(seed, i);
        ASSERT_OK(shmc_frame_write(f, 0, bytes, f->size));
        memcpy(f->meta, &seed, sizeof(seed));
        f->meta_size = sizeof(seed);
        return f;
}

uint64_t seed_of(struct shmc_frame *f) {
        CLEANUP_FREE uint8_t *bytes = calloc(1, f->size + 1);
        uint64_t seed;

        ASSERT(bytes, "out of memory");
        ASSERT_EQ(f->meta_size, sizeof(seed));
        memcpy(&seed, f->meta, sizeof(seed));
        ASSERT_OK(shmc_frame_read(f, 0, bytes, f->size));
        for (size_t i = 0; i < f->size; i++)
                ASSERT(bytes[i] == byte_at(seed, i),
                       "frame %" PRIu64 " with the seed %" PRIu64 " is torn at byte %zu",
                       f->sequence, seed, i);
        return seed;
}

bool is_readable(shmc_channel *ch) {
        struct pollfd entry = { .fd = ASSERT_OK(shmc_channel_get_fd(ch)), .events = POLLIN };

        return ASSERT_SYS(poll(&entry, 1, 0)) == 1 && entry.revents & POLLIN;
}

void assert_free_slots(shmc_channel *sender, size_t n) {
        void **frames = test_alloc(n * sizeof(*frames));

        for (size_t i = 0; i < n; i++) {
                struct shmc_frame *f = NULL;

                ASSERT(shmc_channel_acquire(sender, PATIENCE_USEC, &f) >= 0,
                       "only %zu slots are free, not %zu: %s", i, n, shmc_last_error());
                for (size_t k = 0; k < i; k++)
                        ASSERT(((struct shmc_frame *)frames[k])->address != f->address,
                               "a slot was given out twice");
                frames[i] = f;
        }
        ASSERT_NO_SLOT(sender);
        for (size_t i = 0; i < n; i++)
                shmc_frame_release(frames[i]);
}

struct remote {
        shmc *c;
        const char *heap;
        shmc_channel *ch;
        struct shmc_frame *frame;
};

static int64_t obey(struct remote *remote, enum order order, uint64_t argument) {
        int r;

        switch (order) {
        case ORDER_OPEN:
                return try_open(remote->c, remote->heap, argument, SHMC_FOREVER, &remote->ch);
        case ORDER_SEND:
        case ORDER_ACQUIRE:
                r = shmc_channel_acquire(remote->ch, SHMC_FOREVER, &remote->frame);
                if (r < 0)
                        return r;
                fill_frame(remote->frame, argument);
                return order == ORDER_SEND ? shmc_frame_send(remote->frame) : 0;
        case ORDER_RECEIVE:
                r = shmc_channel_receive(remote->ch, SHMC_FOREVER, &remote->frame);
                return r < 0 ? r : (int64_t)seed_of(remote->frame);
        case ORDER_VERIFY:
                return remote->frame ? (int64_t)seed_of(remote->frame) : -EINVAL;
        case ORDER_CLOSE:
                remote->ch = shmc_channel_close(remote->ch);
                return shmc_sync(remote->c);
        }
        return -EINVAL;
}

static void serve(struct child *parent, void *heap) {
        struct remote remote = { CONNECT(.name = "remote"), .heap = heap };

        while (poll(&(struct pollfd){ .fd = parent->fd, .events = POLLIN }, 1, -1) == 1) {
                enum order order = (enum order)hear_number(parent);
                uint64_t argument = hear_number(parent);

                tell(parent, "calling");
                tell_number(parent, (uint64_t)obey(&remote, order, argument));
        }
}

struct child *remote_start(const char *heap) {
        return child_start(serve, (void *)heap);
}

static void give_order(struct child *remote, enum order order, uint64_t argument) {
        tell_number(remote, order);
        tell_number(remote, argument);
        hear(remote);
}

void remote_begin(struct child *remote, enum order order, uint64_t argument) {
        give_order(remote, order, argument);
        wait_until_asleep(remote->pid);
        ASSERT_EQ(poll(&(struct pollfd){ .fd = remote->fd, .events = POLLIN }, 1, 0), 0);
}

int64_t remote_finish(struct child *remote) {
        return (int64_t)hear_number(remote);
}

int64_t remote_do(struct child *remote, enum order order, uint64_t argument) {
        give_order(remote, order, argument);
        return remote_finish(remote);
}
