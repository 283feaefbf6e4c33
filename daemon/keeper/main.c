/* SPDX-License-Identifier: MIT */

/* The keeper's life as a process. */

#include <string.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "daemon/common/listener.h"
#include "daemon/common/log.h"
#include "daemon/common/process.h"
#include "daemon/keeper/devices.h"
#include "daemon/keeper/main.h"
#include "daemon/keeper/requests.h"
#include "daemon/keeper/segments.h"

#define SHUTDOWN_USEC (3 * USEC_PER_SEC)

static struct keeper the_keeper;

static int keeper_init(struct keeper *keeper, const struct config *config, bool is_private,
                       struct error *error) {
        int r;

        *keeper = (struct keeper){ .config = config, .is_private = is_private, .state_fd = -1 };
        list_init(&keeper->devices);
        stream_init(&keeper->link.stream, -1, true);

        /* Ctrl-C reaches both processes, and the front end should be the one to react. */
        r = process_event_new(!is_private, &keeper->event, error);
        if (r < 0)
                return r;
        r = completions_init(&keeper->completions, keeper->event);
        if (r < 0)
                return fail(error, r, "cannot set up the workers: %m");
        return kept_devices_discover(keeper, error);
}

static int keeper_run(struct keeper *keeper) {
        int r = 0;

        while ((r >= 0 || r == -ENOMEM) && sd_event_get_state(keeper->event) != SD_EVENT_FINISHED)
                r = sd_event_run(keeper->event, keeper_write(keeper));
        if (r < 0)
                log_message(LOG_ERR, MESSAGE_STOPPED, "The event loop failed: %s.", strerror(-r));

        /* The front end and the clients learn at once, not when a slow driver is done. */
        link_close(&keeper->link);
        TREE_FOREACH (struct kept_client, client, &keeper->clients)
                closep(&client->lifeline);
        segments_destroy_all(keeper, now_usec() + SHUTDOWN_USEC);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int refuse_to_start(const struct error *error) {
        log_message(LOG_ERR, MESSAGE_START_FAILED, "Cannot start: %s.", error->text);
        return EXIT_FAILURE;
}

int keeper_main(const struct config *config, const char *socket_path) {
        CLEANUP(listener_close) struct listener listener = { .fd = -1 };
        struct keeper *keeper = &the_keeper;
        struct error error;
        int r;

        if (listener_open(&listener, socket_path, 0600, &error) < 0 ||
            keeper_init(keeper, config, false, &error) < 0)
                return refuse_to_start(&error);
        r = listener_start(&listener, keeper->event, keeper_accept, keeper);
        if (r < 0) {
                fail(&error, r, "cannot watch %s: %m", socket_path);
                return refuse_to_start(&error);
        }

        log_message(LOG_INFO, MESSAGE_STARTED, "Keeper " PACKAGE_VERSION " is listening on %s.",
                    socket_path);
        sd_notify(false, "READY=1");
        r = keeper_run(keeper);
        log_message(LOG_INFO, MESSAGE_STOPPED, "Stopped; all memory is given back.");
        return r;
}

int keeper_main_private(const struct config *config, int fd) {
        struct keeper *keeper = &the_keeper;
        struct error error;
        int r;

        if (keeper_init(keeper, config, true, &error) < 0)
                return refuse_to_start(&error);
        r = keeper_serve(keeper, fd);
        if (r < 0) {
                fail(&error, r, "cannot watch the front end: %m");
                return refuse_to_start(&error);
        }
        return keeper_run(keeper);
}
