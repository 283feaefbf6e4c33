/* SPDX-License-Identifier: MIT */

/* Opening and closing connections. */

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "client/lib/call.h"
#include "client/lib/explain.h"
#include "client/lib/fork.h"
#include "client/lib/work.h"

#define DEFAULT_TIMEOUT_USEC (25 * USEC_PER_SEC)

bool connection_is_inherited(const shmc *c) {
        return c->generation != fork_generation();
}

int connection_check(const shmc *c, struct error *error) {
        if (!c)
                return library_fail_null("the connection", error);
        if (connection_is_inherited(c))
                return fail(error, -ECHILD,
                            "the handle was inherited through fork(), and stays the parent's: "
                            "connect again in the child, and import by token");
        return 0;
}

int connection_check_epoch(shmc *c, uint64_t epoch, struct error *error) {
        struct pollfd lifeline = {};
        bool gone;

        pthread_mutex_lock(&c->lock);
        lifeline.fd = c->lifeline;
        gone = epoch != c->epoch || poll(&lifeline, 1, 0) > 0;
        pthread_mutex_unlock(&c->lock);
        if (gone)
                return fail(error, -ESTALE,
                            "the buffer is gone, because shmd was stopped or lost its keeper: "
                            "release it and allocate again");
        return 0;
}

static void connection_free(shmc *c) {
        mappings_drop_idle(c, false);

        pthread_mutex_lock(&c->lock);
        /* A child that was not made by fork() may have a copy. */
        shutdown(c->lifeline, SHUT_RDWR);
        notices_reset(c, -1, -1);
        stream_deinit(&c->stream);
        wait_deinit(c);
        pthread_mutex_unlock(&c->lock);

        fork_unwatch(c);
        pthread_mutex_destroy(&c->lock);
        free(c);
}

void connection_ref(shmc *c, size_t n) {
        __atomic_add_fetch(&c->n_users, n, __ATOMIC_RELAXED);
}

void connection_unref(shmc *c, size_t n) {
        if (__atomic_sub_fetch(&c->n_users, n, __ATOMIC_ACQ_REL) == 0)
                connection_free(c);
}

static int set_address(shmc *c, const char *address, struct error *error) {
        char path[PATH_MAX], absolute[PATH_MAX];
        int r;

        address = address ?: socket_default_address(path);
        r = socket_address_parse(address, &c->address, error);
        if (r < 0)
                return r;
        text_copy(c->address_text, sizeof(c->address_text), address);

        /* Reconnecting should work after a chdir(). If the result is too long, the rest stands. */
        if (!strchr("/@", address[0]) && realpath(address, absolute))
                socket_address_parse(absolute, &c->address, error);
        return 0;
}

static bool is_up(const shmc *c, const struct waiter *waiter) {
        return c->state == LINK_UP;
}

static int establish(shmc *c, const struct shmc_connect_options *options, const shmc *like,
                     struct error *error) {
        struct waiter waiter = { .is_done = is_up };
        int r;

        r = set_address(c, options->address, error);
        if (r < 0)
                return r;
        if (like) {
                c->address = like->address;
                c->was_reached = true;
        }
        text_copy(c->name, sizeof(c->name), options->name ?: program_invocation_short_name);
        text_sanitize(c->name);
        c->timeout = options->timeout_usec ?: DEFAULT_TIMEOUT_USEC;
        c->should_stop = options->should_stop;
        c->userdata = options->userdata;
        c->guards_everything = library_switch_is_on("SHMC_GUARD");
        if (fork_watch(c) < 0)
                return fail_oom(error);

        pthread_mutex_lock(&c->lock);
        r = wait_init(c);
        r = r < 0 ? library_fail_descriptor(r, error) : wait_until_done(c, &waiter, error);
        pthread_mutex_unlock(&c->lock);
        return r;
}

/* @like is NULL, or a connection whose address counts instead. */
static int connection_open(const struct shmc_connect_options *options, const shmc *like, shmc **ret,
                           struct error *error) {
        shmc *c = calloc(1, sizeof(*c));
        int r;

        if (!c)
                return fail_oom(error);
        pthread_mutex_init(&c->lock, NULL);
        c->n_users = 1;
        c->lifeline = c->lock_file = c->wake_fd = c->epoll_fd = c->inheritance.lock_file.fd = -1;
        stream_init(&c->stream, -1, true);
        list_init(&c->process_link);
        list_init(&c->inherited_link);
        list_init(&c->waiters);
        list_init(&c->notices);
        list_init(&c->idle_mappings);

        r = establish(c, options, like, error);
        if (r < 0)
                connection_free(c);
        else
                *ret = c;
        return r;
}

int connection_open_like(const shmc *other, int (*should_stop)(void *userdata), void *userdata,
                         shmc **ret, struct error *error) {
        return connection_open(SHMC_OPTIONS(connect, .address = other->address_text,
                                            .name = other->name, .timeout_usec = other->timeout,
                                            .should_stop = should_stop, .userdata = userdata),
                               other, ret, error);
}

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
                r = connection_open(&options, NULL, ret, error);
        if (r < 0)
                return r;
        if (library_switch_is_on("SHMC_REPORT_FAULTS"))
                faults_start_reporting();
        return 0;
}

int shmc_connect(const struct shmc_connect_options *options, shmc **ret) {
        return LIBRARY_CALL(connect_to_daemon, options, ret);
}

shmc *shmc_disconnect(shmc *c) {
        NO_CANCELLATION;

        work_catch_up();
        /* A child leaves its copy alone: another of the parent's threads may have been in it. */
        if (c && !connection_is_inherited(c))
                connection_unref(c, 1);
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
