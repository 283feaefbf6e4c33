/* SPDX-License-Identifier: MIT */

/* Public calls: connecting, disconnecting and synchronizing. */

#include "client/lib/memory/atfork.h"
#include "client/lib/memory/session.h"
#include "client/lib/memory/work.h"
#include "client/lib/process/faults.h"

static int connect_to_daemon(const struct shmc_connect_options *given, shmc **ret,
                             struct error *error) {
        struct shmc_connect_options options;
        int r;

        if (!ret)
                return library_fail_null("the place for the connection", error);
        r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = proto_check_label(options.name, "connection's name", error);
        if (r >= 0)
                r = atfork_install(error) ?: session_open(&options, NULL, ret, error);
        if (r >= 0 && faults_are_wanted(options.report_faults != 0))
                faults_start_reporting();
        return r;
}

int shmc_connect(const struct shmc_connect_options *options, shmc **ret) {
        return LIBRARY_CALL(connect_to_daemon, options, ret);
}

shmc *shmc_disconnect(shmc *c) {
        NO_CANCELLATION;

        work_catch_up();
        /* A child leaves its copy alone: another of the parent's threads may have been in it. */
        if (c && !connection_is_inherited(c))
                session_unref(c, 1);
        return NULL;
}

static int synchronize(shmc *c, struct error *error) {
        int r = connection_check(c, error);

        if (r < 0)
                return r;
        work_catch_up();
        mappings_drop_idle(c, false);
        return call_bare(c, PACKET_SYNC, error);
}

int shmc_sync(shmc *c) {
        return LIBRARY_CALL(synchronize, c);
}
