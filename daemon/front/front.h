/* SPDX-License-Identifier: MIT */

/* Running as the front end. */

#pragma once

#include "daemon/config/config.h"

struct front_options {
        const char *socket;      /* NULL for the passed or the default one */
        const char *config_path; /* NULL for the default one */
        const char *attach;      /* NULL for a private keeper */
        bool no_loader;          /* somebody else runs it */
        const char *tenants;     /* their folder; NULL for the default one */
};

/* Runs the front end, and returns its exit status. Takes over @config. */
int front_main(const struct front_options *options, struct config *config);
