/* SPDX-License-Identifier: MIT */

/* Chooses the sets to park, finds room for moves, and tells those who wait for them. */

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/heap-rules.h"
#include "daemon/model/parking.h"
#include "daemon/model/set-aside.h"
#include "daemon/model/set-rules.h"

/* Nothing tells when a driver or the machine has memory again. */
#define RETURN_RETRY_USEC (100 * USEC_PER_MSEC)
#define PARK_RETRY_USEC USEC_PER_SEC
/* The delay doubles with each move that fails, since each first makes the whole copy's pages. */
#define PARK_RETRY_MAX_USEC (600 * USEC_PER_SEC)

/* Parking a version, or bringing it back: first the wait for room, and then the move. */
struct transit {
        struct move move;
        struct list link; /* in its card's */
        struct waiter waiter;
        struct timer timer;
        bool was_refused; /* by a driver that was full, ... */
        bool awaits_room; /* ... and may be about to get memory back */
        struct list claims;
        struct error obstacle; /* why it cannot start, while its claims still wait; else code 0 */
};

static struct version *find_version(const struct model *model, uint64_t id) {
        return TREE_FIND(&model->versions, id, struct version);
}

static void log_version(struct model *model, const struct version *version, int level,
                        const char *verb, const char *rest) {
        const struct heap *heap = version->set->heap;

        if (user_may_log(model, version->user, &version->user->ordinary_log))
                log_entry(level,
                          &(struct log_subject){ .message_id = MESSAGE_SET_MOVED,
                                                 .heap = heap->name,
                                                 .device = heap->device->name },
                          "%s set \"%.256s\" of heap %s, version %" PRIu64 " with %s%s%s.", verb,
                          version->set->name, heap->name, version->number, SIZE_TEXT(version->size),
                          *rest ? ": " : "", rest);
}

/* Keeps the reason for listings, and logs it unless it is the same as last time. */
static void note_refusal(struct model *model, struct version *version, const struct error *error) {
        if (!version->refusal && !(version->refusal = calloc(1, sizeof(*error))))
                return;
        if (version->refusal->code != error->code)
                log_version(model, version, LOG_WARNING, "Cannot park", error->text);
        *version->refusal = *error;
}

static void tell_claims(struct transit *transit, const struct error *error) {
        LIST_FOREACH (struct claim, claim, &transit->claims, transit_link) {
                bool has_news = error && claim->error.code == 0;

                claim->error = error ? *error : (struct error){};
                if (has_news)
                        claim->wake(claim->userdata);
        }
}

static void transit_free(struct model *model, struct transit *transit) {
        struct move *move = &transit->move;
        struct version *version = find_version(model, move->version);

        if (version)
                version->transit = NULL;
        if (move->host)
                move->heap->leaving -= move->size;
        move->heap->n_allocations--;
        list_remove(&transit->link);
        list_remove(&transit->waiter.link);
        timer_disarm(model, &transit->timer);
        free(transit);
}

/* @error is NULL on success. */
static void transit_end(struct model *model, struct transit *transit, const struct error *error) {
        struct device *card = transit->move.heap->device;

        move_stop(model, &transit->move);
        LIST_FOREACH (struct claim, claim, &transit->claims, transit_link) {
                list_remove(&claim->transit_link);
                claim->transit = NULL;
                claim->error = error ? *error : (struct error){};
                claim->wake(claim->userdata);
        }
        transit_free(model, transit);
        /* Some may have counted on the room that it would leave. */
        waitlists_wake(model, card);
        device_note_idle_set(model, card);
}

/* 0 if @heap has room now, and 1 if it will once its device's unused segments are gone. */
static int check_room(struct model *model, struct heap *heap, uint64_t size, struct error *error) {
        struct device *device = heap->device;

        if (size <= heap_room_now(heap))
                return 0;
        if (size <= heap_room_soon(heap)) {
                segments_reclaim(model, device, NULL);
                return 1;
        }
        if (size > sub_saturating(heap_max_size(heap), heap->reserved - heap->idle))
                return fail(error, -EDQUOT,
                            "heap %s has no room for %s: its max_size is %s, and it has %s in "
                            "segments",
                            heap->name, SIZE_TEXT(size), SIZE_TEXT(heap_max_size(heap)),
                            SIZE_TEXT(heap->reserved));
        fail(error, -ENOMEM,
             "%s has no room for %s: its capacity is %s, and its heaps have %s in segments",
             device->name, SIZE_TEXT(size), SIZE_TEXT(device->capacity),
             SIZE_TEXT(device->reserved));
        heap_describe_set_aside(model, heap, NULL, error);
        return -ENOMEM;
}

/* Whether its heap admits a tenant that did not build it. */
static bool is_seen_by_other_tenants(const struct version *version) {
        const struct heap *heap = version->set->heap;

        return strstr(heap->settings.readers, TENANT_PREFIX) ||
               (*heap->settings.tenant && !heap_is_owned_by(heap, version->user));
}

/* Everybody whom the heap admits may get to read the refusal. */
static int check_host_room(struct model *model, const struct version *version, struct heap *host,
                           struct error *error) {
        int r = check_room(model, host, move_size(version, host->device), error);
        const char *key = r != -EDQUOT   ? "Capacity= under [Device host]"
                          : host->tenant ? "the tenant's Quota= on host"
                                         : "UserQuota= under [Device host]";

        if (r >= 0)
                return r;
        if (is_seen_by_other_tenants(version))
                return fail(error, r,
                            "its copy counts against the host memory of the user who built it, who "
                            "has no room for it; free some, or raise %s",
                            key);
        return fail(error, r,
                    "its copy counts against the host memory of user %s, who built it, and %s; "
                    "free some, or raise %s",
                    USER_TEXT(model, version->user->node.key), error->text, key);
}

static int check_card_room(struct model *model, struct transit *transit, struct error *error) {
        struct heap *heap = transit->move.heap;
        int r = device_check_in_use(heap->device, error);

        if (r < 0)
                return r;
        if (transit->awaits_room && heap->device->dying + heap->leaving > 0)
                return 1;
        transit->awaits_room = false;
        r = check_room(model, heap, transit->move.size, error);
        if (r >= 0)
                return r;
        error_append(error, "; park or unlink others, or set `wait_usec`");
        return parking_make_room(model, heap, transit->move.size, error) ? 1 : r;
}

static void hold_up(struct transit *transit, const struct version *version,
                    const struct error *error) {
        fail(&transit->obstacle, error->code, "set \"%.256s\" is parked, and ", version->set->name);
        error_join(&transit->obstacle, error);
        tell_claims(transit, &transit->obstacle);
}

static void transit_try(struct model *model, struct waiter *waiter) {
        struct transit *transit = CONTAINER_OF(waiter, struct transit, waiter);
        struct move *move = &transit->move;
        struct version *version = find_version(model, move->version);
        struct error error;
        int r;

        timer_disarm(model, &transit->timer);
        if (!version) {
                fail(&error, -ENOENT, "the set was unlinked or replaced meanwhile");
                transit_end(model, transit, &error);
                return;
        }
        turns_add_effort(&model->turns, version->members.n_nodes * EFFORT_ITEM);
        r = move->host ? check_host_room(model, version, move->host, &error)
                       : check_card_room(model, transit, &error);
        if (r == 0 && move_start(model, move, version) < 0)
                r = fail_oom(&error);
        if (r < 0 && move->host) {
                note_refusal(model, version, &error);
                transit_end(model, transit, &error);
                return;
        }

        if (r == 0)
                list_remove(&waiter->link);
        else
                waitlist_add(move->host ?: move->heap, waiter, (struct needs){});
        if (r < 0) {
                hold_up(transit, version, &error);
        } else {
                transit->obstacle.code = 0;
                tell_claims(transit, NULL);
        }
}

static void on_retry(struct model *model, struct timer *timer) {
        transit_try(model, &CONTAINER_OF(timer, struct transit, timer)->waiter);
}

/* The driver may have less room than the quotas allow. */
static void recover(struct model *model, struct transit *transit, const struct version *version,
                    struct error error) {
        struct heap *heap = transit->move.heap;

        transit->awaits_room = parking_make_room(model, heap, 0, &error) || !transit->was_refused;
        transit->was_refused = true;
        segments_reclaim(model, heap->device, NULL);
        if (transit->awaits_room) {
                transit_try(model, &transit->waiter);
                return;
        }
        hold_up(transit, version, &error);
        timer_arm(model, &transit->timer, now_usec() + RETURN_RETRY_USEC);
}

static void on_moved(struct model *model, struct move *move, const struct error *error) {
        struct transit *transit = CONTAINER_OF(move, struct transit, move);
        struct version *version = find_version(model, move->version);

        if (version && !error) {
                free(TAKE(version->refusal));
                version->parking_delay = version->next_parking = 0;
                log_version(model, version, LOG_INFO, move->host ? "Parked" : "Brought back", "");
        } else if (version && move->host) {
                note_refusal(model, version, error);
                version->parking_delay =
                        min_u64(2 * version->parking_delay ?: PARK_RETRY_USEC, PARK_RETRY_MAX_USEC);
                version->next_parking = now_usec() + version->parking_delay;
        } else if (version && device_check_in_use(move->heap->device, &(struct error){}) < 0) {
                transit_try(model, &transit->waiter);
                return;
        } else if (version && error->code == -ENOMEM) {
                recover(model, transit, version, *error);
                return;
        }
        transit_end(model, transit, error);
}

/* To @host, or if that is NULL to its card. NULL without memory. */
static struct transit *transit_new(struct version *version, struct heap *host) {
        struct transit *transit = malloc(sizeof(*transit));
        struct heap *heap = version->set->heap;

        if (!transit)
                return NULL;
        *transit = (struct transit){ .move = { .version = version->node.key,
                                               .heap = heap,
                                               .host = host,
                                               .size = move_size(version, heap->device),
                                               .done = on_moved },
                                     .waiter.try = transit_try,
                                     .timer.expire = on_retry };
        list_init(&transit->waiter.link);
        list_init(&transit->claims);
        list_add(&heap->device->transits, &transit->link);
        heap->n_allocations++;
        if (host)
                heap->leaving += transit->move.size;
        return version->transit = transit;
}

/* For one that is idle. Changes nothing if it fails. */
static int start_parking(struct model *model, struct version *version, struct error *error) {
        struct heap *host = heap_own_on_host(model, version->user, version->set->heap);
        struct transit *transit;
        int r = host ? check_host_room(model, version, host, error) : fail_oom(error);

        if (r < 0)
                return r;
        transit = transit_new(version, host);
        if (!transit)
                return fail_oom(error);
        if (r > 0) {
                waitlist_add(host, &transit->waiter, (struct needs){});
        } else if (move_start(model, &transit->move, version) < 0) {
                transit_free(model, transit);
                return fail_oom(error);
        }
        return 0;
}

static void claim_join(struct claim *claim, struct version *version, bool is_for_card) {
        claim->version = version->node.key;
        claim->is_for_card = is_for_card;
        claim->transit = version->transit;
        claim->error = version->transit->obstacle;
        list_add(&version->transit->claims, &claim->transit_link);
        version->n_claims += is_for_card;
}

int parking_park(struct model *model, struct version *version, struct claim *claim,
                 struct error *error) {
        if (!version->transit && (version_check_idle(model, version, error) < 0 ||
                                  start_parking(model, version, error) < 0))
                return error->code;
        claim_join(claim, version, false);
        return 0;
}

int parking_bring_back(struct model *model, struct version *version, struct claim *claim,
                       struct error *error) {
        bool is_new = !version->transit;

        if (is_new && !transit_new(version, NULL))
                return fail_oom(error);
        claim_join(claim, version, true);
        if (is_new)
                transit_try(model, &version->transit->waiter);
        return 0;
}

void claim_drop(struct model *model, struct claim *claim) {
        struct version *version = find_version(model, claim->version);
        struct transit *transit = claim->transit;

        list_remove(&claim->transit_link);
        if (transit && list_is_empty(&transit->claims))
                transit_end(model, transit, NULL);
        if (version && claim->is_for_card && --version->n_claims == 0)
                device_note_idle_set(model, version->set->heap->device);
}

void parking_keep(struct model *model, struct version *version) {
        struct error error;

        if (!version->transit || !version->transit->move.host)
                return;
        fail(&error, -EBUSY, "it was taken into use meanwhile");
        transit_end(model, version->transit, &error);
}

static bool is_candidate(struct model *model, const struct version *version) {
        return version->members.root && !version->transit && !version_is_parked(version) &&
               version_check_idle(model, version, &(struct error){}) >= 0;
}

static void on_idle_set(struct model *model, struct timer *timer);

/* For one that nobody asked to have parked. If that fails, it is tried again later. */
static bool park_unasked(struct model *model, struct version *version) {
        struct device *card = version->set->heap->device;
        bool is_due = now_usec() >= version->next_parking;
        struct error error;

        if (is_due && start_parking(model, version, &error) >= 0)
                return true;
        if (is_due)
                note_refusal(model, version, &error);
        if (card->idle_set_timer.node.key == 0)
                timer_arm(model, &card->idle_set_timer, now_usec() + PARK_RETRY_USEC);
        return false;
}

/* Its copy is about to leave host memory. */
static bool has_set_coming_back(const struct device *card) {
        LIST_FOREACH (struct move, move, &card->moves, link)
                if (!move->host)
                        return true;
        return false;
}

bool parking_make_room(struct model *model, struct heap *heap, uint64_t size, struct error *error) {
        uint64_t lacking = max_u64(sub_saturating(size, heap_room_soon(heap)), 1);
        uint64_t within_reach = heap->leaving;
        const struct version *refused = NULL;

        if (!heap->settings.flags.park || !model->can_park || heap->leaving >= lacking)
                return heap->leaving >= lacking;
        heap->device->idle_set_timer.expire = on_idle_set;

        LIST_FOREACH (struct version, version, &heap->versions, heap_link)
                if (within_reach < lacking && is_candidate(model, version))
                        within_reach += move_size(version, heap->device);
        if (within_reach < lacking)
                return false;

        LIST_FOREACH (struct version, version, &heap->versions, heap_link)
                if (heap->leaving < lacking && is_candidate(model, version) &&
                    !park_unasked(model, version))
                        refused = refused ?: version;
        if (heap->leaving >= lacking || has_set_coming_back(heap->device))
                return true;
        if (refused && refused->refusal)
                error_append(error, ". Set \"%.64s\" cannot be parked: %s", refused->set->name,
                             refused->refusal->text);
        return false;
}

void parking_follow_card(struct model *model, struct device *card) {
        if (card->state != PROTO_DEVICE_DRAINING)
                return;
        card->idle_set_timer.expire = on_idle_set;
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->device == card)
                        LIST_FOREACH (struct version, version, &heap->versions, heap_link)
                                if (is_candidate(model, version))
                                        park_unasked(model, version);
}

/* It fires once. A drain or an allocation that still waits for an idle set sets it again. */
static void on_idle_set(struct model *model, struct timer *timer) {
        struct device *card = CONTAINER_OF(timer, struct device, idle_set_timer);

        timer->expire = NULL;
        parking_follow_card(model, card);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->device == card && heap->settings.flags.park)
                        waitlist_retry_all(model, heap);
}

void parking_lose_card(struct model *model, struct device *card) {
        struct error error;

        fail(&error, -ESTALE, "%s", card->loss);
        LIST_FOREACH (struct transit, transit, &card->transits, link) {
                if (transit->move.host) {
                        transit_end(model, transit, &error);
                } else if (move_has_started(&transit->move)) {
                        move_stop(model, &transit->move);
                        timer_arm(model, &transit->timer, now_usec());
                }
        }
}

void parking_abandon(struct model *model) {
        TREE_FOREACH (struct device, card, &model->devices)
                LIST_FOREACH (struct transit, transit, &card->transits, link) {
                        if (move_has_started(&transit->move))
                                turn_cancel(&transit->move.turn);
                        free(transit->move.segments);
                        transit_free(model, transit);
                }
}

uint32_t parking_place(const struct version *version) {
        if (version_is_parked(version))
                return version->transit ? PROTO_SET_RETURNING : PROTO_SET_PARKED;
        return version->transit ? PROTO_SET_PARKING : PROTO_SET_IN_PLACE;
}
