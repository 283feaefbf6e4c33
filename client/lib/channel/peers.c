/* SPDX-License-Identifier: MIT */

/* A new seat's area comes by the mailbox, so that the sender needs no front end to get it. */

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/channel/peers.h"

int area_map(int fd, size_t size, bool writable, void **ret, struct error *error) {
        LOCKED(&process_lock); /* against a fork() before the advice */
        struct stat status;
        void *area;

        if (fstat(fd, &status) < 0 || (uint64_t)status.st_size < size)
                return library_fail_reply(error);
        area = mmap(NULL, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | MAP_POPULATE,
                    fd, 0);
        if (area == MAP_FAILED)
                return fail_errno(error, "cannot map a channel's queues: %m");
        madvise(area, size, MADV_DONTFORK);
        *ret = area;
        return 0;
}

void area_unmap(const void *area, size_t size) {
        if (area)
                munmap((void *)area, size);
}

static bool is_peer(const struct sender *sender, uint64_t seat) {
        for (size_t i = 0; i < sender->n_peers; i++)
                if (sender->peers[i].seat == seat)
                        return true;
        return false;
}

static bool has_gone(const struct roster *roster, uint64_t seat) {
        if (seat > roster->last_seat)
                return false;
        for (size_t i = 0; i < PROTO_RECEIVERS_MAX; i++)
                if (roster->seats[i] == seat)
                        return false;
        return true;
}

static void drop_departed(struct sender *sender) {
        for (size_t i = sender->n_peers; i-- > 0;)
                if (has_gone(sender->roster, sender->peers[i].seat)) {
                        area_unmap(sender->peers[i].area, seat_area_size(sender->n_slots));
                        sender->peers[i] = sender->peers[--sender->n_peers];
                }
}

/* Returns 1 if there is one. It stays in the mailbox, so that a failure loses nothing. */
static int peek(int mailbox, struct introduction *ret, int *ret_fd, struct error *error) {
        union {
                struct cmsghdr header;
                char bytes[CMSG_SPACE(sizeof(int))];
        } control = {};
        struct msghdr message = { .msg_iov = &(struct iovec){ ret, sizeof(*ret) },
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = sizeof(control) };
        ssize_t n = recvmsg(mailbox, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

        if (n <= 0)
                return n == 0 || errno == EAGAIN
                               ? 0
                               : fail_errno(error, "cannot hear of the channel's receivers: %m");
        if (control.header.cmsg_type != SCM_RIGHTS)
                return library_fail_descriptor(-EMFILE, error);
        memcpy(ret_fd, CMSG_DATA(&control.header), sizeof(int));
        return n == sizeof(*ret) ? 1 : library_fail_reply(error);
}

/* Returns 1 if there may be more. */
static int add_next(shmc_channel *ch, struct error *error) {
        struct sender *sender = ch->sender;
        struct introduction introduction;
        CLEANUP_CLOSE int fd = -1;
        int r = peek(ch->mailbox, &introduction, &fd, error);

        if (r <= 0)
                return r;
        if (!is_peer(sender, introduction.seat) && !has_gone(ch->roster, introduction.seat)) {
                void *area = NULL;

                /* Then another has gone, which the roster's next version will tell. */
                if (sender->n_peers == ARRAY_SIZE(sender->peers))
                        return 0;
                r = area_map(fd, seat_area_size(sender->n_slots), false, &area, error);
                if (r < 0)
                        return r;
                sender->peers[sender->n_peers++] =
                        (struct peer){ introduction.seat, area,
                                       .is_latest = introduction.is_latest };
        }
        return recv(ch->mailbox, &introduction, sizeof(introduction), MSG_DONTWAIT) > 0;
}

static int update(shmc_channel *ch, struct error *error) {
        struct sender *sender = ch->sender;
        uint64_t version = ch->roster->version;
        int r;

        drop_departed(sender);
        do
                r = add_next(ch, error);
        while (r > 0);

        sender->is_incomplete = r < 0;
        for (size_t i = 0; i < PROTO_RECEIVERS_MAX; i++) {
                uint64_t seat = ch->roster->seats[i];

                sender->is_incomplete |= seat != 0 && !is_peer(sender, seat);
        }
        if (r >= 0)
                sender->version = version;
        return r;
}

int peers_update(shmc_channel *ch) {
        return LIBRARY_CALL(update, ch);
}

int peers_prepare(shmc_channel *ch) {
        int r;

        while ((r = sender_prepare(ch->sender)) == -ERESTART)
                if ((r = peers_update(ch)) < 0)
                        break;
        return r;
}
