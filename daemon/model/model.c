/* SPDX-License-Identifier: MIT */

/* What every object of the model may need: ids, random bytes and timers. */

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "daemon/model/model.h"

#define ID_TICK_NSEC 100
#define TIMERS_PER_TURN 256
#define TIMER_SERIAL_BITS 20 /* keys are milliseconds and then these, to make them unique */

int model_compare_names(const void *a, const void *b) {
        return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void model_random(struct model *model, void *bytes, size_t size) {
        assert(size <= sizeof(model->random));

        while (model->n_random < size) {
                ssize_t n = TEMP_FAILURE_RETRY(getrandom(model->random, sizeof(model->random), 0));

                /* Only a broken sandbox gets here, and guessable tokens would be worse. */
                if (n <= 0)
                        abort();
                model->n_random = (size_t)n;
        }
        model->n_random -= size;
        memcpy(bytes, model->random + model->n_random, size);
}

static uint64_t read_boot_id(struct model *model) {
        CLEANUP_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        uint64_t words[4], id = 0;

        if (fd < 0 || read(fd, words, sizeof(words)) != sizeof(words))
                model_random(model, words, sizeof(words));
        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                id = scramble(id ^ words[i]);
        return id;
}

void model_init(struct model *model, const struct model_hooks *hooks) {
        *model = (struct model){ .hooks = hooks, .token_budget = TOKENS_PER_TURN };
        turns_init(&model->turns);
        list_init(&model->changed_channels);
        list_init(&model->other_heaps);
        model->boot = read_boot_id(model);
}

/* No id may come twice, even if the saved state is lost. Making an object takes longer than a tick,
 * so an id that is not below this clock is above all earlier ones. */
static uint64_t id_clock(void) {
        return clock_nsec(CLOCK_BOOTTIME) / ID_TICK_NSEC + 1;
}

uint64_t model_new_ids(struct model *model, size_t n) {
        uint64_t first = max_u64(model->next_id, id_clock());

        model->next_id = first + n;
        return first;
}

uint64_t model_id_age(uint64_t id) {
        return sub_saturating(id_clock(), id) / (1000 / ID_TICK_NSEC);
}

void timer_disarm(struct model *model, struct timer *timer) {
        if (timer->node.key != 0)
                tree_remove(&model->timers, &timer->node);
        timer->node.key = 0;
}

void timer_arm(struct model *model, struct timer *timer, uint64_t deadline) {
        uint64_t msec = deadline / USEC_PER_MSEC + 1;

        timer_disarm(model, timer);
        if (msec >> (63 - TIMER_SERIAL_BITS))
                return; /* centuries away */

        timer->node.key = (msec << TIMER_SERIAL_BITS) +
                          model->next_timer++ % (UINT64_C(1) << TIMER_SERIAL_BITS);
        while (tree_find(&model->timers, timer->node.key))
                timer->node.key++;
        tree_insert(&model->timers, &timer->node);
}

static uint64_t timer_deadline(const struct timer *timer) {
        return timer ? (timer->node.key >> TIMER_SERIAL_BITS) * USEC_PER_MSEC : NEVER;
}

uint64_t model_deadline(const struct model *model) {
        return timer_deadline(TREE_FROM(&model->timers, 0, struct timer));
}

void model_work(struct model *model) {
        uint64_t now = model->timers.root ? now_usec() : 0;

        for (int i = 0; i < TIMERS_PER_TURN; i++) {
                struct timer *timer = TREE_FROM(&model->timers, 0, struct timer);

                if (!timer || timer_deadline(timer) > now)
                        break;
                timer_disarm(model, timer);
                timer->expire(model, timer);
        }
        model->token_budget = TOKENS_PER_TURN;
}
