/* SPDX-License-Identifier: MIT */

/* Opening a connection, counting its users, and closing it after the last. */

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "client/lib/memory/mapping.h"
#include "client/lib/memory/session.h"

#define DEFAULT_TIMEOUT_USEC (25 * USEC_PER_SEC)

struct list sessions = { &sessions, &sessions };

void session_unlist(shmc *c) {
        LOCKED(&process_lock);

        list_remove(&session_of(c)->link);
}

void session_ref(shmc *c) {
        __atomic_add_fetch(&session_of(c)->n_users, 1, __ATOMIC_RELAXED);
}

void session_unref(shmc *c, size_t n) {
        if (__atomic_sub_fetch(&session_of(c)->n_users, n, __ATOMIC_ACQ_REL) > 0)
                return;
        mappings_drop_idle(c, false);

        pthread_mutex_lock(&c->lock);
        /* A child that was not made by fork() may have a copy. */
        shutdown(c->lifeline, SHUT_RDWR);
        lifeline_reset(c, -1, -1);
        stream_deinit(&c->stream);
        link_close(c);
        pthread_mutex_unlock(&c->lock);

        session_unlist(c);
        pthread_mutex_destroy(&c->lock);
        free(session_of(c));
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

static shmc *session_new(const struct shmc_connect_options *options) {
        struct session *session = calloc(1, sizeof(*session));
        shmc *c;

        if (!session)
                return NULL;
        c = &session->c;
        text_copy(c->name, sizeof(c->name), options->name ?: program_invocation_short_name);
        text_sanitize(c->name);
        c->timeout = options->timeout_usec ?: DEFAULT_TIMEOUT_USEC;
        c->generation = fork_generation();
        c->guards_everything = library_switch_is_on("SHMC_GUARD");
        c->should_stop = options->should_stop;
        c->userdata = options->userdata;
        c->lifeline = c->lock_file = c->wake_fd = c->epoll_fd = session->holds.lock_file.fd = -1;
        c->socket_number = session->n_users = 1;
        pthread_mutex_init(&c->lock, NULL);
        stream_init(&c->stream, -1, true);
        calls_init(c);
        list_init(&c->waiters);
        list_init(&c->notices);
        list_init(&c->signal_fds);
        list_init(&c->idle_mappings);
        list_init(&session->link);
        list_init(&session->inherited_link);

        /* Before it has descriptors, which a forked child must close. */
        pthread_mutex_lock(&process_lock);
        list_append(&sessions, &session->link);
        pthread_mutex_unlock(&process_lock);
        return c;
}

static bool is_up(const shmc *c, const struct waiter *waiter) {
        return c->state == LINK_UP;
}

static int establish(shmc *c, struct error *error) {
        LOCKED(&c->lock);
        int r = link_init(c);

        if (r < 0)
                return library_fail_descriptor(r, error);
        return wait_until_done(c, &(struct waiter){ .is_done = is_up }, error);
}

int session_open(const struct shmc_connect_options *options, const struct socket_address *known,
                 shmc **ret, struct error *error) {
        shmc *c = session_new(options);
        int r;

        if (!c)
                return fail_oom(error);
        r = set_address(c, options->address, error);
        if (known) {
                c->address = *known;
                c->was_reached = true;
        }
        if (r >= 0)
                r = establish(c, error);
        if (r < 0)
                session_unref(c, 1);
        else
                *ret = c;
        return r;
}
