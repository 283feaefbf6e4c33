/* SPDX-License-Identifier: MIT */

/*
 * Around fork(): having the child hold the host memory that it inherits, and keeping it away from
 * the rest. The daemon is told by notices, so that a fork neither waits for it nor can be overtaken
 * by the parent's next release. See "Forks" in shmd-protocol(7).
 */

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/clock.h"
#include "client/lib/buffer.h"
#include "client/lib/fork.h"
#include "client/lib/inheritance.h"

#define CONNECT_WAIT_USEC (2 * USEC_PER_SEC) /* for a child that forks in turn */
#define CHILD_WAIT_MSEC 250

/* Under the inheritance's lock */
static struct list inherited = { &inherited, &inherited };
static int child_is_ready[2]; /* a pipe that the child closes */
static bool must_revoke;

/* Under the process lock */
static struct list connections = { &connections, &connections };

/* Asking the daemon is for a process without /proc, since that may wait. */
static int open_lock_file(shmc *sender, int lock_file) {
        CLEANUP(call_end) struct call call = {};
        char path[sizeof("/proc/thread-self/fd/-2147483648")];
        struct error ignored;
        int fd;

        snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", lock_file);
        fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0 || call_begin(&call, sender, PACKET_LOCK_FILE, &ignored) < 0)
                return fd;
        call.waiter.must_finish = true;
        return call_run(&call, &ignored) < 0 ? -1 : packet_fds_take(&call.fds, 0);
}

/* The lock belongs to the open file, which then only the mapping keeps. */
static void *lock_and_map(shmc *sender, int lock_file, uint64_t offset) {
        struct flock lock = { .l_type = F_RDLCK, .l_start = (off_t)offset, .l_len = 1 };
        CLEANUP_CLOSE int fd = open_lock_file(sender, lock_file);
        void *mapping;

        if (fd < 0 || fcntl(fd, F_OFD_SETLK, &lock) < 0)
                return NULL;
        mapping = mmap(NULL, page_size(), PROT_NONE, MAP_SHARED, fd, 0);
        return mapping == MAP_FAILED ? NULL : mapping;
}

/* With the sender's lock held, which it drops meanwhile. */
static enum fork_outcome begin_notices(shmc *c) {
        struct fork_plan *plan = &c->fork_plan;
        int lock_file = plan->sender->lock_file;
        uint64_t random[2];

        /* Without a keeper, nothing is ever reused. */
        if (poll(&(struct pollfd){ .fd = plan->sender->lifeline }, 1, 0) > 0)
                return FORK_UNTOLD;
        if (getrandom(random, sizeof(random), 0) == sizeof(random)) {
                plan->fork = (struct msg_fork){ .key = random[0] | 1,
                                                .lock = random[1] % PROTO_LOCK_LIMIT | 1,
                                                .parent_key = plan->sender == c
                                                                      ? 0
                                                                      : c->inheritance.child.key };
                plan->epoch = plan->sender->epoch;
                pthread_mutex_unlock(&plan->sender->lock);
                plan->lock_mapping = lock_and_map(plan->sender, lock_file, plan->fork.lock);
                pthread_mutex_lock(&plan->sender->lock);
        }
        return plan->lock_mapping ? FORK_TOLD : FORK_FAILED;
}

static void flush_plan(shmc *c) {
        struct fork_plan *plan = &c->fork_plan;

        if (plan->n_items == 0)
                return;
        if (plan->sender) {
                pthread_mutex_lock(&plan->sender->lock);
                if (plan->n_holds == 0)
                        plan->outcome = begin_notices(c);
                if (plan->outcome == FORK_TOLD &&
                    notice_fork(plan->sender, plan->epoch, &plan->fork, plan->items,
                                plan->n_items) < 0)
                        plan->outcome = FORK_FAILED;
                pthread_mutex_unlock(&plan->sender->lock);
        }
        plan->n_holds += plan->n_items;
        plan->n_items = 0;
        must_revoke |= plan->outcome == FORK_FAILED;
}

static bool is_in_use_on_host(const struct region *region) {
        return !__atomic_load_n(&region->released, __ATOMIC_SEQ_CST) &&
               region->features & HAL_CPU_ADDRESSABLE;
}

static shmc *connection_of(struct region *region) {
        return CONTAINER_OF(region, shmc_buffer, region)->c;
}

static void plan_region(struct region *region) {
        shmc *c = connection_of(region);
        struct fork_plan *plan = &c->fork_plan;

        if (!plan->is_active)
                return;
        if (region->inherited.id == 0) {
                must_revoke = true;
                return;
        }
        plan->items[plan->n_items++] = region->inherited;
        if (plan->n_items == ARRAY_SIZE(plan->items))
                flush_plan(c);
}

/* The connections' locks come last. With them, no descriptor is between being received and being
 * noted. */
static void before_fork(void) {
        NO_CANCELLATION;
        bool has_told = false;

        inheritance_lock();
        LIST_FOREACH (shmc, c, &inherited, inherited_link)
                if (inheritance_is_held(c) && c->inheritance.n_holds > 0)
                        inheritance_connect(c, min_u64(c->timeout, CONNECT_WAIT_USEC));

        process_lock();
        LIST_FOREACH (shmc, c, &connections, process_link) {
                struct fork_plan *plan = &c->fork_plan;
                bool is_own = !connection_is_inherited(c);

                plan->is_active = is_own || inheritance_is_held(c);
                plan->sender = is_own ? c : c->inheritance.own;
                plan->outcome = FORK_UNTOLD;
                plan->lock_mapping = NULL;
                plan->n_items = plan->n_holds = 0;
        }
        must_revoke = false;
        for (struct region *region = regions_first(); region; region = region->next)
                if (is_in_use_on_host(region))
                        plan_region(region);
        LIST_FOREACH (shmc, c, &connections, process_link) {
                flush_plan(c);
                has_told |= c->fork_plan.outcome == FORK_TOLD;
        }

        if (!has_told || pipe2(child_is_ready, O_CLOEXEC) < 0)
                child_is_ready[0] = child_is_ready[1] = -1;
        LIST_FOREACH (shmc, c, &connections, process_link)
                if (c->fork_plan.is_active)
                        pthread_mutex_lock(&c->lock);
}

static void unlock_all(void) {
        LIST_FOREACH (shmc, c, &connections, process_link)
                if (c->fork_plan.is_active)
                        pthread_mutex_unlock(&c->lock);
        process_unlock();
        inheritance_unlock();
}

static void in_parent(void) {
        NO_CANCELLATION;
        struct pollfd ready = { .fd = child_is_ready[0] };
        int saved_errno = errno;

        closep(&child_is_ready[1]);
        LIST_FOREACH (shmc, c, &connections, process_link)
                if (c->fork_plan.lock_mapping)
                        munmap(c->fork_plan.lock_mapping, page_size());
        unlock_all();

        /* The child tells its pid on the lifeline, which ends if this process exits first. */
        if (ready.fd >= 0)
                TEMP_FAILURE_RETRY(poll(&ready, 1, CHILD_WAIT_MSEC));
        closep(&ready.fd);
        errno = saved_errno;
}

/* Leaves the addresses reserved, so that an access faults instead of meeting whatever comes next.
 */
static void revoke_regions(void) {
        uintptr_t last = 0;

        for (struct region *region = regions_first(); region; region = region->next) {
                uintptr_t start = region->guarded_start + region->guard_size;
                bool is_mapped = region->inherited.id != 0;

                if (!is_in_use_on_host(region) || !connection_of(region)->fork_plan.is_active ||
                    (is_mapped && connection_of(region)->fork_plan.outcome != FORK_FAILED))
                        continue;
                if (start != last)
                        (void)!mmap((void *)start, region->guarded_end - region->guard_size - start,
                                    PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE |
                                            (is_mapped ? MAP_FIXED : MAP_FIXED_NOREPLACE),
                                    -1, 0);
                last = start;
                region->inherited.id = 0;
                region->was_not_inherited = true;
        }
}

static void take_inheritance(shmc *c) {
        struct fork_plan *plan = &c->fork_plan;
        struct inherited_holds next = { .lock_file.fd = -1, .is_cut_off = true };

        if (plan->outcome == FORK_TOLD) {
                notice_child_pid(plan->sender, plan->fork.key, CHILD_WAIT_MSEC);
                next = (struct inherited_holds){
                        .child = { plan->fork.key, plan->sender->session.session,
                                   plan->sender->n_notices },
                        .lock_mapping = plan->lock_mapping,
                        .lock_file.fd = take_fd(&plan->sender->lock_file),
                };
        } else if (plan->lock_mapping) {
                munmap(plan->lock_mapping, page_size());
        } else if (!plan->sender && plan->n_holds > 0) {
                /* The parent is a child that cannot reach the daemon, so both share its holds. */
                next.lock_mapping = c->inheritance.lock_mapping;
                next.lock_file = c->inheritance.lock_file;
        }
        next.n_holds = plan->n_holds;
        inheritance_begin(c, &next);
        list_append(&inherited, &c->inherited_link);
}

static void leave_session(shmc *c) {
        closep(&c->stream.fd);
        closep(&c->lifeline);
        closep(&c->lock_file);
        wait_deinit(c);
        c->session.secret = 0;
        c->epoch++;           /* so that no notice is sent */
        connection_ref(c, 1); /* another of the parent's threads may have been in it */
}

static void in_child(void) {
        NO_CANCELLATION;
        int saved_errno = errno;

        fork_start_generation();
        if (must_revoke)
                revoke_regions();
        LIST_FOREACH (shmc, c, &connections, process_link)
                if (c->fork_plan.is_active)
                        take_inheritance(c);
        LIST_FOREACH (shmc, c, &connections, process_link)
                if (c->fork_plan.is_active)
                        leave_session(c);
        closep(&child_is_ready[0]);
        closep(&child_is_ready[1]);
        unlock_all();
        errno = saved_errno;
}

static bool has_handlers;

static void set_up(void) {
        fork_set_up_generations();
        has_handlers = pthread_atfork(before_fork, in_parent, in_child) == 0;
}

int fork_watch(shmc *c) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, set_up);
        if (!has_handlers)
                return -ENOMEM;
        c->generation = fork_generation();
        process_lock();
        list_append(&connections, &c->process_link);
        process_unlock();
        return 0;
}

void fork_unwatch(shmc *c) {
        process_lock();
        list_remove(&c->process_link);
        process_unlock();
}
