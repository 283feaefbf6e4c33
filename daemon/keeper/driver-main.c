/* SPDX-License-Identifier: MIT */

/*
 * A driver process: loads one vendor's driver, and does the keeper's work with it. It keeps no
 * records, since the keeper names devices and segments by their addresses here.
 */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>

#include "base/text.h"
#include "daemon/common/log.h"
#include "daemon/keeper/drivers.h"
#include "daemon/keeper/main.h"

static const struct hal_owner *owner;
static bool is_confined;

/* Opening needs an enumeration in this process, and whoever started it may have had one before. */
static void enumerate_if_needed(const struct work *work, struct work_outcome *outcome) {
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static bool has_enumerated;
        struct work enumeration = { .type = WORK_ENUMERATE, .settings = work->settings };

        pthread_mutex_lock(&lock);
        if (!has_enumerated || work->type == WORK_ENUMERATE)
                work_perform(owner, &enumeration, outcome);
        has_enumerated |= outcome->n_cards > 0;
        pthread_mutex_unlock(&lock);
        if (is_confined && outcome->n_cards > 0) {
                outcome->place = outcome->cards->place;
                text_copy(outcome->info.identity, HAL_IDENTITY_MAX, outcome->cards->identity);
        }
}

/* The keeper orders the threads' work, but through sockets, of which C knows nothing. */
static void synchronize(void) {
        static atomic_uint n_calls;

        atomic_fetch_add(&n_calls, 1);
}

static void *serve(void *fd) {
        struct hal_card cards[HAL_DEVICES_MAX];
        struct stream stream;
        struct work work;

        stream_init(&stream, (int)(intptr_t)fd, true);
        while (work_receive(&stream, &work) >= 0) {
                struct work_outcome outcome = { .cards = cards };

                synchronize();
                if (work.type == WORK_ENUMERATE || work.type == WORK_OPEN)
                        enumerate_if_needed(&work, &outcome);
                if (work.type != WORK_ENUMERATE) {
                        outcome.n_cards = 0;
                        if (outcome.error.code == 0)
                                work_perform(owner, &work, &outcome);
                }
                closep(&work.fd);
                synchronize();
                if (work_outcome_send(&stream, &outcome) < 0)
                        break;
        }
        stream_deinit(&stream);
        return NULL;
}

static int start(const struct work *work, struct error *error) {
        int r = owner->set_environment ? owner->set_environment(&work->settings, error) : 0;
        struct hal_card card = { .place = work->place };

        text_copy(card.identity, sizeof(card.identity), work->identity);
        return r >= 0 && is_confined ? owner->confine(&card, error) : r;
}

/* The keeper takes a socket that is closed for the end of this process, and so of its memory. */
static void start_thread(int fd) {
        pthread_t thread;

        while (pthread_create(&thread, NULL, serve, (void *)(intptr_t)fd) != 0)
                usleep(LINK_RETRY_USEC);
        pthread_detach(thread);
}

int driver_main(const char *name) {
        int kind = hal_kind_of(name);
        struct stream control;
        struct error error;
        struct work work;
        sigset_t signals;

        if (kind < 0)
                return EXIT_FAILURE;
        owner = hal_owner((size_t)kind);
        is_confined = strchr(name, ':');
        prctl(PR_SET_NAME, "shmd-driver");
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(DRIVER_PROGRAM_FD);
        fcntl(DRIVER_CONTROL_FD, F_SETFD, FD_CLOEXEC);
        sigemptyset(&signals);
        sigaddset(&signals, SIGTERM);
        sigaddset(&signals, SIGCHLD);
        sigprocmask(SIG_UNBLOCK, &signals, NULL);

        stream_init(&control, DRIVER_CONTROL_FD, true);
        while (work_receive(&control, &work) >= 0) {
                if (work.type == WORK_START && start(&work, &error) < 0) {
                        log_message(LOG_ERR, MESSAGE_START_FAILED, "Cannot start: %s.", error.text);
                        break;
                }
                if (work.fd >= 0)
                        start_thread(work.fd);
        }
        /* A vendor's exit handlers may wait for threads that are stuck. */
        _exit(EXIT_FAILURE);
}
