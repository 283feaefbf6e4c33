/* SPDX-License-Identifier: MIT */
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "tests/sim/pids.h"
#include "tests/sim/rules.h"
#include "tests/sim/state.h"

#define NS_PER_MS UINT64_C(1000000)

static bool parse_option(char *option, struct sim_rule *rule) {
        const char *key = strsep(&option, "=");
        uint64_t value;

        if (!option) {
                rule->times = strcmp(key, "once") == 0 ? 1 : UINT64_MAX;
                return rule->times == 1 || strcmp(key, "always") == 0;
        }
        if (parse_u64(option, &value) < 0 || value > INT32_MAX)
                return false;

        if (strcmp(key, "device") == 0)
                rule->device = (int64_t)value;
        else if (strcmp(key, "nth") == 0)
                rule->nth = value;
        else if (strcmp(key, "times") == 0)
                rule->times = value;
        else if (strcmp(key, "pid") == 0)
                rule->pid = (int64_t)value;
        else if (strcmp(key, rule->stall ? "ms" : "code") == 0)
                *(rule->stall ? &rule->ms : &rule->code) = (int64_t)value;
        else
                return false;
        return value != 0 || strcmp(key, "device") == 0;
}

int sim_rule_add(const char *text, bool stall, uint64_t process, struct error *error) {
        struct sim_rule rule = {
                .process = process, .stall = stall, .pid = -1, .device = -1, .code = -1, .ms = -1
        };
        char copy[256], *rest = copy;
        const char *call;

        if (!text_copy(copy, sizeof(copy), text))
                return fail(error, -EINVAL, "the rule is too long");
        call = strsep(&rest, ":");
        if (strcmp(call, "*") != 0 && !sim_vendor.has_call(call))
                return fail(error, -EINVAL, "there is no call named '%s'", call);
        text_copy(rule.call, sizeof(rule.call), call);

        while (rest)
                if (!parse_option(strsep(&rest, ":"), &rule))
                        return fail(error, -EINVAL, "the rule '%s' has a bad option", text);
        if (rule.times == 0)
                rule.times = rule.nth != 0 ? 1 : UINT64_MAX;

        for (size_t i = 0; i < ARRAY_SIZE(sim_state->rules); i++) {
                if (sim_state->rules[i].id != 0)
                        continue;
                sim_state->rules[i] = rule;
                sim_commit(&sim_state->rules[i].id, sim_new_id(0, 1));
                return 0;
        }
        return fail(error, -ENOSPC, "there are too many rules; lift some");
}

static void add_from_setting(const char *name, bool stall) {
        const char *list = sim_setting(name);
        CLEANUP_FREE char *copy = text_is_empty(list) ? NULL : strdup(list);
        struct error error;

        for (char *rest = copy; rest;)
                if (sim_rule_add(strsep(&rest, ","), stall, sim_self()->id, &error) < 0)
                        sim_die("%s%s: %s", sim_vendor.prefix, name, error.text);
}

void sim_rules_add_from_environment(void) {
        add_from_setting("FAIL", false);
        add_from_setting("STALL", true);
}

static bool matches(const struct sim_rule *rule, const char *call, uint64_t devices) {
        return (strcmp(rule->call, "*") == 0 || strcmp(rule->call, call) == 0) &&
               (rule->process == 0 || rule->process == sim_self()->id) &&
               (rule->pid < 0 || rule->pid == sim_self()->pid) &&
               (rule->device < 0 || (rule->device < 64 && devices >> rule->device & 1));
}

/* Every matching rule sees the call. The first that is due takes it. */
static struct sim_rule *take_rule(const char *call, uint64_t devices, bool stall) {
        struct sim_rule *taken = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(sim_state->rules); i++) {
                struct sim_rule *rule = &sim_state->rules[i];

                if (rule->id == 0 || rule->stall != stall || !matches(rule, call, devices))
                        continue;
                if (++rule->seen >= rule->nth && rule->hits < rule->times && !taken) {
                        rule->hits++;
                        taken = rule;
                }
        }
        return taken;
}

void sim_pause(void) {
        nanosleep(&(struct timespec){ .tv_nsec = 2 * NS_PER_MS }, NULL);
}

static void stall_call(const char *call, const struct sim_rule *rule) {
        uint64_t end = rule->ms < 0 ? UINT64_MAX : sim_now() + (uint64_t)rule->ms * NS_PER_MS;
        struct sim_stall *stall = sim_state->stalls;
        uint64_t id = rule->id;

        while (stall->process != 0)
                if (++stall == sim_state->stalls + ARRAY_SIZE(sim_state->stalls))
                        sim_die("too many calls are stalled");
        text_copy(stall->call, sizeof(stall->call), call);
        sim_commit(&stall->process, sim_self()->id);

        sim_unlock();
        while (__atomic_load_n(&rule->id, __ATOMIC_SEQ_CST) == id && sim_now() < end)
                sim_pause();
        sim_lock();
        sim_commit(&stall->process, 0);
}

static void count_call(const char *call) {
        for (size_t i = 0; i < ARRAY_SIZE(sim_state->tallies); i++) {
                struct sim_tally *tally = &sim_state->tallies[i];

                if (tally->count == 0)
                        text_copy(tally->call, sizeof(tally->call), call);
                if (strcmp(tally->call, call) == 0) {
                        sim_commit(&tally->count, tally->count + 1);
                        return;
                }
        }
}

int sim_rules_apply_to_all(const char *call, uint64_t devices, int default_code) {
        const struct sim_rule *rule;

        count_call(call);
        rule = take_rule(call, devices, true);
        if (rule)
                stall_call(call, rule);

        rule = take_rule(call, devices, false);
        if (!rule)
                return 0;
        return rule->code < 0 ? default_code : (int)rule->code;
}

int sim_rules_apply(const char *call, int64_t device, int default_code) {
        return sim_rules_apply_to_all(call, device >= 0 && device < 64 ? UINT64_C(1) << device : 0,
                                      default_code);
}
