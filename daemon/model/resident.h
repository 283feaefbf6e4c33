/* SPDX-License-Identifier: MIT */

/* Resident sets: those that a [Set] section names. The model knows which are due to be loaded, and
 * what each was last loaded from. The files are the loader's business. */

#pragma once

#include "daemon/model/set.h"

struct resident {
        struct tree_node node;
        uint64_t source;    /* a hash of its Path= and Variant= */
        bool wants_refresh; /* a reload has asked for a look at its files */
        char fingerprint[PROTO_FILES_FINGERPRINT_MAX + 1]; /* of those at the last look, or "" */
        uint64_t version;                                  /* that the loader made of them, or 0 */

        /* These are not saved. The first is NULL until residents_configure(). */
        const struct set_config *config;
        struct device *device;
        bool is_due;
        uint64_t loader; /* the session that is loading it, or 0 */
        unsigned n_failures;
        unsigned n_deaths;   /* of its card's driver process, during its loads since one worked */
        uint64_t n_restarts; /* of that process, as last seen */
        struct timer retry;
        char problem[ERROR_TEXT_MAX]; /* of the last load, or "" */
        char name[];
};

/* NULL without memory. */
struct resident *resident_new(struct model *model, uint64_t id, const char *name);
void resident_free(struct model *model, struct resident *resident);

/* The part of taking a configuration that can fail, and the rest. */
int residents_prepare(struct model *model, const struct config *config, struct error *error);
void residents_configure(struct model *model, bool starting);
/* After @device has changed its state or lost its memory. */
void residents_follow_device(struct model *model, const struct device *device);

/* One that is due, which @loader then has to finish, or NULL. */
struct resident *residents_take(struct model *model, const struct session *loader);
void resident_finish(struct model *model, struct resident *resident,
                     const struct msg_load_result *result);
void residents_forget_loader(struct model *model, const struct session *session);

/* The set's newest version, whoever made it, or NULL. */
const struct version *resident_find_newest(const struct model *model,
                                           const struct resident *resident);
/* Returns one of PROTO_RESIDENT_*. */
uint32_t resident_state(const struct model *model, const struct resident *resident,
                        struct error *ret_reason);
