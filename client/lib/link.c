/* SPDX-License-Identifier: MIT */

/* The socket to the front end: greeting it, reading from it, and getting it back after a restart.
 */

#include "base/account.h"
#include "base/clock.h"
#include "client/lib/call.h"

#define BACKOFF_MIN_USEC USEC_PER_MSEC
#define BACKOFF_MAX_USEC (50 * USEC_PER_MSEC)

static void go_down(shmc *c) {
        /* A child that was not made by fork() may have a copy. */
        shutdown(c->stream.fd, SHUT_RDWR);
        wait_unwatch(c, c->stream.fd);
        stream_deinit(&c->stream);
        c->state = LINK_DOWN;
        c->pinged = false;
        c->next_attempt = now_usec() + c->backoff;
        c->backoff = min_u64(max_u64(2 * c->backoff, BACKOFF_MIN_USEC), BACKOFF_MAX_USEC);
        calls_forget_abandoned(c);
}

static void give_up(shmc *c, const struct error *error) {
        go_down(c);
        wait_fail_all(c, error);
}

/* A failure to write shows as the end of input, after whatever the daemon said last. */
void link_flush(shmc *c) {
        int r = stream_flush(&c->stream, 0);

        if (r < 0 && !stream_error_passes(r))
                shutdown(c->stream.fd, SHUT_RDWR);
}

static void link_send(shmc *c, struct packet *packet) {
        stream_queue(&c->stream, packet);
        link_flush(c);
        if (stream_has_output(&c->stream))
                wait_interrupt(c);
}

int link_send_copy(shmc *c, const void *bytes, size_t size) {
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
        link_send(c, rest);
        return 0;
}

void link_ping(shmc *c) {
        struct packet *packet =
                c->state == LINK_UP && !c->pinged ? packet_new(PACKET_PING, 0) : NULL;

        if (packet) {
                c->pinged = true;
                link_send(c, packet);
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
static int knock(shmc *c, struct error *error) {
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

        r = wait_watch(c, fd);
        if (r < 0)
                return fail(error, r, "cannot watch the connection: %m");
        stream_init(&c->stream, take_fd(&fd), true);
        c->state = LINK_GREETING;
        c->was_reached = true;
        link_send(c, TAKE(hello));
        return 0;
}

uint64_t link_maintain(shmc *c) {
        struct error error;

        if (c->state == LINK_DOWN && now_usec() >= c->next_attempt && knock(c, &error) < 0) {
                go_down(c);
                if (error.code != -EAGAIN)
                        wait_fail_all(c, &error);
        }
        return c->state == LINK_DOWN ? usec_until(c->next_attempt, now_usec()) : NEVER;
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
                notices_reset(c, packet_fds_take(&packet->fds, 0),
                              packet_fds_take(&packet->fds, 1));
                c->session = welcome;
                c->epoch++;
        }
        c->state = LINK_UP;
        calls_repeat(c);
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

                /* A greeting alone does not count, or a daemon that keeps dying would never time
                 * out. */
                c->backoff = 0;
                if (packet.header.type == PACKET_PING) {
                        c->last_heard = c->clock;
                        c->pinged = false;
                } else {
                        call_take_reply(c, &packet);
                }
        }
        return 0;
}

void link_receive(shmc *c) {
        int r = stream_fill(&c->stream);
        struct error error;

        if (r == -ENOMEM) {
                fail_oom(&error);
                give_up(c, &error);
        } else if (r < 0) {
                go_down(c);
        } else if (take_packets(c, &error) < 0) {
                give_up(c, &error);
        }
}
