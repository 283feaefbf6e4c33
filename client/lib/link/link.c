/* SPDX-License-Identifier: MIT */

/* Greeting the front end, polling and reading its socket, and getting it back after a restart. */

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/account.h"
#include "base/clock.h"
#include "client/lib/link/link.h"
#include "client/lib/link/signal.h"

#define BACKOFF_MIN_USEC USEC_PER_MSEC
#define BACKOFF_MAX_USEC (50 * USEC_PER_MSEC)
#define BACKOFF_FULL_USEC (2 * USEC_PER_MSEC)

/* The event's data is the descriptor's place in link_poll()'s array. */
static int watch(shmc *c, int fd) {
        struct epoll_event event = { .events = EPOLLIN, .data.u32 = fd == c->wake_fd };

        return epoll_ctl(c->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? negative_errno() : 0;
}

int link_init(shmc *c) {
        c->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (c->wake_fd >= 0)
                c->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        return c->epoll_fd < 0 ? negative_errno() : watch(c, c->wake_fd);
}

void link_close(shmc *c) {
        closep(&c->stream.fd);
        closep(&c->lifeline);
        closep(&c->lock_file);
        closep(&c->wake_fd);
        closep(&c->epoll_fd);
        signal_fds_close(c);
}

uint64_t link_clock(const shmc *c) {
        return c->clock +
               (c->poll_length ? min_u64(now_usec() - c->poll_start, c->poll_length) : 0);
}

void link_wake(shmc *c) {
        if (c->poll_length > 0)
                eventfd_write(c->wake_fd, 1);
}

static void go_down(shmc *c) {
        /* A child that was not made by fork() may have a copy. */
        shutdown(c->stream.fd, SHUT_RDWR);
        epoll_ctl(c->epoll_fd, EPOLL_CTL_DEL, c->stream.fd, NULL);
        stream_deinit(&c->stream);
        c->state = LINK_DOWN;
        c->pinged = false;
        c->next_attempt = now_usec() + c->backoff;
        c->backoff = min_u64(max_u64(2 * c->backoff, BACKOFF_MIN_USEC), BACKOFF_MAX_USEC);
        c->socket_number++;
}

/* A failure to write shows as the end of input, after whatever the daemon said last. */
static void flush(shmc *c) {
        int r = stream_flush(&c->stream, 0);

        if (r < 0 && !stream_error_passes(r))
                shutdown(c->stream.fd, SHUT_RDWR);
}

static void send_packet(shmc *c, struct packet *packet) {
        stream_queue(&c->stream, packet);
        flush(c);
        if (stream_has_output(&c->stream))
                link_wake(c);
}

int link_send(shmc *c, const void *bytes, size_t size) {
        ssize_t n = stream_has_output(&c->stream) ? 0 : stream_send_now(&c->stream, bytes, size);
        size_t n_sent = n > 0 ? (size_t)n : 0;
        struct packet *rest;

        if (n_sent == size)
                return 0;
        rest = packet_new(0, 0);
        if (rest) {
                rest->wire.position = 0;
                wire_raw(&rest->wire, (uint8_t *)bytes + n_sent, size - n_sent);
        }
        if (!rest || rest->wire.error) {
                packet_free(rest);
                if (n_sent > 0) /* nothing can follow half a packet */
                        shutdown(c->stream.fd, SHUT_RDWR);
                return -ENOMEM;
        }
        send_packet(c, rest);
        return 0;
}

void link_ping(shmc *c) {
        struct packet *packet =
                c->state == LINK_UP && !c->pinged ? packet_new(PACKET_PING, 0) : NULL;

        if (packet) {
                c->pinged = true;
                send_packet(c, packet);
        }
}

static int check_server(const shmc *c, int fd, struct error *error) {
        uint32_t daemon_uid;
        struct ucred peer = { .uid = NO_ID };

        if (c->address_text[0] != '@')
                return 0;
        if (socket_peer(fd, &peer) >= 0 &&
            (peer.uid == 0 || peer.uid == geteuid() ||
             (account_find_user(DAEMON_USER, &daemon_uid, error) >= 0 && peer.uid == daemon_uid)))
                return 0;
        return fail(error, -EACCES,
                    "%s is served by user %u, who is neither root, " DAEMON_USER
                    " nor this process's user; anyone can bind an abstract name, so use a path",
                    c->address_text, peer.uid);
}

/* -EAGAIN if it is worth another try. */
static int connect_and_greet(shmc *c, struct error *error) {
        CLEANUP(packet_freep) struct packet *hello = NULL;
        CLEANUP_CLOSE int fd = socket_connect(&c->address);
        int r;

        if (fd == -ENOENT && !c->was_reached)
                return fail(error, fd,
                            "nobody listens on %s: start the daemon (systemctl start shmd), or set "
                            "SHMD_SOCKET to its address",
                            c->address_text);
        if (fd == -EMFILE)
                return library_fail_descriptor(fd, error);
        /* A place in a full backlog goes to whoever tries while it is free. */
        if (fd == -EAGAIN)
                c->backoff = min_u64(c->backoff, BACKOFF_FULL_USEC);
        if (fd < 0)
                return fail(error, c->was_reached ? -EAGAIN : fd, "cannot connect to %s: %m",
                            c->address_text);
        r = check_server(c, fd, error);
        if (r < 0)
                return r;

        hello = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 1, NULL);
        if (hello) {
                wire_put(&hello->wire, msg_hello, c->session.session, c->session.secret, c->name);
                wire_put(&hello->wire, msg_number, PROTO_WANTS_LOCK_FILE);
        }
        if (!hello || packet_seal(hello) < 0)
                return fail_oom(error);

        r = watch(c, fd);
        if (r < 0)
                return fail(error, r, "cannot watch the connection: %m");
        stream_init(&c->stream, take_fd(&fd), true);
        c->state = LINK_GREETING;
        c->was_reached = true;
        send_packet(c, TAKE(hello));
        return 0;
}

int link_reconnect(shmc *c, struct error *error) {
        if (c->state != LINK_DOWN || now_usec() < c->next_attempt ||
            connect_and_greet(c, error) >= 0)
                return 0;
        go_down(c);
        return error->code == -EAGAIN ? 0 : error->code;
}

static int take_welcome(shmc *c, struct received *packet, struct error *error) {
        struct msg_welcome welcome;
        int r;

        r = proto_check_greeting(packet, PROTO_MAGIC, PROTO_VERSION, "shmd", error);
        if (r >= 0)
                r = proto_read_result(&packet->payload, error);
        if (r < 0)
                return r;
        if (wire_record(&packet->payload, msg_welcome, &welcome) < 0 || welcome.session == 0)
                return library_fail_reply(error);

        if (welcome.session != c->session.session) {
                if (packet->fds.lost)
                        return library_fail_descriptor(-EMFILE, error);
                if (packet->fds.n_fds == 0)
                        return library_fail_reply(error);
                signal_fds_raise(c);
                lifeline_reset(c, packet_fds_take(&packet->fds, 0),
                               packet_fds_take(&packet->fds, 1));
                c->session = welcome;
                c->epoch++;
        }
        c->state = LINK_UP;
        c->on_link_up(c);
        return 0;
}

static int take_packets(shmc *c, struct error *error) {
        while (stream_has_input(&c->stream)) {
                CLEANUP(received_deinit) struct received packet = {};
                int r = stream_next(&c->stream, &packet);

                if (r < 0)
                        return fail(error, -EBADMSG,
                                    "what answers on %s does not speak shmd's protocol",
                                    c->address_text);
                if (r == 0)
                        return 0;
                if (c->state == LINK_GREETING) {
                        r = take_welcome(c, &packet, error);
                        if (r < 0)
                                return r;
                        continue;
                }

                /* A greeting is no sign of life, or a daemon that keeps dying would never time out.
                 */
                c->backoff = 0;
                if (packet.header.type == PACKET_PING) {
                        c->last_heard = c->clock;
                        c->pinged = false;
                } else {
                        c->on_reply(c, &packet);
                }
        }
        return 0;
}

static int receive(shmc *c, struct error *error) {
        int filled = stream_fill(&c->stream), r = 0;

        if (filled == -ENOMEM)
                r = fail_oom(error);
        else if (filled >= 0)
                r = take_packets(c, error);
        if (filled < 0 || r < 0)
                go_down(c);
        return r;
}

/* Usually only input and the wake-up matter. Then a standing epoll set makes a round trip about 5%
 * quicker than ppoll(), and a blocking read would be woken whenever the daemon takes a request. */
static void sleep_for_input(int epoll_fd, struct pollfd fds[2], uint64_t usec) {
        struct epoll_event events[2];
        int n = epoll_wait(epoll_fd, events, 2, (int)(usec / USEC_PER_MSEC));

        for (int i = 0; i < n; i++)
                fds[events[i].data.u32].revents = POLLIN;
}

int link_poll(shmc *c, uint64_t usec, struct error *error) {
        struct timespec timeout = usec_to_timespec(usec);
        struct pollfd fds[] = {
                { c->stream.fd, POLLIN | (stream_has_output(&c->stream) ? POLLOUT : 0), 0 },
                { c->wake_fd, POLLIN, 0 },
                { list_is_empty(&c->notices) ? -1 : c->lifeline, POLLOUT, 0 },
        };

        c->poll_start = now_usec();
        c->poll_length = usec;
        pthread_mutex_unlock(&c->lock);
        if (fds[0].events == POLLIN && fds[2].fd < 0 && usec >= USEC_PER_MSEC)
                sleep_for_input(c->epoll_fd, fds, usec);
        else
                ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL);
        pthread_mutex_lock(&c->lock);
        c->clock = link_clock(c);
        c->poll_length = 0;

        if (fds[1].revents)
                eventfd_read(c->wake_fd, &(eventfd_t){ 0 });
        if (fds[2].revents)
                lifeline_flush(c);
        if (fds[0].revents & POLLOUT)
                flush(c);
        return fds[0].revents & ~POLLOUT ? receive(c, error) : 0;
}
