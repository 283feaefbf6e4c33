/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/call.h"
#include "client/lib/fork.h"
#include "client/lib/inheritance.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void inheritance_lock(void) {
        pthread_mutex_lock(&lock);
}

void inheritance_unlock(void) {
        pthread_mutex_unlock(&lock);
}

bool inheritance_is_held(const shmc *c) {
        return c->inheritance.generation == fork_generation();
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

static bool keeper_is_gone(const struct inherited_holds *inheritance) {
        struct flock first_byte = { .l_type = F_WRLCK, .l_len = 1 };

        return is_open(&inheritance->lock_file) &&
               fcntl(inheritance->lock_file.fd, F_OFD_GETLK, &first_byte) == 0 &&
               first_byte.l_type == F_UNLCK;
}

static int should_give_up(void *userdata) {
        const struct inherited_holds *inheritance = userdata;

        return now_usec() >= inheritance->deadline || keeper_is_gone(inheritance);
}

/* Returns 1 once the daemon has heard of the fork, which went on another lifeline. */
static int introduce(shmc *own, struct msg_child *child, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        struct msg_number is_known;
        int r = call_begin(&call, own, PACKET_CHILD, error);

        if (r < 0)
                return r;
        wire_record(call_out(&call), msg_child, child);
        r = call_run(&call, error);
        if (r < 0)
                return r;
        return wire_record(&call.in, msg_number, &is_known) ?: is_known.value != 0;
}

static shmc *connect_and_introduce(shmc *c) {
        struct inherited_holds *inheritance = &c->inheritance;
        struct error error;
        shmc *own;
        int r;

        if (keeper_is_gone(inheritance) ||
            connection_open_like(c, should_give_up, inheritance, &own, &error) < 0)
                return NULL;
        while ((r = introduce(own, &inheritance->child, &error)) == 0 &&
               !should_give_up(inheritance))
                usleep(USEC_PER_MSEC);
        if (r <= 0)
                connection_unref(TAKE(own), 1);
        return own;
}

/* One whose descriptors have been closed can only be left lying. */
static void check_connection(struct inherited_holds *inheritance) {
        shmc *own = inheritance->own;

        if (!own || is_open(&inheritance->lifeline))
                return;
        inheritance->child.session = own->session.session;
        inheritance->child.n_notices = own->n_notices;
        fork_unwatch(TAKE(inheritance->own));
}

shmc *inheritance_connect(shmc *c, uint64_t wait_usec) {
        struct inherited_holds *inheritance = &c->inheritance;

        check_connection(inheritance);
        if (!inheritance->own && !inheritance->is_cut_off) {
                inheritance->deadline = add_saturating(now_usec(), wait_usec);
                inheritance->own = connect_and_introduce(c);
                inheritance->deadline = NEVER;
                inheritance->is_cut_off = !inheritance->own;
                if (inheritance->own)
                        inheritance->lifeline = note_fd(inheritance->own->lifeline);
        }
        return inheritance->own;
}

/* Taking the lock away ends all holds, with no word to the daemon. */
static void let_go(struct inherited_holds *inheritance) {
        if (inheritance->lock_mapping)
                munmap(TAKE(inheritance->lock_mapping), page_size());
        if (is_open(&inheritance->lock_file))
                close(inheritance->lock_file.fd);
        inheritance->lock_file = (struct noted_fd){ .fd = -1 };
}

void inheritance_release(shmc *c, struct msg_inherited items[], size_t n) {
        struct inherited_holds *inheritance = &c->inheritance;
        shmc *own;

        inheritance_lock();
        inheritance->n_holds -= n;
        if (inheritance->n_holds == 0) {
                check_connection(inheritance);
                if (inheritance->own)
                        connection_unref(TAKE(inheritance->own), 1);
                let_go(inheritance);
        } else if ((own = inheritance_connect(c, c->timeout))) {
                pthread_mutex_lock(&own->lock);
                notice_child_release(own, inheritance->child.key, items, n);
                pthread_mutex_unlock(&own->lock);
        }
        inheritance_unlock();
}

void inheritance_begin(shmc *c, const struct inherited_holds *next) {
        struct inherited_holds *inheritance = &c->inheritance;

        if (next->lock_mapping != inheritance->lock_mapping)
                let_go(inheritance);
        *inheritance = *next;
        inheritance->generation = fork_generation();
        if (inheritance->lock_file.inode == 0)
                inheritance->lock_file = note_fd(inheritance->lock_file.fd);
}
