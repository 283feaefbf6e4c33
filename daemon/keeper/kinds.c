/* SPDX-License-Identifier: MIT */

/* Has a driver process list each kind's cards, and tries again while the driver is not up. */

#include "daemon/keeper/kinds.h"
#include "base/text.h"

/* For about seven minutes. A machine may well have a vendor's library and none of its cards. */
#define TRIES_WITHOUT_CARDS 16
/* After that, a search that hangs on one card holds up no other. */
#define SEARCH_WAIT_USEC (30 * USEC_PER_SEC)

static void announce(struct kept_kind *kind) {
        struct packet *packet = link_event(&kind->keeper->link, KEEPER_KIND);

        if (packet)
                wire_put(&packet->wire, keeper_kind, hal_kind_name(kind->config.name.kind),
                         { kind->problem.code, kind->problem.code < 0 ? kind->problem.text : "" });
        link_send(&kind->keeper->link, packet);
}

void kept_kinds_announce(struct keeper *keeper) {
        LIST_FOREACH (struct kept_device, device, &keeper->devices, link)
                kept_device_announce(device);
        LIST_FOREACH (struct kept_kind, kind, &keeper->kinds, link)
                if (kind->is_enumerated)
                        announce(kind);
}

static bool call(struct kept_kind *kind, uint32_t type) {
        struct work work = { .type = type, .settings = kind->config.settings };

        kind->is_unanswered = !driver_call(&kind->stream, &work, -1, &kind->outcome);
        return !kind->is_unanswered && kind->outcome.error.code == 0;
}

/* Where a listing opens the cards, it is made only if they cannot be counted, or to find one in a
 * new slot. Otherwise the cards are those that are known already, or the first count's. */
static void run(struct job *job) {
        struct kept_kind *kind = CONTAINER_OF(job, struct kept_kind, job);
        uint32_t n = 0;

        if (hal_owner(kind->config.name.kind)->count) {
                if (!call(kind, WORK_COUNT))
                        return;
                n = (uint32_t)min_u64(kind->outcome.size, HAL_DEVICES_MAX);
        }
        if (kind->n_known == 0 && n > 0) {
                for (uint32_t i = 0; i < n; i++)
                        kind->cards[i] =
                                (struct hal_card){ .number = i, .place = hal_place_by_index(i, n) };
                kind->outcome.n_cards = n;
        } else if (n == 0 ? kind->may_list : n > kind->n_known && kind->may_open_all) {
                call(kind, WORK_ENUMERATE);
        } else {
                kind->has_only_known = true;
        }
}

/* Only once the count is over, since a card that has opened meanwhile has another place now. */
static void recall(struct kept_kind *kind) {
        const struct lasting_card *known = kind->keeper->lasting->cards[kind->config.name.kind];

        for (uint32_t i = 0; i < kind->n_known; i++)
                kind->cards[i] =
                        (struct hal_card){ .number = known[i].number, .place = known[i].place };
        kind->outcome.n_cards = kind->n_known;
}

static void prepare(struct kept_kind *kind) {
        const struct lasting_card *card = kind->keeper->lasting->cards[kind->config.name.kind];
        bool all_are_placed = true, all_are_in_use = true, has_devices = false;

        for (kind->n_known = 0; kind->n_known < HAL_DEVICES_MAX && card->is_known; card++) {
                kind->n_known++;
                all_are_placed &= hal_place_is_known(card->place);
        }
        LIST_FOREACH (struct kept_device, device, &kind->keeper->devices, link)
                if (device->config.name.kind == kind->config.name.kind) {
                        has_devices = true;
                        all_are_in_use &= kept_device_check(device, &(struct error){}) >= 0;
                }
        /* A card without a place would be listed as a new one. */
        kind->may_open_all = all_are_placed && has_devices && all_are_in_use;
        kind->may_list =
                !hal_owner(kind->config.name.kind)->count || (all_are_placed && all_are_in_use);
}

/* The process that listed the cards is kept only if it is the shared one that serves them. */
static void finish(struct job *job) {
        struct kept_kind *kind = CONTAINER_OF(job, struct kept_kind, job);
        struct driver *driver = kind->driver;

        kind->is_running = false;
        if (kind->is_unanswered || !driver->is_shared ||
            (kind->outcome.n_cards == 0 && driver->n_users == 1))
                driver_kill(driver);
}

int kept_kinds_init(struct keeper *keeper, struct error *error) {
        for (size_t i = 0; i < HAL_N_KINDS; i++) {
                struct kept_kind *kind = calloc(1, sizeof(*kind));

                if (!kind)
                        return fail_oom(error);
                kind->keeper = keeper;
                kind->config = config_for_kind(keeper->config, i);
                kind->is_enumerated = i == HAL_KIND_HOST;
                kind->is_due = !kind->is_enumerated;
                kind->job = (struct job){ .run = run, .finish = finish };
                worker_init(&kind->worker, &keeper->completions);
                list_add(&keeper->kinds, &kind->link);
        }
        return kept_device_open_host(keeper, error);
}

struct kept_kind *kept_kind_find(struct keeper *keeper, size_t kind) {
        LIST_FOREACH (struct kept_kind, found, &keeper->kinds, link)
                if (found->config.name.kind == kind)
                        return found;
        return NULL;
}

void kept_kind_retry(struct kept_kind *kind, struct kept_device *device) {
        kind->is_due = true;
        kind->backoff = (struct backoff){};
        /* Its process would look for the card that has been taken out. */
        if (device && *device->info.identity && device->phase == DEVICE_CLOSED)
                device->search_by = now_usec() + SEARCH_WAIT_USEC;
}

static int add_card(struct kept_kind *kind, const struct hal_card *card, struct error *error) {
        struct keeper *keeper = kind->keeper;
        struct lasting_card *lasting =
                lasting_get_card(keeper->lasting, kind->config.name.kind, card);
        struct kept_device *device = NULL;

        LIST_FOREACH (struct kept_device, known, &keeper->devices, link)
                if (known->card == lasting)
                        device = known;
        if (!lasting ||
            (device && (!*card->identity || strcmp(device->info.identity, card->identity) == 0)))
                return 0;

        /* It is new, or has taken another's place. */
        device = device ?: kept_device_new(keeper, kind->config.name.kind, lasting);
        if (!device)
                return fail_oom(error);
        if (device->phase != DEVICE_OPEN)
                text_copy(device->info.identity, sizeof(device->info.identity), card->identity);
        kept_device_retry(device);
        kept_device_announce(device);
        return 0;
}

static void conclude(struct kept_kind *kind) {
        struct error *error = &kind->outcome.error;

        if (kind->is_unanswered)
                fail(error, -ENODEV, "the %s driver's process %s",
                     hal_kind_name(kind->config.name.kind), kind->driver->fate);
        if (kind->has_only_known)
                recall(kind);
        for (uint32_t i = 0; error->code == 0 && i < kind->outcome.n_cards; i++)
                add_card(kind, &kind->cards[i], error);
        LIST_FOREACH (struct kept_device, device, &kind->keeper->devices, link)
                if (device->config.name.kind == kind->config.name.kind && !kind->is_due)
                        device->search_by = 0;
        stream_deinit(&kind->stream);
        kind->driver = driver_put(kind->driver);
        kind->problem = *error;
        kind->is_enumerated = true;
        announce(kind);

        if (error->code == -ENOENT || (error->code == 0 && kind->outcome.n_cards > 0))
                return;
        backoff_fail(&kind->backoff);
        kind->is_due = (error->code < 0 && error->code != -ENXIO) ||
                       kind->backoff.n_failures < TRIES_WITHOUT_CARDS;
}

static void start(struct kept_kind *kind) {
        struct error *error = &kind->outcome.error;
        int r;

        kind->outcome = (struct work_outcome){ .cards = kind->cards };
        kind->is_unanswered = kind->has_only_known = false;
        prepare(kind);
        stream_init(&kind->stream, -1, true);
        r = worker_start(&kind->worker, "the keeper", error);
        if (r >= 0)
                r = driver_get(kind->keeper, &kind->config, hal_kind_name(kind->config.name.kind),
                               0, "", &kind->driver, error);
        if (r == 0)
                return;
        kind->is_due = false;
        if (r < 0) {
                conclude(kind);
        } else if (driver_connect(kind->driver, &kind->stream, error) < 0) {
                finish(&kind->job);
        } else {
                kind->is_running = true;
                worker_submit(&kind->worker, &kind->job);
        }
}

uint64_t kept_kinds_work(struct keeper *keeper) {
        uint64_t deadline = NEVER, now = now_usec();

        LIST_FOREACH (struct kept_kind, kind, &keeper->kinds, link) {
                if (!kind->driver && kind->is_due && now >= kind->backoff.next_try)
                        start(kind);
                if (kind->driver && !kind->is_running &&
                    (kind->driver->has_ended || !kind->driver->is_ending))
                        conclude(kind);
                if (!kind->driver && kind->is_due && now < kind->backoff.next_try)
                        deadline = min_u64(deadline, kind->backoff.next_try);
        }
        return deadline;
}

bool kept_kinds_are_quiet(struct keeper *keeper) {
        LIST_FOREACH (struct kept_kind, kind, &keeper->kinds, link)
                if (kind->driver)
                        return false;
        return true;
}
