/* SPDX-License-Identifier: MIT */

/* Starts the driver, finds the visible cards, and enters and leaves their contexts. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "hal/cuda/cards.h"

static _Atomic(struct cuda_cards *) known;

static int card_identify(struct cuda_card *card, int ordinal, struct error *error) {
        char *end = stpcpy(card->identity, "GPU");
        struct cuda_uuid uuid;
        int r;

        card->pins_context = true;
        r = CUDA_CALL(error, cuDeviceGet, &card->device, ordinal);
        if (r >= 0)
                r = CUDA_CALL(error, cuDeviceGetUuid_v2, &uuid, card->device);
        if (r < 0)
                return r;
        for (size_t i = 0; i < sizeof(uuid.bytes); i++) {
                if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
                        *end++ = '-';
                end += snprintf(end, 3, "%02x", uuid.bytes[i]);
        }
        return 0;
}

static int start_and_count(int *ret, struct error *error) {
        uint32_t status = cuda_api()->cuInit(0);
        int r = cuda_check("cuInit", status, error);

        *ret = 0;
        if (status == CUDA_STATUS_NO_DEVICE)
                return 0;
        if (status == CUDA_STATUS_NOT_INITIALIZED)
                return fail(error, -ENODEV,
                            "%s: most likely this process was forked from one that had started "
                            "CUDA; " HAL_FORK_REMEDY,
                            error->text);
        return r ?: CUDA_CALL(error, cuDeviceGetCount, ret);
}

static int cards_discover(struct error *error) {
        CLEANUP_FREE struct cuda_cards *cards = NULL;
        struct cuda_cards *none = NULL;
        int r, n;

        r = cuda_load(error);
        if (r < 0)
                return error->code = r == -ENOENT ? -ENODEV : r;
        r = start_and_count(&n, error);
        if (r < 0)
                return r;
        cards = calloc(1, sizeof(*cards) + (size_t)n * sizeof(cards->cards[0]));
        if (!cards)
                return fail_oom(error);
        cards->pid = getpid();
        cards->n = (unsigned)n;
        for (int i = 0; i < n; i++) {
                r = card_identify(&cards->cards[i], i, error);
                if (r < 0)
                        return r;
        }

        if (atomic_compare_exchange_strong(&known, &none, cards))
                cards = NULL;
        return 0;
}

int cuda_cards_get(struct cuda_cards **ret, struct error *error) {
        int r = atomic_load(&known) ? 0 : cards_discover(error);

        if (r < 0)
                return r;
        *ret = atomic_load(&known);
        if ((*ret)->pid != getpid())
                return fail(error, -ENODEV,
                            "CUDA does not work in this process, which was forked from one that "
                            "had started it: " HAL_FORK_REMEDY);
        return 0;
}

/* Adds what may be hiding a card to the sentence in @error. */
static int fail_not_visible(const struct cuda_cards *cards, struct error *error) {
        const char *list = secure_getenv("CUDA_VISIBLE_DEVICES");

        if (list)
                return fail(error, -ENODEV,
                            "%s: it sees %u card%s, with CUDA_VISIBLE_DEVICES=\"%.200s\"",
                            error->text, cards->n, plural(cards->n), list);
        return fail(error, -ENODEV,
                    "%s: it sees %u card%s; check which ones its container was given, and the "
                    "permissions of /dev/nvidia*",
                    error->text, cards->n, plural(cards->n));
}

int cuda_card_at(unsigned ordinal, struct cuda_card **ret, struct error *error) {
        struct cuda_cards *cards;
        int r;

        r = cuda_cards_get(&cards, error);
        if (r < 0)
                return r;
        if (ordinal >= cards->n) {
                error_format(error, -ENODEV, "this process has no cuda:local:%u", ordinal);
                return fail_not_visible(cards, error);
        }
        *ret = &cards->cards[ordinal];
        return 0;
}

int cuda_card_find(const char *identity, unsigned number, struct cuda_card **ret,
                   struct error *error) {
        struct cuda_cards *cards;
        int r;

        r = cuda_cards_get(&cards, error);
        if (r < 0)
                return r;
        for (unsigned i = 0; i < cards->n; i++) {
                if (strcmp(cards->cards[i].identity, identity) == 0) {
                        *ret = &cards->cards[i];
                        return 0;
                }
        }
        error_format(error, -ENODEV, "this process cannot see cuda:%u (%.64s)", number, identity);
        return fail_not_visible(cards, error);
}

/* Retaining each time revives a context that the application has reset. In the relaxed mode, our
 * calls do not spoil a graph that some thread is capturing, but see work.c. */
int cuda_scope_enter(struct cuda_scope *scope, struct cuda_card *card, struct error *error) {
        struct cuda_context *context;
        uint32_t status = cuda_api()->cuDevicePrimaryCtxRetain(&context, card->device);
        int r = cuda_check("cuDevicePrimaryCtxRetain", status, error);

        scope->context_faulted =
                status >= CUDA_STATUS_ILLEGAL_ADDRESS && status <= CUDA_STATUS_LAUNCH_FAILED;
        if (r < 0)
                return r;
        scope->card = card;

        r = CUDA_CALL(error, cuCtxPushCurrent_v2, context);
        if (r < 0)
                return r;
        scope->pushed = true;

        scope->capture_mode = CUDA_CU_STREAM_CAPTURE_MODE_RELAXED;
        r = CUDA_CALL(error, cuThreadExchangeStreamCaptureMode, &scope->capture_mode);
        scope->relaxed = r >= 0;
        return r;
}

void cuda_scope_leave(struct cuda_scope *scope) {
        struct cuda_context *context;

        if (scope->relaxed)
                cuda_api()->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
        if (scope->pushed)
                cuda_api()->cuCtxPopCurrent_v2(&context);
        /* The last release destroys the context. */
        if (scope->card && !atomic_exchange(&scope->card->pins_context, false))
                cuda_api()->cuDevicePrimaryCtxRelease_v2(scope->card->device);
        *scope = (struct cuda_scope){};
}
