/* SPDX-License-Identifier: MIT */

/* Numbers the cards, and confines a process to one. cuInit() opens every card that is visible, so
 * NVML counts them, and gives the UUID by which all but one are hidden. */

#include "hal/cuda/slots.h"
#include "base/text.h"
#include "hal/cuda/monitor.h"

#define VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES"

/* By machine-wide number. Written once, before any device is opened. */
static struct cuda_slot slots[HAL_DEVICES_MAX];

static bool is_confined;
static struct hal_card own;
/* Part of the environment, and filled in later: setenv() is unsafe once there are threads. */
static char visible[sizeof(VISIBLE_DEVICES "=") + HAL_IDENTITY_MAX] = VISIBLE_DEVICES "=";

/* Only CUDA knows which cards the variable means. */
unsigned cuda_count(void) {
        if (getenv(VISIBLE_DEVICES) || cuda_load(&(struct error){}) < 0)
                return 0;
        return cuda_monitor_count();
}

int cuda_confine(const struct hal_card *card, struct error *error) {
        is_confined = true;
        own = *card;
        return putenv(visible) != 0 ? fail_oom(error) : 0;
}

/* The card in its slot may be another than last time. Without NVML, only a listing shows that. */
static int show_own_card(struct error *error) {
        struct error problem;

        if (cuda_monitor_identify(&own, &problem) < 0 && !*own.identity)
                return (*error = problem).code;
        text_copy(visible + strlen(VISIBLE_DEVICES "="), HAL_IDENTITY_MAX, own.identity);
        return 0;
}

static int slot_fill(struct cuda_slot *slot, struct cuda_card *card, struct error *error) {
        int r, domain = 0, bus = 0, position = 0;

        r = GET_ATTRIBUTE(card, PCI_DOMAIN_ID, &domain, error)
                    ?: GET_ATTRIBUTE(card, PCI_BUS_ID, &bus, error)
                    ?: GET_ATTRIBUTE(card, PCI_DEVICE_ID, &position, error);
        *slot = (struct cuda_slot){ CUDA_PCI_ADDRESS(domain, bus, position), card };
        return r;
}

static int slot_compare(const void *a, const void *b) {
        const struct cuda_slot *x = a, *y = b;

        if (x->pci_address != y->pci_address)
                return x->pci_address < y->pci_address ? -1 : 1;
        return x->card->device - y->card->device;
}

/* If one card cannot say where it is, the others' numbers are unknown too. */
int cuda_enumerate(const struct hal_settings *settings, unsigned ret[HAL_DEVICES_MAX],
                   struct error *error) {
        struct cuda_cards *cards;
        unsigned n;
        int r;

        r = cuda_load(error);
        if (r >= 0 && is_confined)
                r = show_own_card(error);
        if (r >= 0)
                r = cuda_cards_get(&cards, error);
        if (r < 0)
                return r;
        if (cards->n == 0 && is_confined)
                return fail(error, -ENODEV,
                            "CUDA does not show %s; if it was replaced, run shmctl enable while no "
                            "other card is off or failed",
                            own.identity);
        if (cards->n == 0)
                return fail(error, -ENXIO,
                            "the NVIDIA driver shows the keeper no card; if there is one, check "
                            "the keeper's " VISIBLE_DEVICES " and its access to /dev/nvidia*");

        n = (unsigned)min_u64(cards->n, HAL_DEVICES_MAX);
        for (unsigned i = 0; i < n; i++) {
                r = slot_fill(&slots[i], &cards->cards[i], error);
                if (r < 0)
                        return r;
                ret[i] = i;
        }
        qsort(slots, n, sizeof(slots[0]), slot_compare);
        return (int)n;
}

const struct cuda_slot *cuda_slot(unsigned number) {
        return &slots[is_confined ? 0 : number];
}

void cuda_identify(struct hal_card *card) {
        const struct cuda_slot *slot = cuda_slot(card->number);

        card->place = slot->pci_address;
        text_copy(card->identity, sizeof(card->identity), slot->card->identity);
}
