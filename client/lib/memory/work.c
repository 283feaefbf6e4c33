/* SPDX-License-Identifier: MIT */

/* Waits for cards, and keeps the releases and closes that had to be deferred. */

#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "client/lib/memory/work.h"

static struct list deferred = { &deferred, &deferred }; /* under the process lock */
static atomic_bool is_behind;                           /* so that the usual call needs no lock */

/* A failure of queued work that only a release saw. Ascend tells it to no later wait. */
static _Atomic(char *) unreported_failure;

static bool needs_wait(const shmc_buffer *b) {
        return b && b->mapping && b->mapping->device->finish && !b->region.is_vacant &&
               !(b->region.flags & PROTO_NO_SYNC);
}

static int wait_for_card(const shmc_buffer *b, struct error *error) {
        int local = buffer_find_local_device(b, error);

        return local < 0 ? local : b->mapping->device->finish((unsigned)local, NULL, error);
}

/* For the outcome of a wait that cannot be reported. */
static bool has_ended(int r, const struct error *error) {
        if (r == -ECANCELED)
                free(atomic_exchange(&unreported_failure, strdup(error->text)));
        return r >= 0 || r == -ECANCELED;
}

bool work_on_stream_has_ended(const shmc_buffer *b, unsigned local, void *stream) {
        struct error error;

        return has_ended(b->mapping->device->finish(local, stream, &error), &error);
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
        i = waits->n < ARRAY_SIZE(waits->cards) ? waits->n++ : 0;
        waits->cards[i].device = mapping->device;
        text_copy(waits->cards[i].target, sizeof(waits->cards[i].target), mapping->target);
        return waits->cards[i].has_ended = has_ended(r, &error);
}

bool work_defers(struct waits *waits, shmc_buffer *b, void (*finish)(shmc_buffer *b)) {
        if (!needs_wait(b) || connection_is_inherited(b->c) || work_has_ended(waits, b))
                return false;
        LOCKED(&process_lock);

        b->finish = finish;
        list_add(&deferred, &b->deferred_link);
        is_behind = true;
        return true;
}

static void move_all(struct list *to, struct list *from) {
        LOCKED(&process_lock);

        list_splice(to, from);
        is_behind = !list_is_empty(&deferred);
}

/* Stops at the first that must stay, so that each call during a capture costs little. That one
 * goes last, so that its card does not hold up the others for good. */
void work_catch_up(void) {
        struct waits waits;
        struct list own;

        if (!is_behind)
                return;
        waits.n = 0;
        list_init(&own);
        move_all(&own, &deferred);
        LIST_FOREACH (shmc_buffer, b, &own, deferred_link) {
                /* A forked child has none of its parent's work. */
                if (!connection_is_inherited(b->c) && !work_has_ended(&waits, b)) {
                        list_append(&own, &b->deferred_link);
                        move_all(&deferred, &own);
                        return;
                }
                list_remove(&b->deferred_link);
                b->finish(b);
        }
}

static int report(const shmc_buffer *b, int r, struct error *error) {
        CLEANUP_FREE char *earlier = NULL;

        if (r < 0 && r != -ECANCELED)
                return fail(error, r, "cannot wait for the work on %s: %s", b->strings,
                            error->text);
        earlier = atomic_exchange(&unreported_failure, NULL);
        if (r < 0 || earlier)
                return fail(error, -EIO, "work that this process had queued on a card failed: %s",
                            earlier ?: error->text);
        return 0;
}

int work_wait(const shmc_buffer *b, struct error *error) {
        if (!needs_wait(b))
                return 0;
        return connection_check(b->c, error) ?: report(b, wait_for_card(b, error), error);
}

int work_wait_for_stream(const shmc_buffer *b, unsigned local, void *stream, struct error *error) {
        return report(b, b->mapping->device->finish(local, stream, error), error);
}
