/* SPDX-License-Identifier: MIT */

/* Ending a forked child's holds, through a connection of its own or by dropping its file lock. */

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/memory/inheritance.h"
#include "client/lib/request/call.h"

pthread_mutex_t inheritance_lock = PTHREAD_MUTEX_INITIALIZER;

bool inheritance_is_held(const shmc *c) {
        return session_of(c)->holds.generation == fork_generation();
}

static struct noted_fd note_fd(int fd) {
        struct stat status = {};

        fstat(fd, &status);
        return (struct noted_fd){ fd, status.st_dev, status.st_ino };
}

/* A child may have closed all its descriptors, and opened others under their numbers. */
static bool is_open(const struct noted_fd *noted) {
        struct noted_fd now = note_fd(noted->fd);

        return now.inode != 0 && now.inode == noted->inode && now.device == noted->device;
}

static bool keeper_is_gone(const struct inherited_holds *holds) {
        struct flock first_byte = { .l_type = F_WRLCK, .l_len = 1 };

        return is_open(&holds->lock_file) &&
               fcntl(holds->lock_file.fd, F_OFD_GETLK, &first_byte) == 0 &&
               first_byte.l_type == F_UNLCK;
}

static int should_give_up(void *userdata) {
        const struct inherited_holds *holds = userdata;

        return now_usec() >= holds->deadline || keeper_is_gone(holds);
}

/* Returns 1 once the daemon has heard of the fork, which went on another lifeline. */
static int introduce(shmc *own, struct msg_child *child, struct error *error) {
        CALL(call, own, PACKET_CHILD);
        struct msg_number is_known;

        wire_record(&call.out, msg_child, child);
        return call_fetch(&call, msg_number, &is_known, error) ?: is_known.value != 0;
}

static shmc *connect_and_introduce(shmc *c) {
        struct inherited_holds *holds = &session_of(c)->holds;
        struct shmc_connect_options options = { .address = c->address_text,
                                                .name = c->name,
                                                .timeout_usec = c->timeout,
                                                .should_stop = should_give_up,
                                                .userdata = holds };
        struct error error;
        shmc *own;
        int r;

        if (keeper_is_gone(holds) || session_open(&options, &c->address, &own, &error) < 0)
                return NULL;
        while ((r = introduce(own, &holds->child, &error)) == 0 && !should_give_up(holds))
                usleep(USEC_PER_MSEC);
        if (r <= 0)
                session_unref(TAKE(own), 1);
        return own;
}

/* If the program has closed its descriptors, their numbers may be in other use, so it is leaked. */
static void forget_closed_connection(struct inherited_holds *holds) {
        shmc *own = holds->own;

        if (!own || is_open(&holds->lifeline))
                return;
        holds->child.session = own->session.session;
        holds->child.n_notices = own->n_notices;
        session_unlist(TAKE(holds->own));
}

shmc *inheritance_connect(shmc *c, uint64_t wait_usec) {
        struct inherited_holds *holds = &session_of(c)->holds;

        forget_closed_connection(holds);
        if (!holds->own && !holds->is_cut_off) {
                holds->deadline = add_saturating(now_usec(), wait_usec);
                holds->own = connect_and_introduce(c);
                holds->deadline = NEVER;
                holds->is_cut_off = !holds->own;
                if (holds->own)
                        holds->lifeline = note_fd(holds->own->lifeline);
        }
        return holds->own;
}

/* The daemon sees that the file lock has gone, and needs no notice. */
static void end_all_holds(struct inherited_holds *holds) {
        if (holds->lock_mapping)
                munmap(TAKE(holds->lock_mapping), page_size());
        if (is_open(&holds->lock_file))
                close(holds->lock_file.fd);
        holds->lock_file = (struct noted_fd){ .fd = -1 };
}

void inheritance_release(shmc *c, struct msg_inherited items[], size_t n) {
        LOCKED(&inheritance_lock);
        struct inherited_holds *holds = &session_of(c)->holds;
        struct notice notice;

        holds->n_holds -= n;
        if (holds->n_holds == 0) {
                forget_closed_connection(holds);
                if (holds->own)
                        session_unref(TAKE(holds->own), 1);
                end_all_holds(holds);
        } else if (inheritance_connect(c, c->timeout)) {
                notice_begin(&notice, PACKET_CHILD_RELEASE);
                wire_put(&notice.out, msg_number, holds->child.key);
                for (size_t i = 0; i < n; i++)
                        wire_record(&notice.out, msg_inherited, &items[i]);
                notice_send(holds->own, holds->own->epoch, &notice);
        }
}

void inheritance_begin(struct inherited_holds *holds, const struct inherited_holds *next) {
        if (next->lock_mapping != holds->lock_mapping)
                end_all_holds(holds);
        *holds = *next;
        holds->generation = fork_generation();
        if (holds->lock_file.inode == 0)
                holds->lock_file = note_fd(holds->lock_file.fd);
}
