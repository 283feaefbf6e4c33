/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "base/text.h"
#include "tests/sim/bytes.h"
#include "tests/sim/cuda/driver.h"
#include "tests/sim/rules.h"

#define MPS_PIPES "/tmp/nvidia-mps"

struct card cards[N_CARDS] = {
        { "GPU-c07f3a10-5d2e-41b8-9a06-e3b1f48d7c20", 0, 0x17, .minor = 2, .speed = 1 },
        { "GPU-1b9e64f2-a803-4c57-b1d9-0f62c5a7e931", 0, 0x65, .minor = 3, .speed = 1 },
        { "GPU-8a41d0c6-37fb-4e92-8c75-92d0ab3e1642", 0, 0xca, .minor = 0, .speed = 2 },
        { "GPU-8ad2b795-e16c-40a3-a7f8-5c39041fbd53", 1, 0x03, .minor = 1, .island = 1 },
};

struct driver driver;

/* Whether @number is in a list like "0,2". */
static bool setting_lists(const char *name, const char *fallback, uint64_t number) {
        CLEANUP_FREE char *copy = strdup(sim_setting(name) ?: fallback);
        uint64_t listed;

        for (char *rest = copy; !text_is_empty(rest);) {
                if (parse_u64(strsep(&rest, ","), &listed) < 0)
                        sim_die("CUDA_SIM_%s must be numbers with commas between them", name);
                if (listed == number)
                        return true;
        }
        return false;
}

static void start(void) {
        driver = (struct driver){
                .memory_size = sim_setting_number("MEMORY", 8 * GIB, SIM_BYTES_MAX),
                .granularity = sim_setting_number("GRANULARITY", 2 * MIB, GIB),
                .compute_mode = sim_setting_number("COMPUTE_MODE", 0, 3),
                .has_mps = sim_setting_number("MPS", 0, 1) &&
                           strcmp(getenv("CUDA_MPS_PIPE_DIRECTORY") ?: MPS_PIPES, MPS_PIPES) == 0,
                .has_fabric = sim_setting("IMEX"),
                .imex_channel = (uint32_t)sim_setting_number("IMEX", 0, UINT16_MAX),
        };
        if (!is_power_of_two(driver.granularity) || driver.granularity < page_size())
                sim_die("CUDA_SIM_GRANULARITY must be a power of two, and at least a page");
        for (size_t card = 0; card < N_CARDS; card++) {
                driver.present[card] = setting_lists("DEVICES", "0,1,2,3", card) &&
                                       !sim_record_exists("removed", card);
                if (sim_record_exists("replaced", card))
                        memset(cards[card].uuid + strlen("GPU-"), '0', 4);
        }
        sim_join();
        sim_rules_add_from_environment();
}

int call_enter(const char *name, bool needs_init) {
        current_call = name;
        sim_lock();
        if (!sim_self() && driver.initialized)
                return violation(CUDA_ERROR_NOT_INITIALIZED, "fork",
                                 "the parent had called cuInit before it forked");
        if (!sim_self())
                start();
        if (needs_init && !driver.initialized)
                return violation(CUDA_ERROR_NOT_INITIALIZED, "order", "cuInit must come first");
        return 0;
}

int call_obey_rules(int64_t card) {
        return sim_rules_apply(current_call, card, CUDA_ERROR_UNKNOWN);
}

bool is_visible(int64_t card) {
        for (CUdevice device = 0; device < driver.n_devices; device++)
                if (card_of(device) == card)
                        return true;
        return false;
}

bool supports(unsigned attribute) {
        return !setting_lists("UNSUPPORTED", "", attribute);
}

uint64_t card_free_memory(int64_t card) {
        uint64_t used = 0;

        objects_collect();
        LIST_FOREACH (object)
                if ((object->kind == MEMORY || object->kind == CONTEXT) && object->device == card)
                        used += object->size;
        return driver.memory_size - min_u64(used, driver.memory_size);
}

/* The cards in the order that the numbers in CUDA_VISIBLE_DEVICES refer to. */
static int order_cards(int64_t ret[N_CARDS]) {
        bool by_bus = strcmp(getenv("CUDA_DEVICE_ORDER") ?: "", "PCI_BUS_ID") == 0;
        int n = 0, at;

        for (int64_t card = 0; card < N_CARDS; card++) {
                if (!driver.present[card])
                        continue;
                for (at = n++; !by_bus && at > 0 && cards[ret[at - 1]].speed < cards[card].speed;
                     at--)
                        ret[at] = ret[at - 1];
                ret[at] = card;
        }
        return n;
}

/* An entry is a number, or enough of a UUID to tell one card from the rest. */
static int64_t card_of_entry(const char *entry, const int64_t order[], int n) {
        int64_t found = NO_DEVICE;
        uint64_t number;

        if (parse_u64(entry, &number) >= 0)
                return number < (uint64_t)n ? order[number] : NO_DEVICE;
        for (int i = 0; i < n && strncmp(entry, "GPU-", 4) == 0; i++) {
                if (strncmp(cards[order[i]].uuid, entry, strlen(entry)) != 0)
                        continue;
                if (found != NO_DEVICE)
                        return NO_DEVICE;
                found = order[i];
        }
        return found;
}

/* The list ends at its first bad entry, and one that names a card twice is refused. */
static CUresult find_devices(void) {
        const char *list = getenv("CUDA_VISIBLE_DEVICES");
        CLEANUP_FREE char *copy = strdup(list ?: "0,1,2,3");
        int64_t order[N_CARDS], card;
        int n = order_cards(order);

        driver.n_devices = 0;
        for (char *rest = copy;
             rest && (card = card_of_entry(strsep(&rest, ","), order, n)) >= 0;) {
                if (is_visible(card))
                        return CUDA_ERROR_INVALID_DEVICE;
                driver.card_of_device[driver.n_devices++] = card;
        }
        return driver.n_devices > 0 ? 0 : CUDA_ERROR_NO_DEVICE;
}

/* A real one would wait for the other user's processes to end. */
static CUresult join_mps(void) {
        LIST_FOREACH (other)
                if (other->kind == MPS_CLIENT && other->number != geteuid())
                        return CUDA_ERROR_MPS_SERVER_NOT_READY;
        object_insert((struct object){ .kind = MPS_CLIENT, .number = geteuid() });
        return 0;
}

/* It concerns every visible card. */
CUresult cuInit(unsigned flags) {
        CLEANUP(call_leave) int code = call_enter(__func__, false);
        uint64_t visible = 0;
        CUresult r;

        if (code != 0)
                return code;
        r = driver.initialized ? 0 : find_devices();
        for (int64_t card = 0; card < N_CARDS; card++)
                visible |= (uint64_t)is_visible(card) << card;
        code = sim_rules_apply_to_all(__func__, visible, CUDA_ERROR_UNKNOWN);
        if (code != 0 || flags != 0)
                return code ?: CUDA_ERROR_INVALID_VALUE;
        if (r == 0 && !driver.initialized && driver.has_mps)
                r = join_mps();
        driver.initialized = r == 0;
        sim_self()->open_devices |= r == 0 ? visible : 0;
        return r;
}
