/* SPDX-License-Identifier: MIT */

/* Does each type of work through a kind's hal_owner. */

#include "daemon/keeper/work.h"
#include "daemon/keeper/canary.h"
#include "daemon/keeper/staging.h"
#include "hal/status.h"

/* A piece of work, with its addresses as pointers. */
struct call {
        const struct hal_owner *owner;
        const struct work *work;
        struct work_outcome *outcome;
        struct hal_device *device;
        struct canary_target target;
};

static int count(struct call *call, struct error *error) {
        call->outcome->size = min_u64(call->owner->count(), HAL_DEVICES_MAX);
        return 0;
}

static int enumerate(struct call *call, struct error *error) {
        unsigned numbers[HAL_DEVICES_MAX];
        int n = call->owner->enumerate(&call->work->settings, numbers, error);

        for (int i = 0; i < n; i++) {
                struct hal_card *card = &call->outcome->cards[call->outcome->n_cards++];

                *card = (struct hal_card){ .number = numbers[i], .place = numbers[i] };
                if (call->owner->identify)
                        call->owner->identify(card);
        }
        return n;
}

static int open_device(struct call *call, struct error *error) {
        struct error ignored;
        int r = call->owner->open(&call->work->settings, call->work->number, &call->device,
                                  &call->outcome->info, error);

        call->outcome->made = (uintptr_t)call->device;
        /* For listings, which wait only briefly for a card that has to be opened again. */
        if (r >= 0)
                call->owner->get_free(call->device, &call->outcome->size, &ignored);
        return r;
}

static int close_device(struct call *call, struct error *error) {
        return call->owner->close(call->device, error);
}

static int query(struct call *call, struct error *error) {
        return call->owner->get_free(call->device, &call->outcome->size, error);
}

static int probe(struct call *call, struct error *error) {
        struct hal_segment *segment;
        int r;

        r = query(call, error)
                    ?: call->owner->create(call->device, call->work->size, false, &segment, error)
                    ?: call->owner->destroy(segment, false, error);
        return r == -ENOMEM ? 0 : r;
}

static int share_with(struct call *call, const struct hal_peer *peer, struct keeper_handle *ret,
                      struct error *error) {
        int r = call->owner->share(call->target.segment, peer, &ret->handle, error);

        ret->present = r >= 0;
        ret->has_fd = r >= 0 && ret->handle.fd >= 0;
        return r;
}

static int share(struct call *call, struct error *error) {
        return share_with(call, &call->work->peer, &call->outcome->handle, error);
}

static int create(struct call *call, struct error *error) {
        const struct hal_owner *owner = call->owner;
        struct canary_target *target = &call->target;
        const struct work *work = call->work;
        struct error ignored;
        int r;

        r = owner->create(call->device, work->segment_size, work->fabric, &target->segment, error);
        if (r < 0)
                return r;

        r = canary_write(target, error);
        if (r >= 0 && owner->seal && !work->sealable)
                r = owner->seal(target->segment, false, error);
        if (r >= 0 && work->fabric)
                r = share_with(call, NULL, &call->outcome->fabric_handle, error);
        if (r < 0) {
                owner->destroy(target->segment, false, &ignored);
                return r;
        }

        /* Only saves a round trip, so it may fail. */
        if (work->wants_handle)
                share_with(call, &(struct hal_peer){ .writable = true }, &call->outcome->handle,
                           &ignored);
        call->outcome->made = (uintptr_t)target->segment;
        return 0;
}

/* One step of it, after which the outcome is still that of the creation. A failure undoes that. */
static int back(struct call *call, struct error *error) {
        struct work_outcome *outcome = call->outcome;
        struct error ignored;
        int r = call->owner->back(call->target.segment, &outcome->size, call->work->spare, error);

        if (r >= 0)
                return 0;
        if (outcome->handle.has_fd)
                closep(&outcome->handle.handle.fd);
        outcome->handle = (struct keeper_handle){};
        outcome->made = 0;
        call->owner->destroy(call->target.segment, false, &ignored);
        return r;
}

static int clear(struct call *call, struct error *error) {
        return call->owner->transfer(
                call->target.segment,
                HAL_TRANSFER(HAL_CLEAR, call->work->offset, call->work->size, NULL), error);
}

static int copy(struct call *call, struct error *error) {
        const struct work *work = call->work;
        struct staging_step step = {
                call->owner,  call->device, call->target.segment, work->fd,
                work->offset, work->size,   work->to_card,        work->is_last
        };
        void *pinned = (void *)(uintptr_t)work->staging;
        int r = staging_copy(&step, &pinned, error);

        call->outcome->staging = (uintptr_t)pinned;
        return r;
}

static int check(struct call *call, struct error *error) {
        return canary_check(&call->target, &call->outcome->damage, error);
}

static int seal(struct call *call, struct error *error) {
        return call->owner->seal(call->target.segment, true, error);
}

static int destroy(struct call *call, struct error *error) {
        int checked = call->work->in_use ? 0 : check(call, error);

        return call->owner->destroy(call->target.segment, call->work->in_use, error) ?: checked;
}

/* A single call may fail for a reason of its own, so unless its status is plain, the card is asked
 * the simplest question there is. */
static bool is_fatal(struct call *call, int code) {
        int64_t status = hal_status_last();
        struct error ignored;
        uint64_t n_free;

        if (!call->owner->fatal_statuses || !call->work->device)
                return false;
        for (const int64_t *fatal = call->owner->fatal_statuses; *fatal; fatal++)
                if (*fatal == status)
                        return true;
        if (code == -EIO || code == -ENODEV)
                code = call->owner->get_free(call->device, &n_free, &ignored);
        return code == -EIO || code == -ENODEV;
}

void work_perform(const struct hal_owner *owner, const struct work *work,
                  struct work_outcome *outcome) {
        static int (*const functions[])(struct call *, struct error *) = {
                [WORK_ENUMERATE] = enumerate, [WORK_OPEN] = open_device,
                [WORK_CLOSE] = close_device,  [WORK_PROBE] = probe,
                [WORK_QUERY] = query,         [WORK_CREATE] = create,
                [WORK_BACK] = back,           [WORK_SHARE] = share,
                [WORK_CLEAR] = clear,         [WORK_CHECK] = check,
                [WORK_SEAL] = seal,           [WORK_DESTROY] = destroy,
                [WORK_COPY] = copy,           [WORK_COUNT] = count,
        };
        struct call call = { owner, work, outcome, (struct hal_device *)(uintptr_t)work->device,
                             .target = { owner, (struct hal_segment *)(uintptr_t)work->segment,
                                         work->segment_size, work->canary } };
        int r;

        hal_status_forget();
        if (work->type < ARRAY_SIZE(functions) && functions[work->type])
                r = functions[work->type](&call, &outcome->error);
        else
                r = fail(&outcome->error, -EOPNOTSUPP,
                         "the card's driver process is too old for that: drain the card");
        outcome->error.code = r < 0 ? r : 0;
        outcome->is_fatal = r < 0 && is_fatal(&call, r);
}
