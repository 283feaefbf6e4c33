/* SPDX-License-Identifier: MIT */

/* Sends seats' areas to senders, and counts those that have not been read. */

#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>

#include "daemon/front/mailbox.h"
#include "proto/areas.h"

#define UNREAD_MAX 128

static struct roster *roster_of(const struct channel_file *mailbox) {
        return channel_area(mailbox->server, mailbox->channel->node.key);
}

static void set_unread(struct channel_file *mailbox, uint64_t n) {
        struct user *user = mailbox->charges.descriptors.user;
        const struct channel *channel = mailbox->channel;

        mailbox->server->n_unread_fds += n - mailbox->n_unread;
        mailbox->n_unread = roster_of(mailbox)->mailbox.n_unread = n;
        charge_take(&mailbox->charges.descriptors, user, LIMIT_DESCRIPTORS, n);
        charge_take(&mailbox->charges.memory, user, RESOURCE_OTHER_BYTES,
                    n * align_up(seat_area_size(channel->n_slots), page_size()));
}

/* While the kernel frees the last message it still counts 1. */
static bool is_empty(const struct channel_file *mailbox) {
        int n_bytes;

        return ioctl(mailbox->fds[0], SIOCOUTQ, &n_bytes) < 0 || n_bytes <= 1;
}

static void on_read(struct watch *watch, uint32_t events) {
        struct channel_file *mailbox = CONTAINER_OF(watch, struct channel_file, watch);

        if (!is_empty(mailbox))
                return;
        if (!mailbox->channel) {
                charge_drop(&mailbox->charges.count);
                channel_file_remove(mailbox);
                return;
        }
        set_unread(mailbox, 0);
        if (mailbox->is_behind)
                channel_note_change(&mailbox->server->model, mailbox->channel);
}

static void on_retry(struct model *model, struct timer *timer) {
        struct channel_file *mailbox = CONTAINER_OF(timer, struct channel_file, timer);

        if (mailbox->channel)
                channel_note_change(model, mailbox->channel);
}

int mailbox_provide(struct server *server, const struct end *sender) {
        struct user *user = sender->session->user;
        struct channel_file *mailbox;
        int r;

        r = channel_file_provide(server, sender->channel, sender->node.key, FILE_MAILBOX, 0,
                                 &mailbox);
        if (r < 0 || mailbox->watch.on_ready)
                return r;
        if (r > 0)
                roster_of(mailbox)->mailbox.last_seat = roster_of(mailbox)->mailbox.n_unread = 0;
        mailbox->charges.descriptors.user = user;
        set_unread(mailbox, min_u64(roster_of(mailbox)->mailbox.n_unread, UNREAD_MAX));
        r = loop_watch(server->loop, &mailbox->watch, mailbox->fds[0], EPOLLOUT | EPOLLET, on_read);
        mailbox->watch.queue = &user->turns;
        return r;
}

/* Up to one descriptor for each present seat is sent even if its user is at Descriptors=. */
static bool has_room(const struct channel_file *mailbox, size_t n_seats) {
        const struct server *server = mailbox->server;
        const struct user *user = mailbox->charges.descriptors.user;

        if (mailbox->n_unread == 0)
                return true;
        return server->n_unread_fds < server->unread_fds_max && mailbox->n_unread < UNREAD_MAX &&
               (mailbox->n_unread < n_seats ||
                user->used[LIMIT_DESCRIPTORS] < server->model.config->limits[LIMIT_DESCRIPTORS]);
}

static int send_area(const struct channel_file *mailbox, const struct end *end) {
        CLEANUP_CLOSE int fd =
                channel_file_open_read_only(channel_file_find(mailbox->server, end->seat));
        struct introduction introduction = { end->seat, end->flags.latest };
        union {
                struct cmsghdr header;
                char bytes[CMSG_SPACE(sizeof(fd))];
        } control = { .bytes = {} };
        struct msghdr message = { .msg_iov = &(struct iovec){ &introduction, sizeof(introduction) },
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = sizeof(control) };

        if (fd < 0)
                return fd;
        control.header.cmsg_len = CMSG_LEN(sizeof(fd));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
        return sendmsg(mailbox->fds[0], &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0
                       ? negative_errno()
                       : 0;
}

bool mailbox_introduce(struct server *server, const struct end *sender, size_t n_seats,
                       const struct end *const seats[]) {
        struct channel_file *mailbox = channel_file_find(server, sender->node.key);
        bool was_behind = mailbox->is_behind;
        struct roster *roster = roster_of(mailbox);

        if (mailbox->n_unread > 0 && is_empty(mailbox))
                set_unread(mailbox, 0);
        mailbox->is_behind = false;
        for (size_t i = 0; i < n_seats && !mailbox->is_behind; i++) {
                int r;

                if (seats[i]->seat <= roster->mailbox.last_seat)
                        continue;
                r = has_room(mailbox, n_seats) ? send_area(mailbox, seats[i]) : -EAGAIN;
                mailbox->is_behind = r < 0;
                if (r >= 0) {
                        set_unread(mailbox, mailbox->n_unread + 1);
                        roster->mailbox.last_seat = seats[i]->seat;
                } else if (r != -EAGAIN && r != -EPIPE) {
                        channel_file_retry(mailbox, on_retry);
                }
        }
        return was_behind;
}

/* One that is not empty still counts as an end, or closing would get round the limits. */
void mailbox_remove(struct server *server, const struct end *sender) {
        struct channel_file *mailbox = channel_file_find(server, sender->node.key);

        if (!mailbox)
                return;
        closep(&mailbox->fds[1]);
        if (mailbox->watch.on_ready && !is_empty(mailbox))
                charge_take(&mailbox->charges.count, sender->session->user, LIMIT_CHANNELS, 1);
        channel_file_remove(mailbox);
}
