/* SPDX-License-Identifier: MIT */
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "client/lib/fork.h"
#include "client/lib/work.h"

/* What was put off, under the process lock. The buffers belong to no set. */
static struct list buffers = { &buffers, &buffers }, sets = { &sets, &sets };
static atomic_bool is_behind;

/* A failure of queued work that only a release saw. Ascend tells it to no later wait. */
static _Atomic(char *) untold_failure;

static bool needs_wait(const shmc_buffer *b) {
        return b && b->mapping && b->mapping->device->finish && !b->region.is_vacant &&
               !(b->region.flags & PROTO_NO_SYNC);
}

/* All of a set's buffers are on one card, and have the same flags. */
static shmc_buffer *first_buffer(shmc_set *s) {
        return LIST_FIRST(&s->buffers, shmc_buffer, set_link);
}

static int wait_for_card(const shmc_buffer *b, struct error *error) {
        int local = buffer_find_local_device(b, error);

        return local < 0 ? local : b->mapping->device->finish((unsigned)local, error);
}

static bool work_has_ended(struct waits *waits, const shmc_buffer *b) {
        const struct mapping *mapping = b->mapping;
        struct error error;
        size_t i;
        int r;

        for (i = 0; i < waits->n; i++)
                if (waits->cards[i].device == mapping->device &&
                    strcmp(waits->cards[i].target, mapping->target) == 0)
                        return waits->cards[i].has_ended;

        r = wait_for_card(b, &error);
        if (r == -ECANCELED)
                free(atomic_exchange(&untold_failure, strdup(error.text)));
        i = waits->n < ARRAY_SIZE(waits->cards) ? waits->n++ : 0;
        waits->cards[i].device = mapping->device;
        text_copy(waits->cards[i].target, sizeof(waits->cards[i].target), mapping->target);
        return waits->cards[i].has_ended = r >= 0 || r == -ECANCELED;
}

static void put_off(struct list *list, struct list *link) {
        process_lock();
        list_append(list, link);
        is_behind = true;
        process_unlock();
}

bool work_puts_off_release(struct waits *waits, shmc_buffer *b) {
        if (!needs_wait(b) || work_has_ended(waits, b))
                return false;
        put_off(&buffers, &b->set_link);
        return true;
}

/* So that the close waits no more, although it releases a draft's buffers one by one. */
static void mark_waited(shmc_set *s) {
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                b->region.flags |= PROTO_NO_SYNC;
}

bool work_puts_off_close(shmc_set *s) {
        work_catch_up();
        if (!needs_wait(first_buffer(s)))
                return false;
        if (work_has_ended(&(struct waits){}, first_buffer(s))) {
                mark_waited(s);
                return false;
        }
        list_init(&s->put_off_link);
        put_off(&sets, &s->put_off_link);
        return true;
}

/* These two stop at the first that must stay, so that each call during a capture costs little. A
 * forked child forgets its parent's. */
static bool release_some(struct waits *waits, struct list *list) {
        LIST_FOREACH (shmc_buffer, b, list, set_link) {
                if (!connection_is_inherited(b->c) && !work_has_ended(waits, b))
                        return false;
                list_remove(&b->set_link);
                b->region.flags |= PROTO_NO_SYNC;
                shmc_release(b);
        }
        return true;
}

static bool close_some(struct waits *waits, struct list *list) {
        LIST_FOREACH (shmc_set, s, list, put_off_link) {
                if (!connection_is_inherited(s->c) && !work_has_ended(waits, first_buffer(s)))
                        return false;
                list_remove(&s->put_off_link);
                mark_waited(s);
                shmc_set_close(s);
        }
        return true;
}

/* The one that stayed goes last, so that its card does not hold up the others for good. */
static void hand_back(struct list *list, struct list *rest) {
        list_append(rest, rest->next);
        process_lock();
        list_splice(list, rest);
        is_behind = true;
        process_unlock();
}

void work_catch_up(void) {
        struct list own_buffers, own_sets;
        struct waits waits;
        bool released_all, closed_all;

        if (!is_behind)
                return;
        waits.n = 0;
        list_init(&own_buffers);
        list_init(&own_sets);
        process_lock();
        list_splice(&own_buffers, &buffers);
        list_splice(&own_sets, &sets);
        is_behind = false;
        process_unlock();

        released_all = release_some(&waits, &own_buffers);
        closed_all = close_some(&waits, &own_sets);
        if (!released_all)
                hand_back(&buffers, &own_buffers);
        if (!closed_all)
                hand_back(&sets, &own_sets);
}

static int wait_and_tell(const shmc_buffer *b, struct error *error) {
        CLEANUP_FREE char *earlier = NULL;
        int r;

        if (!needs_wait(b))
                return 0;
        r = wait_for_card(b, error);
        if (r < 0 && r != -ECANCELED)
                return fail(error, r, "cannot wait for the work on %s: %s", b->strings,
                            error->text);
        earlier = atomic_exchange(&untold_failure, NULL);
        if (r < 0 || earlier)
                return fail(error, -EIO, "work that this process had queued on a card failed: %s",
                            earlier ?: error->text);
        return 0;
}

int work_wait_for_set(shmc_set *s, uint64_t flags, struct error *error) {
        return flags & PROTO_NO_SYNC ? 0 : wait_and_tell(first_buffer(s), error);
}

static int wait_for_buffer(shmc_buffer *b, struct error *error) {
        if (!b)
                return library_fail_null("the buffer", error);
        return needs_wait(b) ? connection_check(b->c, error) ?: wait_and_tell(b, error) : 0;
}

int shmc_buffer_wait(shmc_buffer *b) {
        return LIBRARY_CALL(wait_for_buffer, b);
}
