/* SPDX-License-Identifier: MIT */

/* Applies a tenant's settings, unlinks an idle one's sets, and empties one that is to go. */

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/channel.h"
#include "daemon/model/heap-rules.h"
#include "daemon/model/set-rules.h"
#include "daemon/model/tenant-rules.h"
#include "daemon/model/waitlist.h"

#define SETS_PER_TURN 8

/* Declares @heap. The body cannot leave the loop with break. */
#define FOREACH_OWN_HEAP(heap, model, tenant)                                                      \
        TREE_FOREACH (struct device, device_, &(model)->devices)                                   \
                for (struct heap * (heap) = heap_find_own(model, (tenant)->user, device_); (heap); \
                     (heap) = NULL)

static struct set *first_linked_set(const struct heap *heap) {
        LIST_FOREACH (struct version, version, &heap->versions, heap_link)
                if (version == version->set->newest)
                        return version->set;
        return NULL;
}

/* Of the heaps that have been unused for @usec. Returns how many went, which is SETS_PER_TURN if
 * there may be more. */
static size_t unlink_sets(struct model *model, const struct tenant *tenant, uint64_t usec) {
        size_t n = 0;

        FOREACH_OWN_HEAP(heap, model, tenant) {
                if (usec_until(now_usec(), heap->last_use) < usec)
                        continue;
                for (struct set *set; n < SETS_PER_TURN && (set = first_linked_set(heap)); n++)
                        set_drop_newest(model, set);
        }
        return n;
}

static void on_idle(struct model *model, struct timer *timer) {
        struct tenant *tenant = CONTAINER_OF(timer, struct tenant, idle_timer);
        uint64_t usec = tenant->settings.keep_idle_usec, next = NEVER;
        size_t n;

        if (usec == 0 || user_n_sessions(tenant->user) > 0)
                return;
        n = unlink_sets(model, tenant, usec);
        if (n > 0 && user_may_log(model, tenant->user, &tenant->user->ordinary_log))
                log_entry(LOG_INFO,
                          &(struct log_subject){ .message_id = MESSAGE_TENANT_IDLE,
                                                 .tenant = tenant->name },
                          "Unlinked %zu set%s of tenant %s, which has been idle for its KeepIdle=.",
                          n, plural(n), tenant->name);
        FOREACH_OWN_HEAP(heap, model, tenant)
        if (first_linked_set(heap))
                next = min_u64(next, add_saturating(heap->last_use, usec));
        timer_arm(model, timer, next);
}

void tenant_apply(struct model *model, struct tenant *tenant,
                  const struct tenant_settings *settings) {
        tenant->settings = *settings;
        tenant->idle_timer.expire = on_idle;
        timer_arm(model, &tenant->idle_timer, 0);
        FOREACH_OWN_HEAP(heap, model, tenant) {
                heap->tenant = tenant;
                waitlist_retry_all(model, heap);
        }
}

void tenant_note_use(struct model *model, const struct tenant *tenant) {
        FOREACH_OWN_HEAP(heap, model, tenant)
        heap_note_use(model, heap);
}

void tenant_measure(const struct model *model, const struct tenant *tenant, uint64_t *ret_reserved,
                    uint64_t *ret_used) {
        *ret_reserved = *ret_used = 0;
        FOREACH_OWN_HEAP(heap, model, tenant) {
                *ret_reserved += heap->reserved;
                *ret_used += heap->used;
        }
}

static int check_not_open(const struct tenant *tenant, const struct session *session,
                          struct error *error) {
        const struct heap *heap = NULL;

        TREE_FOREACH (struct opening, opening, &session->openings)
                if (opening->version->set->heap->tenant == tenant)
                        heap = opening->version->set->heap;
        TREE_FOREACH (struct end, end, &session->ends)
                if (end->channel->heap->tenant == tenant)
                        heap = end->channel->heap;
        return heap ? fail(error, -EBUSY, "pid %" PRIu32 " has a set or a channel of heap %s open",
                           session->identity.pid, heap->name)
                    : 0;
}

/* shmctl save keeps a parked copy, even if its set has come back. */
static int check_no_copy_is_mapped(const struct model *model, const struct tenant *tenant,
                                   struct error *error) {
        TREE_FOREACH (struct segment, segment, &model->segments) {
                if (!segment->parked_in || segment->parked_in->tenant != tenant)
                        continue;
                LIST_FOREACH (struct attachment, attachment, &segment->attachments, segment_link)
                        if (!attachment->session->ended)
                                return fail(
                                        error, -EBUSY,
                                        "pid %" PRIu32
                                        " is reading a copy of a set that was parked in heap %s",
                                        attachment->session->identity.pid,
                                        segment->parked_in->name);
        }
        return 0;
}

int tenant_check_removable(const struct model *model, const struct tenant *tenant,
                           struct error *error) {
        TREE_FOREACH (struct session, session, &model->sessions) {
                if (session->ended)
                        continue;
                if (session->user == tenant->user)
                        return fail(error, -EBUSY,
                                    "tenant %s has clients: shmctl clients --user=" TENANT_PREFIX
                                    "%s shows them",
                                    tenant->name, tenant->name);
                if (check_not_open(tenant, session, error) < 0)
                        return error->code;
        }
        TREE_FOREACH (struct version, version, &model->versions) {
                const struct member *member = TREE_FROM(&version->members, 0, struct member);
                const struct heap *host = member ? member->buffer->segment->parked_in : NULL;

                if (host && host->tenant == tenant && version->set->heap->tenant != tenant)
                        return fail(error, -EBUSY,
                                    "set \"%.256s\" of heap %s is parked in heap %s: unlink it, or "
                                    "open it to bring it back",
                                    version->set->name, version->set->heap->name, host->name);
        }
        return check_no_copy_is_mapped(model, tenant, error);
}

/* Those in its own heaps, and those that it made anywhere. Returns whether the last has been looked
 * at. */
static bool revoke_tokens(struct model *model, const struct tenant *tenant, uint64_t *cursor) {
        struct token *token;

        for (size_t n = 0; (token = TREE_FROM(&model->tokens, *cursor, struct token)); n++) {
                if (n == TOKENS_PER_TURN)
                        return false;
                *cursor = token->node.key + 1;
                if (token->user == tenant->user || token->buffer->segment->heap->tenant == tenant)
                        token_remove(model, token);
        }
        return true;
}

/* Whether segments of other heaps are parked in it, if only ones that are being given back. */
static bool has_parked_segments(const struct model *model, const struct heap *heap) {
        TREE_FOREACH (struct segment, segment, &model->segments)
                if (segment->parked_in == heap)
                        return true;
        return false;
}

static bool may_discard_heaps(const struct model *model, const struct tenant *tenant) {
        FOREACH_OWN_HEAP(heap, model, tenant)
        if (heap->sets || heap->channels || heap->n_allocations > 0 ||
            has_parked_segments(model, heap))
                return false;
        return true;
}

bool tenant_is_empty(const struct model *model, const struct tenant *tenant) {
        FOREACH_OWN_HEAP(heap, model, tenant)
        if (heap->n_buffers > 0)
                return false;
        return user_n_sessions(tenant->user) == 0 && tenant->user->used[LIMIT_TOKENS] == 0 &&
               may_discard_heaps(model, tenant);
}

bool tenant_purge(struct model *model, struct tenant *tenant, uint64_t *cursor) {
        return user_n_sessions(tenant->user) == 0 && unlink_sets(model, tenant, 0) == 0 &&
               revoke_tokens(model, tenant, cursor) && may_discard_heaps(model, tenant);
}

void tenant_discard_heaps(struct model *model, struct tenant *tenant, const struct session *by) {
        FOREACH_OWN_HEAP(heap, model, tenant) {
                /* What is left of it must not admit a later tenant of that name. */
                *heap->settings.tenant = '\0';
                heap->tenant = NULL;
                heap_discard(model, heap, by);
        }
}
