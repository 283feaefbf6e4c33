/* SPDX-License-Identifier: MIT */

/* The words and values of a configuration. Letter case matters in none of them. */

#pragma once

#include "hal/owner.h"

/* A size, or a share of another one. */
struct amount {
        enum {
                AMOUNT_UNSET,
                AMOUNT_BYTES,
                AMOUNT_PPM
        } unit;
        uint64_t value;
};

/* Lists of @words end with NULL. Returns the position of @word, or -ENOENT. */
int config_find_word(const char *word, const char *const words[]);
/* Ends the sentence in @error with the nearest one, or else with all, each followed by @suffix. */
int config_suggest(const char *word, const char *const words[], const char *suffix,
                   struct error *error);

/* Returns the position of @value. */
int config_parse_choice(const char *value, const char *const choices[], struct error *error);
/* Returns 1 or 0. */
int config_parse_switch(const char *value, struct error *error);
int config_parse_count(const char *value, uint64_t least, uint64_t *ret, struct error *error);
int config_parse_amount(const char *value, struct amount *ret, struct error *error);
/* With @ret_whole_kind, the name of a kind will do too. */
int config_parse_device(const char *value, struct hal_name *ret, bool *ret_whole_kind,
                        struct error *error);
