/* SPDX-License-Identifier: MIT */

/* Keeps each user's lock file, and ends the sessions of children whose lock has gone. */

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "daemon/front/keeper-link.h"
#include "daemon/front/lock-file.h"
#include "daemon/model/children.h"
#include "daemon/model/lifecycle.h"

/* The kernel reports a close just before it takes the lock away, so the test is repeated. */
#define DELAY_MIN_USEC USEC_PER_MSEC
#define DELAY_MAX_USEC (60 * USEC_PER_SEC)
#define DELAY_GROWTH 8
#define POLL_USEC USEC_PER_SEC /* while no event can be counted on */
#define NSEC_PER_EFFORT 16

struct lock_file {
        struct tree_node node;  /* by uid */
        struct tree_node watch; /* by inotify's number; 0 unless it is being watched */
        struct server *server;
        struct user *user;
        int fd;

        struct turn turn;
        struct timer timer;
        uint64_t delay;
        uint64_t next_child; /* the session id that this round of tests goes on from */
        bool must_poll;
};

static struct lock_file *find(const struct server *server, const struct user *user) {
        return TREE_FIND(&server->locks.files, user->node.key, struct lock_file);
}

static void request_turn(struct lock_file *file) {
        turn_request(&file->server->model.turns, &file->user->turns, &file->turn);
}

static void on_timer(struct model *model, struct timer *timer) {
        request_turn(CONTAINER_OF(timer, struct lock_file, timer));
}

static void test_soon(struct lock_file *file) {
        file->delay = DELAY_MIN_USEC;
        request_turn(file);
}

static bool is_locked(const struct lock_file *file, const struct session *child) {
        struct flock lock = { .l_type = F_WRLCK,
                              .l_start = (off_t)child->child.lock,
                              .l_len = !session_is_overflow(child) }; /* 0 is to the end */
        uint64_t start = clock_nsec(CLOCK_MONOTONIC);
        int r = fcntl(file->fd, F_OFD_GETLK, &lock);

        /* Timed, because it takes as long as the user has made the kernel's list of locks. */
        turns_add_effort(&file->server->model.turns,
                         min_u64((clock_nsec(CLOCK_MONOTONIC) - start) / NSEC_PER_EFFORT, MIB));
        return r < 0 || lock.l_type != F_UNLCK;
}

static void test_child(struct lock_file *file, struct session *child) {
        struct model *model = &file->server->model;
        const struct session *link;

        turns_add_effort(&model->turns, EFFORT_ITEM);
        if (child->child.lock == 0 ? overflow_is_used(child) : is_locked(file, child))
                return;
        /* Its unread notices may yet pass what it holds to a child of its own, so they come first.
         */
        link = TREE_FIND(&model->sessions, child->child.connection, struct session);
        if (link && !link->ended)
                file->must_poll = true;
        else
                session_end(model, child);
}

static void test_children(struct turns *turns, struct turn *turn) {
        struct lock_file *file = CONTAINER_OF(turn, struct lock_file, turn);
        struct model *model = &file->server->model;
        bool has_tested = false;

        LIST_FOREACH (struct session, child, &file->user->children, child.link) {
                if (child->node.key < file->next_child)
                        continue;
                if (has_tested && turn_is_spent(turns)) {
                        file->next_child = child->node.key;
                        request_turn(file);
                        return;
                }
                test_child(file, child);
                has_tested = true;
        }

        if (file->must_poll || file->watch.key == 0)
                file->delay = min_u64(file->delay, POLL_USEC);
        if (!list_is_empty(&file->user->children) && file->delay <= DELAY_MAX_USEC) {
                timer_arm(model, &file->timer, now_usec() + file->delay);
                file->delay *= DELAY_GROWTH;
        }
        file->next_child = 0;
        file->must_poll = false;
}

static void on_closed(struct watch *watch, uint32_t events) {
        struct server *server = CONTAINER_OF(watch, struct server, locks.watch);
        struct inotify_event closes[64]; /* a file's have no name */
        ssize_t n = read(watch->fd, closes, sizeof(closes));

        for (ssize_t i = 0; i < n / (ssize_t)sizeof(closes[0]); i++) {
                struct tree_node *node = tree_find(&server->locks.watched, (uint64_t)closes[i].wd);

                if (node)
                        test_soon(CONTAINER_OF(node, struct lock_file, watch));
                if (closes[i].mask & IN_Q_OVERFLOW)
                        TREE_FOREACH (struct lock_file, file, &server->locks.files)
                                test_soon(file);
        }
}

/* It stays open from the first lock file on, because closing it would wait for the kernel. */
static bool open_inotify(struct server *server) {
        struct watch *watch = &server->locks.watch;
        int fd = watch->on_ready ? -1 : inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

        if (fd >= 0 && loop_watch(server->loop, watch, fd, EPOLLIN, on_closed) < 0)
                close(fd);
        return watch->on_ready;
}

static void start_watching(struct lock_file *file) {
        struct server *server = file->server;
        int number = open_inotify(server) ? inotify_add_watch(server->locks.watch.fd,
                                                              fd_path(file->fd).text, IN_CLOSE)
                                          : -1;

        if (number > 0) {
                file->watch.key = (uint64_t)number;
                tree_insert(&server->locks.watched, &file->watch);
        }
}

void lock_file_watch(struct server *server, const struct user *user) {
        struct lock_file *file = find(server, user);

        if (!file) {
                LIST_FOREACH (struct session, child, &user->children, child.link)
                        session_end(&server->model, child);
        } else if (!list_is_empty(&user->children)) {
                if (file->watch.key == 0)
                        start_watching(file);
                test_soon(file);
        }
}

static void lock_file_free(struct lock_file *file) {
        struct server *server = file->server;

        if (file->watch.key != 0) {
                inotify_rm_watch(server->locks.watch.fd, (int)file->watch.key);
                tree_remove(&server->locks.watched, &file->watch);
        }
        timer_disarm(&server->model, &file->timer);
        turn_cancel(&file->turn);
        tree_remove(&server->locks.files, &file->node);
        close(file->fd);
        free(file);
}

int lock_file_adopt(struct server *server, struct user *user, int fd) {
        struct lock_file *file = malloc(sizeof(*file));

        if (!file) {
                close(fd);
                return -ENOMEM;
        }
        *file = (struct lock_file){ .node.key = user->node.key,
                                    .server = server,
                                    .user = user,
                                    .fd = fd,
                                    .timer.expire = on_timer };
        turn_init(&file->turn, test_children);
        tree_insert(&server->locks.files, &file->node);
        open_inotify(server);
        return 0;
}

int lock_file_remove(struct server *server, const struct user *user) {
        struct lock_file *file = find(server, user);
        int r = file ? keeper_stop_holding(server, LOCK_FILE_ID + user->node.key) : 0;

        if (file && r >= 0)
                lock_file_free(file);
        return r;
}

/* No client has it yet, since a welcome waits for a later answer of the keeper. */
static void on_stored(struct server *server, struct keeper_reply *reply) {
        struct lock_file *file = find(server, reply->pointer);

        if (reply->error && reply->packet && lock_file_remove(server, reply->pointer) < 0)
                lock_file_free(file);
}

/* Its first byte stays locked for as long as the keeper lives, which a child can test. */
static int create(void) {
        CLEANUP_CLOSE int fd = memfd_create("shmd-locks", MFD_CLOEXEC | MFD_ALLOW_SEALING);

        if (fd < 0 || fchmod(fd, 0444) < 0 ||
            fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
            fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK, .l_len = 1 }) < 0)
                return negative_errno();
        return take_fd(&fd);
}

static int store(struct lock_file *file, int socket) {
        struct packet *packet;
        int r = keeper_hold_packet(file->server, LOCK_FILE_ID + file->node.key, socket, file->fd,
                                   -1, &packet);

        return r < 0 ? r : keeper_call(file->server, packet, on_stored, 0, file->user);
}

int lock_file_provide(struct server *server, struct user *user, int socket) {
        int r;

        if (find(server, user))
                return 0;
        r = create();
        if (r >= 0)
                r = lock_file_adopt(server, user, r);
        if (r < 0)
                return r;
        r = store(find(server, user), socket);
        if (r < 0)
                lock_file_free(find(server, user));
        return r;
}

/* Opened anew, so that no client keeps the keeper's lock alive. */
int lock_file_open(struct server *server, const struct user *user) {
        const struct lock_file *file = find(server, user);

        /* Without one, the keeper had no room for it. */
        return file ? fd_reopen(file->fd, O_RDONLY) : -EMFILE;
}

void lock_files_free(struct server *server) {
        struct watch *watch = &server->locks.watch;

        TREE_FOREACH (struct lock_file, file, &server->locks.files)
                lock_file_free(file);
        if (watch->on_ready) {
                loop_unwatch(server->loop, watch);
                close(watch->fd);
        }
}
