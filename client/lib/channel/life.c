/* SPDX-License-Identifier: MIT */

/* An end's life in this process, and the public calls that describe it, shut it down and close it.
 */

#include <string.h>

#include "base/text.h"
#include "client/lib/channel/frame.h"
#include "client/lib/channel/life.h"
#include "client/lib/channel/peers.h"
#include "client/lib/channel/wait.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/session.h"
#include "client/lib/memory/work.h"

static struct list channels = { &channels, &channels }; /* under the process lock */
static bool has_fork_handler;

static void close_files(shmc_channel *ch) {
        waiting_close(ch);
        closep(&ch->own_bell);
        closep(&ch->far_bell);
        closep(&ch->mailbox);
}

/* Above all the lifeline's duplicate, which would keep the parent's session alive. */
static void in_child(void) {
        NO_CANCELLATION;

        LIST_FOREACH (shmc_channel, ch, &channels, link) {
                close_files(ch);
                list_remove(&ch->link);
        }
}

static void install_fork_handler(void) {
        has_fork_handler = pthread_atfork(NULL, NULL, in_child) == 0;
}

void buffers_release(size_t n, shmc_buffer *const buffers[]) {
        struct release_batch batch;

        batch.n_buffers = 0;
        for (size_t i = 0; i < n && buffers[i]; i++)
                release_add(&batch, buffers[i], true);
        release_flush(&batch);
}

void channel_handle_free(shmc_channel *ch) {
        uint32_t n_slots = ch->shape.n_slots;

        pthread_mutex_lock(&process_lock);
        close_files(ch);
        list_remove(&ch->link);
        pthread_mutex_unlock(&process_lock);

        for (size_t i = 0; ch->sender && i < ch->sender->n_peers; i++)
                area_unmap(ch->sender->peers[i].area, seat_area_size(n_slots));
        area_unmap(ch->receiver.seat, seat_area_size(n_slots));
        area_unmap(ch->sender_area, sender_area_size(n_slots));
        area_unmap(ch->roster, sizeof(*ch->roster));
        buffers_release(ch->shape.n_buffers, ch->buffers);
        NOTICE(ch->c, ch->epoch, PACKET_CHANNEL_CLOSE, msg_number, ch->shape.id);
        session_unref(ch->c, 1);

        pthread_mutex_destroy(&ch->lock);
        free(ch->buffers);
        free(ch->sender);
        free(ch);
}

shmc_channel *channel_handle_new(struct call *call, const struct msg_end *shape, uint64_t flags) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        CLEANUP_FREE shmc_buffer **buffers = calloc(shape->n_buffers, sizeof(shmc_buffer *));
        CLEANUP_FREE struct sender *sender = flags & SHMC_SEND ? calloc(1, sizeof(*sender)) : NULL;
        CLEANUP_FREE shmc_channel *ch =
                calloc(1, sizeof(*ch) + shape->n_slots * sizeof(*ch->frames));

        pthread_once(&once, install_fork_handler);
        LOCKED(&process_lock);

        if (!has_fork_handler || !buffers || !ch || (flags & SHMC_SEND && !sender))
                return NULL;
        ch->c = call->c;
        ch->epoch = call->epoch;
        ch->flags = flags;
        ch->shape = *shape;
        ch->buffers = TAKE(buffers);
        ch->sender = TAKE(sender);
        ch->own_bell = ch->far_bell = ch->mailbox = -1;
        ch->lifeline = ch->sleep_fd = ch->poll_fd = ch->level_fd = -1;
        for (uint32_t i = 0; i < shape->n_slots; i++)
                ch->frames[i].channel = ch;
        pthread_mutex_init(&ch->lock, NULL);
        list_add(&channels, &ch->link);
        session_ref(ch->c);
        return TAKE(ch);
}

static int check_channel(const shmc_channel *ch, struct error *error) {
        return ch ? connection_check(ch->c, error) : library_fail_null("the channel", error);
}

static int get_info(shmc_channel *ch, struct shmc_channel_info *ret, struct error *error) {
        struct shmc_channel_info info;
        int r = check_channel(ch, error);

        if (r >= 0)
                r = ret ? library_check_struct_size(ret->struct_size, sizeof(info), error)
                        : library_fail_null("the place for the result", error);
        if (r < 0)
                return r;
        info = (struct shmc_channel_info){ .struct_size = ret->struct_size,
                                           .flags = ch->flags & ~(uint64_t)SHMC_GUARD,
                                           .slot_size = ch->shape.slot_size,
                                           .n_slots = ch->shape.n_slots,
                                           .local_device = (uint64_t)ch->local_device,
                                           .n_sent = ring_head(ch->sender_area, ch->shape.n_slots,
                                                               0) };
        if (ch->shape.n_buffers == ch->shape.n_slots)
                info.flags |= ch->buffers[0]->region.flags & SHMC_GUARD;
        text_copy(info.device, sizeof(info.device), shmc_buffer_device(ch->buffers[0]));
        memset(ret, 0, info.struct_size);
        memcpy(ret, &info, min_u64(info.struct_size, sizeof(info)));
        return 0;
}

int shmc_channel_get_info(shmc_channel *ch, struct shmc_channel_info *info) {
        return LIBRARY_CALL(get_info, ch, info);
}

static int get_fd(shmc_channel *ch, struct error *error) {
        return check_channel(ch, error) ?: waiting_get_fd(ch, error);
}

int shmc_channel_get_fd(shmc_channel *ch) {
        return LIBRARY_CALL(get_fd, ch);
}

/* From now on the end's place may be another's, so it writes no more to the areas. */
static void mark_gone(shmc_channel *ch) {
        if (ch->is_gone)
                return;
        ch->is_gone = true;
        if (ch->sender)
                ch->sender_area->gone = ch->shape.number;
        else
                ch->receiver.seat->members[ch->receiver.member].is_gone = true;
}

static int shut_down(shmc_channel *ch, struct error *error) {
        int r = check_channel(ch, error);

        if (r < 0)
                return r;
        LOCKED(&ch->lock);

        if (ch->is_shut_down)
                return 0;
        ch->is_shut_down = true;
        if (ch->sender)
                ch->sender_area->closed = ch->shape.number;
        else
                receiver_leave(&ch->receiver, clock_nsec(CLOCK_MONOTONIC));
        if (ch->sender || receiver_owes_wake_up(&ch->receiver))
                bell_ring(ch->far_bell);
        if (ch->sender && !frames_are_held(ch))
                mark_gone(ch);
        waiting_wake_sleepers(ch);
        waiting_note_change(ch);
        return 0;
}

int shmc_channel_shutdown(shmc_channel *ch) {
        return LIBRARY_CALL(shut_down, ch);
}

/* Does nothing in a forked child, whose list is empty. */
static void finish_closing(shmc_buffer *first) {
        shmc_channel *found = NULL;

        pthread_mutex_lock(&process_lock);
        LIST_FOREACH (shmc_channel, ch, &channels, link)
                if (ch->closing_buffer == first)
                        found = ch;
        pthread_mutex_unlock(&process_lock);
        if (!found)
                return;
        frames_release_all(found);
        mark_gone(found);
        channel_handle_free(found);
}

shmc_channel *shmc_channel_close(shmc_channel *ch) {
        NO_CANCELLATION;
        int saved_errno = errno; /* this runs on error paths */
        struct error ignored;
        shmc_buffer *first;
        struct waits waits;

        if (shut_down(ch, &ignored) < 0)
                return NULL;
        first = ch->buffers[0];
        pthread_mutex_lock(&process_lock);
        ch->closing_buffer = first;
        pthread_mutex_unlock(&process_lock);

        waits.n = 0;
        if (!work_defers(&waits, first, finish_closing))
                finish_closing(first);
        errno = saved_errno;
        return NULL;
}
