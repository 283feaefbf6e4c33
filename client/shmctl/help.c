/* SPDX-License-Identifier: MIT */

/* Prints --help. completion/shmctl reads this text, so the two change together. */

#include <stdio.h>

#include "client/shmctl/verbs.h"

#define HELP_COLUMN 24

static int print_synopsis(const struct verb *verb) {
        int width = printf("%s", verb->name);

        for (size_t i = 0; i < count_operands(verb); i++)
                width += printf(" %s", verb->operands[i]);
        return width;
}

static void print_explanation(int width_so_far, const char *help, const char *choices) {
        printf("%*s %s%s%s\n", HELP_COLUMN - width_so_far, "", help, choices ? ": " : "",
               choices ?: "");
}

static void print_options(const struct verb *verb, const char *heading, const char *which) {
        if (which)
                printf("\n%s:\n", heading);
        for (const struct option_description *option = options; option->name; option++) {
                int width;

                if (!list_has(which, option->name))
                        continue;
                width = option->letter ? printf("  -%c", option->letter) : printf("    ");
                width += printf(" --%s", option->name);
                if (option->value)
                        width += printf("=%s", option->value);
                print_explanation(width,
                                  verb && verb->filters && option->filter_help ? option->filter_help
                                                                               : option->help,
                                  option_choices(verb, option));
        }
}

void print_help(const struct verb *verb) {
        printf("Usage: shmctl [OPTIONS] ");
        if (verb) {
                print_synopsis(verb);
                printf("\n\n%s.\n", verb->help);
                print_options(verb, "Options", verb->options);
        } else {
                printf("VERB ...\n\nInspect and control shmd.\n\nVerbs:\n");
                for (size_t i = 0; verbs[i].name; i++) {
                        int width = printf("  ");

                        print_explanation(width + print_synopsis(&verbs[i]), verbs[i].help, NULL);
                }
        }
        print_options(verb, "Common options", common_options(verb));
        printf("\nSee %sshmctl(1) for more.\n", verb ? "" : "'shmctl VERB --help' and ");
}
