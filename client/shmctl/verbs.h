/* SPDX-License-Identifier: MIT */

/* The tables of verbs and options. The parser and the help follow them, and bash's completion reads
 * the help. To add a verb, declare it here and give it a row in verbs.c. */

#pragma once

#include "client/shmctl/format.h"
#include "client/shmctl/shmctl.h"

#define OPTIONS_MAX 40

struct option_description {
        const char *name;
        size_t member; /* of struct shmctl: a bool without @value, a uint64_t with @parse, or text
                        */
        const char *value; /* its name in the help */
        const char *help;
        const char *filter_help; /* if it means something else to a verb that lists */
        char letter;
        bool repeats; /* its values are joined */
        int (*parse)(const char *text, uint64_t *ret, struct error *error);
        const char *against_zero; /* why 0 is refused, if it is */
};

/* Returns an exit status, or a negative errno with ctl->error set. */
typedef int verb_fn(struct shmctl *ctl);

verb_fn verb_status, verb_usage, verb_top, verb_devices, verb_clients, verb_metrics, verb_doctor;
verb_fn verb_heaps, verb_heap, verb_create_heap, verb_remove_heap, verb_reload;
verb_fn verb_drain, verb_enable;
verb_fn verb_buffers, verb_check, verb_put, verb_get, verb_revoke, verb_drop;
verb_fn verb_channels;
verb_fn verb_tenants, verb_create_tenant, verb_remove_tenant;
verb_fn verb_load, verb_load_configured, verb_save, verb_sets, verb_show, verb_cat, verb_park,
        verb_unlink;

struct verb {
        const char *name;
        verb_fn *run;
        const char *help;
        const char *operands[OPERANDS_MAX];
        const char *options, *sort_keys; /* lists such as "heap, device" */
        bool filters;                    /* its options select rows */
        bool offline;                    /* it connects by itself, if at all */
        bool lacks_json;                 /* it shows what other verbs give as JSON */
};

/* In both, the last has no name. The first verb is the default. */
extern const struct option_description options[OPTIONS_MAX];
extern const struct verb verbs[];

static inline size_t count_operands(const struct verb *verb) {
        size_t n = 0;

        while (n < OPERANDS_MAX && verb->operands[n])
                n++;
        return n;
}

/* The list of options that every verb takes, or all but --json. @verb may be NULL. */
const char *common_options(const struct verb *verb);
/* The list of the words that an option takes, or NULL if it takes any. */
const char *option_choices(const struct verb *verb, const struct option_description *option);
bool list_has(const char *list, const char *word);

/* On @verb, or on all for NULL. */
void print_help(const struct verb *verb);
