/* SPDX-License-Identifier: MIT */

/* Parses the command line by the tables in verbs.c. */

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/account.h"
#include "client/shmctl/arguments.h"
#include "client/shmctl/memory.h"

#define FIRST_LONG_OPTION 256 /* getopt_long()'s result for options[0] */

/* The verb, its operands, and the first word too many. */
struct words {
        const char *list[1 + OPERANDS_MAX + 1];
        size_t n;
};

static int apply_option(struct shmctl *ctl, const struct verb *verb,
                        const struct option_description *option, const char *text) {
        void *member = (char *)ctl + option->member;
        struct error *error = &ctl->error;
        const char *choices = option_choices(verb, option);

        if (!list_has(common_options(verb), option->name) && !list_has(verb->options, option->name))
                return fail(error, -EINVAL, "%s has no option --%s", verb->name, option->name);
        if (choices && !list_has(choices, text))
                return fail(error, -EINVAL, "--%s: \"%.32s\" is none of %s", option->name, text,
                            choices);
        if (option->parse && option->parse(text, member, error) < 0)
                return fail(error, -EINVAL, "--%s: %s", option->name, error->text);
        if (option->against_zero && *(uint64_t *)member == 0)
                return fail(error, -EINVAL, "--%s=0 %s", option->name, option->against_zero);
        if (option->value && !option->parse && !option->repeats)
                *(const char **)member = text;
        return 0;
}

/* @values has NULL for each option that was not given. */
static int apply_options(struct shmctl *ctl, const struct verb *verb, const char *const values[]) {
        if (ctl->json && verb->lacks_json)
                return fail(&ctl->error, -EINVAL,
                            "%s has no option --json: status, devices, heaps and usage have",
                            verb->name);
        for (size_t i = 0; options[i].name; i++)
                if (values[i] && apply_option(ctl, verb, &options[i], values[i]) < 0)
                        return -EINVAL;
        if (list_has(verb->options, "unclaimed") && ctl->heap && !ctl->unclaimed)
                return fail(&ctl->error, -EINVAL, "%s: --heap goes with --unclaimed", verb->name);
        if (ctl->user && account_as_tenant(ctl->user))
                return tenant_name_check(account_as_tenant(ctl->user), &ctl->error);
        return ctl->user ? account_find_user(ctl->user, &ctl->uid, &ctl->error) : 0;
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

/* From what getopt_long() returns or leaves in optopt. Returns a position in options[], or -1. */
static int identify_option(int code) {
        for (int id = 0; code != 0 && options[id].name; id++)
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

/* Sets the options without a value. The others depend on the verb, which may come later. */
static int split(struct shmctl *ctl, int argc, char *argv[], const char *values[],
                 struct words *words) {
        /* With "-", options may follow the verb even under POSIXLY_CORRECT. ":" keeps it quiet. */
        char letters[sizeof("-:") + 2 * OPTIONS_MAX] = "-:", *end = strchr(letters, '\0');
        struct option long_options[OPTIONS_MAX + 1] = {};
        int code;

        for (int id = 0; options[id].name; id++) {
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
                        return refuse_option(argv[optind - 1], &ctl->error);
                else if (options[id].value && text_is_empty(optarg))
                        return fail(&ctl->error, -EINVAL, "--%s needs a value", options[id].name);
                else
                        values[id] = options[id].value ? optarg : "";
                if (id >= 0 && options[id].repeats)
                        text_append((char **)((char *)ctl + options[id].member), " ", optarg);
                if (id >= 0 && !options[id].value)
                        *(bool *)((char *)ctl + options[id].member) = true;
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

int arguments_parse(struct shmctl *ctl, int argc, char *argv[], const struct verb **ret) {
        const char *values[OPTIONS_MAX] = {}, *name;
        const struct verb *verb;
        struct words words = {};
        int r;

        r = split(ctl, argc, argv, values, &words);
        if (r < 0)
                return r;

        name = words.list[0];
        if (name && strcmp(name, "help") == 0) {
                ctl->help = true;
                name = words.list[1];
        }
        verb = name ? find_verb(name) : &verbs[0];
        if (!verb)
                return fail(&ctl->error, -EINVAL, "there is no verb \"%.24s\"", name);

        if (ctl->help) {
                print_help(name ? verb : NULL);
                return 0;
        }
        if (ctl->version) {
                puts("shmctl " PACKAGE_VERSION);
                return 0;
        }

        *ret = verb;
        return apply_options(ctl, verb, values) ?: apply_operands(ctl, verb, &words);
}

void arguments_done(struct shmctl *ctl) {
        free(ctl->quotas);
        free(ctl->readers);
}
