/* SPDX-License-Identifier: MIT */

/* The command line: parses it by the tables in verbs.c. */

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/account.h"
#include "base/clock.h"
#include "client/shmctl/verbs.h"

#define FIRST_LONG_OPTION 256 /* getopt_long()'s result for options[0] */

/* The verb, its operands, and the first word too many. */
struct words {
        const char *list[1 + OPERANDS_MAX + 1];
        size_t n;
};

/* Seconds, unless a unit follows. */
static int parse_time(const char *text, uint64_t *ret, struct error *error) {
        static const struct {
                const char *name;
                double seconds;
        } units[] = { { "", 1 },     { "ms", 0.001 }, { "s", 1 },    { "m", 60 },
                      { "min", 60 }, { "h", 3600 },   { "d", 86400 } };
        size_t n_digits = strspn(text, "0123456789.");
        char *end;
        double number = strtod(text, &end);

        for (size_t i = 0; n_digits > 0 && end == text + n_digits && i < ARRAY_SIZE(units); i++) {
                double usec = number * units[i].seconds * USEC_PER_SEC + 0.5;

                if (strcmp(end, units[i].name) == 0 && usec < (double)INT64_MAX) {
                        *ret = (uint64_t)usec;
                        return 0;
                }
        }
        return fail(error, -EINVAL, "\"%.32s\" is not a time such as 500ms, 90s, 5min, 2h or 1d",
                    text);
}

static int parse_count(const char *text, uint64_t *ret, struct error *error) {
        if (parse_u64(text, ret) < 0)
                return fail(error, -EINVAL, "\"%.32s\" is not a number", text);
        return 0;
}

/* @values has NULL for each option that was not given. */
static int apply_numbers(struct shmctl *ctl, const char *const values[N_OPTIONS]) {
        /* The library would take 0 to mean the default, which is far from what was asked for. */
        static const char useless_heap[] = "would make a heap that nobody can use";
        const struct {
                enum option_id id;
                int (*parse)(const char *text, uint64_t *ret, struct error *error);
                uint64_t *ret;
                const char *against_zero;
        } numbers[] = {
                { OPTION_MAX_SIZE, parse_size, &ctl->new_heap.max_size, useless_heap },
                { OPTION_MODE, parse_mode, &ctl->new_heap.mode, useless_heap },
                { OPTION_PID, parse_count, &ctl->selection.pid, "is no process" },
                { OPTION_MIN_SIZE, parse_size, &ctl->selection.min_size, NULL },
                { OPTION_MIN_AGE, parse_time, &ctl->selection.min_age_usec, NULL },
                { OPTION_DELAY, parse_time, &ctl->delay_usec, "would keep the daemon busy" },
                { OPTION_ITERATIONS, parse_count, &ctl->n_iterations, "would show nothing" },
        };
        struct error cause;

        for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
                const char *text = values[numbers[i].id], *name = options[numbers[i].id].name;

                if (text && numbers[i].parse(text, numbers[i].ret, &cause) < 0)
                        return fail(&ctl->error, -EINVAL, "--%s: %s", name, cause.text);
                if (text && *numbers[i].ret == 0 && numbers[i].against_zero)
                        return fail(&ctl->error, -EINVAL, "--%s=0 %s", name,
                                    numbers[i].against_zero);
        }
        return 0;
}

/* Returns 0 if the option was not given. */
static int choose(struct shmctl *ctl, const struct verb *verb, enum option_id id,
                  const char *const values[N_OPTIONS]) {
        int choice = values[id] ? find_choice(verb, id, values[id]) : 0;

        if (choice < 0)
                return fail(&ctl->error, -EINVAL, "--%s: \"%.32s\" is none of %s", options[id].name,
                            values[id], list_choices(verb, id).text);
        return choice;
}

static int apply_selection(struct shmctl *ctl, const struct verb *verb,
                           const char *const values[N_OPTIONS]) {
        struct selection *selection = &ctl->selection;
        int r;

        selection->device = values[OPTION_DEVICE];
        selection->unit = values[OPTION_UNIT];
        selection->reverse = values[OPTION_REVERSE];

        r = choose(ctl, verb, OPTION_SORT, values);
        if (r < 0)
                return r;
        selection->sort = r;
        r = choose(ctl, verb, OPTION_KEPT_BY, values);
        if (r < 0)
                return r;
        selection->kept_by = r;

        selection->has_uid = values[OPTION_USER];
        return selection->has_uid
                       ? account_find_user(values[OPTION_USER], &selection->uid, &ctl->error)
                       : 0;
}

static int apply_options(struct shmctl *ctl, const struct verb *verb,
                         const char *const values[N_OPTIONS]) {
        struct shmc_heap_options *heap = &ctl->new_heap;
        int r;

        ctl->socket = values[OPTION_SOCKET];
        ctl->json = values[OPTION_JSON];
        ctl->legend = !values[OPTION_NO_LEGEND];
        ctl->heap = values[OPTION_HEAP];
        ctl->label = values[OPTION_LABEL];
        ctl->output = values[OPTION_OUTPUT];
        ctl->config = values[OPTION_CONFIG];
        ctl->variant = values[OPTION_VARIANT];
        ctl->force = values[OPTION_FORCE];
        ctl->unclaimed = values[OPTION_UNCLAIMED];
        if (verb->options & WITH(UNCLAIMED) && ctl->heap && !ctl->unclaimed)
                return fail(&ctl->error, -EINVAL, "%s: --heap goes with --unclaimed", verb->name);

        heap->device = values[OPTION_DEVICE];
        heap->owner = values[OPTION_OWNER];
        heap->group = values[OPTION_GROUP];
        heap->flags = (values[OPTION_GUARD] ? SHMC_GUARD : 0) |
                      (values[OPTION_TRUST_READERS] ? SHMC_TRUST_READERS : 0) |
                      (values[OPTION_FABRIC] ? SHMC_FABRIC : 0);
        r = apply_numbers(ctl, values);
        return r < 0 ? r : apply_selection(ctl, verb, values);
}

static int apply_operands(struct shmctl *ctl, const struct verb *verb, const struct words *words) {
        size_t n_wanted = ctl->unclaimed ? 0 : count_operands(verb);
        size_t n_given = words->n > 0 ? words->n - 1 : 0;

        if (ctl->unclaimed && n_given > 0)
                return fail(&ctl->error, -EINVAL, "%s takes an ID or --unclaimed, not both",
                            verb->name);
        if (n_given < n_wanted)
                return fail(&ctl->error, -EINVAL, "%s: %s is missing", verb->name,
                            verb->operands[n_given]);
        if (n_given > n_wanted)
                return fail(&ctl->error, -EINVAL, "%s takes %zu argument%s, but got more",
                            verb->name, n_wanted, plural(n_wanted));

        for (size_t i = 0; i < n_wanted; i++) {
                const char *operand = words->list[1 + i];

                if (text_is_empty(operand) && strcmp(verb->operands[i], "KEY") != 0)
                        return fail(&ctl->error, -EINVAL, "%s: %s is empty", verb->name,
                                    verb->operands[i]);
                if (strcmp(verb->operands[i], "ID") == 0 && parse_u64(operand, &ctl->id) < 0)
                        return fail(&ctl->error, -EINVAL,
                                    "%s: ID must be a number, as 'shmctl buffers' shows it",
                                    verb->name);
                ctl->operands[i] = operand;
        }
        return 0;
}

static void words_add(struct words *words, const char *word) {
        if (words->n < ARRAY_SIZE(words->list))
                words->list[words->n++] = word;
}

/* From what getopt_long() returns or leaves in optopt. Returns an option_id, or -1. */
static int identify_option(int code) {
        for (int id = 0; code != 0 && id < N_OPTIONS; id++)
                if (code == FIRST_LONG_OPTION + id || code == options[id].letter)
                        return id;
        return -1;
}

static int refuse_option(const char *word, struct error *error) {
        int id = identify_option(optopt);

        if (id >= 0)
                return fail(error, -EINVAL, "--%s %s", options[id].name,
                            options[id].value ? "needs a value" : "takes no value");
        if (optopt != 0)
                return fail(error, -EINVAL, "there is no option -%c", optopt);
        return fail(error, -EINVAL, "there is no option %.64s", word);
}

static int split(int argc, char *argv[], const char *values[N_OPTIONS], struct words *words,
                 struct error *error) {
        /* With "-", options may follow the verb even under POSIXLY_CORRECT. ":" keeps it quiet. */
        char letters[sizeof("-:") + 2 * N_OPTIONS] = "-:", *end = strchr(letters, '\0');
        struct option long_options[N_OPTIONS + 1] = {};
        int code;

        for (int id = 0; id < N_OPTIONS; id++) {
                long_options[id] = (struct option){
                        .name = options[id].name,
                        .has_arg = options[id].value ? required_argument : no_argument,
                        .val = FIRST_LONG_OPTION + id,
                };
                if (options[id].letter)
                        *end++ = options[id].letter;
                if (options[id].letter && options[id].value)
                        *end++ = ':';
        }

        while ((code = getopt_long(argc, argv, letters, long_options, NULL)) >= 0) {
                int id = identify_option(code);

                if (code == 1)
                        words_add(words, optarg);
                else if (id < 0)
                        return refuse_option(argv[optind - 1], error);
                else if (options[id].value && text_is_empty(optarg))
                        return fail(error, -EINVAL, "--%s needs a value", options[id].name);
                else
                        values[id] = options[id].value ? optarg : "";
        }
        while (optind < argc)
                words_add(words, argv[optind++]);
        return 0;
}

static const struct verb *find_verb(const char *name) {
        for (size_t i = 0; verbs[i].name; i++)
                if (strcmp(verbs[i].name, name) == 0)
                        return &verbs[i];
        return NULL;
}

int arguments_parse(struct shmctl *ctl, int argc, char *argv[]) {
        const char *values[N_OPTIONS] = {}, *name;
        const struct verb *verb;
        struct words words = {};
        int r;

        r = split(argc, argv, values, &words, &ctl->error);
        if (r < 0)
                return r;

        name = words.list[0];
        if (name && strcmp(name, "help") == 0) {
                values[OPTION_HELP] = "";
                name = words.list[1];
        }
        verb = name ? find_verb(name) : &verbs[0];
        if (!verb)
                return fail(&ctl->error, -EINVAL, "there is no verb \"%.24s\"", name);

        if (values[OPTION_HELP]) {
                print_help(name ? verb : NULL);
                return 0;
        }
        if (values[OPTION_VERSION]) {
                puts("shmctl " PACKAGE_VERSION);
                return 0;
        }

        if (values[OPTION_JSON] && verb->lacks_json)
                return fail(&ctl->error, -EINVAL,
                            "%s has no option --json: status, devices, heaps and usage have",
                            verb->name);
        for (unsigned id = 0; id < N_OPTIONS; id++)
                if (values[id] && !(BIT(id) & (common_options(verb) | verb->options)))
                        return fail(&ctl->error, -EINVAL, "%s has no option --%s", verb->name,
                                    options[id].name);
        r = apply_options(ctl, verb, values);
        if (r < 0)
                return r;
        ctl->verb = verb->run;
        ctl->offline = verb->offline;
        return apply_operands(ctl, verb, &words);
}
