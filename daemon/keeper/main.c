/* SPDX-License-Identifier: MIT */

/* The keeper's life as a process. */

#include <fcntl.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/text.h"
#include "daemon/common/log.h"
#include "daemon/common/process.h"
#include "daemon/keeper/cards.h"
#include "daemon/keeper/handover.h"
#include "daemon/keeper/kinds.h"
#include "daemon/keeper/main.h"
#include "daemon/keeper/requests.h"
#include "daemon/keeper/segments.h"
#include "daemon/keeper/upgrade.h"

#define SHUTDOWN_USEC (3 * USEC_PER_SEC)

static struct keeper the_keeper = { .state_fd = -1, .listener.fd = -1 };

static int keeper_init(struct keeper *keeper, const struct config *config, struct error *error) {
        sigset_t signals;
        int r;

        keeper->config = config;
        list_init(&keeper->drivers);
        list_init(&keeper->kinds);
        list_init(&keeper->devices);
        stream_init(&keeper->link.stream, -1, true);
        keeper->program_fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);
        if (keeper->program_fd < 0)
                return fail_errno(error, "cannot open /proc/self/exe: %m");

        signal(SIGCHLD, SIG_DFL);
        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        /* Ctrl-C reaches both processes, and the front end should be the one to react. */
        r = process_event_new(!keeper->is_private, &keeper->event, error);
        if (r < 0)
                return r;
        r = completions_init(&keeper->completions, keeper->event);
        if (r < 0)
                return fail(error, r, "cannot set up the workers: %m");
        return kept_kinds_init(keeper, error);
}

/* Does what the last event has made due. Returns for how long the loop may sleep. */
static uint64_t keeper_work(struct keeper *keeper) {
        uint64_t deadline = kept_kinds_work(keeper), pause;

        deadline = min_u64(deadline, kept_devices_work(keeper));
        drivers_work(keeper);
        deadline = min_u64(deadline, keeper_upgrade(keeper));
        pause = keeper_write(keeper);
        return deadline == NEVER ? pause : min_u64(pause, usec_until(deadline, now_usec()));
}

static int keeper_run(struct keeper *keeper) {
        int r = 0;

        while ((r >= 0 || r == -ENOMEM) && sd_event_get_state(keeper->event) != SD_EVENT_FINISHED)
                r = sd_event_run(keeper->event, keeper_work(keeper));
        if (r < 0)
                log_message(LOG_ERR, MESSAGE_STOPPED, "The event loop failed: %s.", strerror(-r));

        /* The front end and the clients learn at once, not when a slow driver is done. */
        keeper->is_stopping = true;
        link_close(&keeper->link);
        TREE_FOREACH (struct kept_client, client, &keeper->clients)
                closep(&client->lifeline);
        segments_destroy_all(keeper, now_usec() + SHUTDOWN_USEC);
        drivers_end(keeper);
        return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int refuse_to_start(const struct error *error) {
        log_message(LOG_ERR, MESSAGE_START_FAILED, "Cannot start: %s.", error->text);
        return EXIT_FAILURE;
}

/* -1 unless a keeper has executed this program, and it has yet to take over. */
static int handover_fd(void) {
        uint64_t fd;

        return parse_u64(getenv(UPGRADE_HANDOVER_VARIABLE) ?: "", &fd) < 0 ? -1 : (int)fd;
}

void keeper_start_again(char **argv) {
        sigset_t stop;

        if (handover_fd() < 0)
                return;
        sigemptyset(&stop);
        sigaddset(&stop, SIGTERM);
        sigaddset(&stop, SIGINT);
        log_message(LOG_WARNING, MESSAGE_START_FAILED, "Keeping all memory, and trying again.");
        while (sigtimedwait(&stop, NULL, &(struct timespec){ .tv_sec = 1 }) < 0)
                execv("/proc/self/exe", argv);
}

static void finish_upgrade(struct keeper *keeper, int handover) {
        handover_set_inherited(keeper, false);
        unsetenv(UPGRADE_HANDOVER_VARIABLE);
        close(handover);
        log_message(LOG_NOTICE, MESSAGE_KEEPER_UPGRADED,
                    "Upgraded to " PACKAGE_VERSION ", and kept %zu segment%s.",
                    keeper->segments.n_nodes, plural(keeper->segments.n_nodes));
        /* If this fails, the front end starts again. */
        keeper_serve(keeper, take_fd(&keeper->link.stream.fd));
}

static int start(struct keeper *keeper, const struct config *config, const char *path,
                 struct error *error) {
        int r = 0, handover = handover_fd();

        if (handover < 0)
                r = listener_open(&keeper->listener, path, 0600, error);
        else
                listener_adopt(&keeper->listener, path);
        if (r >= 0)
                r = lasting_open(path, &keeper->lasting, error)
                            ?: keeper_init(keeper, config, error);
        if (r >= 0 && handover >= 0)
                r = handover_read(keeper, handover, error);
        if (r < 0)
                return r;
        r = listener_start(&keeper->listener, keeper->event, keeper_accept, keeper);
        if (r < 0)
                return fail(error, r, "cannot watch %s: %m", path);

        if (handover < 0)
                keeper->lasting->n_keepers++;
        else
                finish_upgrade(keeper, handover);
        return 0;
}

int keeper_main(const struct config *config, const char *socket_path, char **argv) {
        struct keeper *keeper = &the_keeper;
        struct error error;
        int status;

        /* An upgrade may point a link at another file. */
        keeper->program_path = argv[0][0] == '/' ? argv[0] : realpath("/proc/self/exe", NULL);
        keeper->argv = argv;
        if (start(keeper, config, socket_path, &error) < 0) {
                status = refuse_to_start(&error);
                keeper_start_again(argv);
        } else {
                log_message(LOG_INFO, MESSAGE_STARTED,
                            "Keeper " PACKAGE_VERSION " is listening on %s.", socket_path);
                sd_notify(false, "READY=1");
                status = keeper_run(keeper);
                log_message(LOG_INFO, MESSAGE_STOPPED, "Stopped; all memory is given back.");
        }
        if (keeper->lasting)
                lasting_remove(socket_path);
        listener_close(&keeper->listener);
        return status;
}

int keeper_main_trial(void) {
        struct error error;

        return handover_read(NULL, handover_fd(), &error) < 0 ? refuse_to_start(&error)
                                                              : EXIT_SUCCESS;
}

int keeper_main_private(const struct config *config, struct lasting *lasting, int fd) {
        struct keeper *keeper = &the_keeper;
        struct error error;
        int r;

        keeper->is_private = true;
        keeper->lasting = lasting;
        lasting->n_keepers++;
        if (keeper_init(keeper, config, &error) < 0)
                return refuse_to_start(&error);
        r = keeper_serve(keeper, fd);
        if (r < 0) {
                fail(&error, r, "cannot watch the front end: %m");
                return refuse_to_start(&error);
        }
        return keeper_run(keeper);
}
