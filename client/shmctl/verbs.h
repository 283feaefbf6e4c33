/* SPDX-License-Identifier: MIT */
#pragma once

/* The tables of verbs and options. The parser and the help follow them, and bash's completion reads
 * the help. */

#include "client/shmctl/format.h"
#include "client/shmctl/shmctl.h"

enum option_id {
        OPTION_HELP,
        OPTION_VERSION,
        OPTION_SOCKET,
        OPTION_JSON,
        OPTION_NO_LEGEND,
        OPTION_HEAP,
        OPTION_LABEL,
        OPTION_OUTPUT,
        OPTION_FORCE,
        OPTION_VARIANT,
        OPTION_UNCLAIMED,
        OPTION_DEVICE,
        OPTION_MAX_SIZE,
        OPTION_MODE,
        OPTION_OWNER,
        OPTION_GROUP,
        OPTION_GUARD,
        OPTION_TRUST_READERS,
        OPTION_FABRIC,
        OPTION_CONFIG,
        OPTION_PID,
        OPTION_USER,
        OPTION_UNIT,
        OPTION_KEPT_BY,
        OPTION_MIN_SIZE,
        OPTION_MIN_AGE,
        OPTION_SORT,
        OPTION_REVERSE,
        OPTION_DELAY,
        OPTION_ITERATIONS,
        N_OPTIONS,
};

#define BIT(id) (1U << (id))
#define WITH(name) BIT(OPTION_##name)
#define COMMON_OPTIONS (WITH(HELP) | WITH(VERSION) | WITH(SOCKET) | WITH(JSON) | WITH(NO_LEGEND))

struct option_description {
        const char *name, *value, *help;
        const char *filter_help; /* if it means something else to a verb that lists */
        char letter;
};

struct verb {
        const char *name;
        verb_fn *run;
        const char *help;
        const char *operands[OPERANDS_MAX];
        unsigned options, sort_keys;
        bool filters, offline;
        bool lacks_json; /* it shows what other verbs give as JSON */
};

extern const struct option_description options[N_OPTIONS];
/* The first is the default, and the last has no name. */
extern const struct verb verbs[];

static inline size_t count_operands(const struct verb *verb) {
        size_t n = 0;

        while (n < OPERANDS_MAX && verb->operands[n])
                n++;
        return n;
}

static inline unsigned common_options(const struct verb *verb) {
        return COMMON_OPTIONS & ~(verb && verb->lacks_json ? WITH(JSON) : 0);
}

/* The words that an option takes, as "size, age, id"; "" if it takes any. */
struct word list_choices(const struct verb *verb, enum option_id id);
/* The position of @text in the option's enumeration, or -EINVAL. */
int find_choice(const struct verb *verb, enum option_id id, const char *text);

/* On @verb, or on all for NULL. */
void print_help(const struct verb *verb);
