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

#include "client/lib/memory/atfork.h"
#include "client/lib/memory/buffer.h"
#include "client/lib/memory/inheritance.h"

#define CONNECT_WAIT_USEC (2 * USEC_PER_SEC) /* for a child that forks in turn */
#define CHILD_WAIT_MSEC 250

/* Under the inheritance lock */
static struct list inherited = { &inherited, &inherited };
static int child_is_ready[2]; /* a pipe that the child closes */
static bool must_revoke;

/* Asking the daemon may wait, so it is only for a process without /proc. */
static int open_lock_file(shmc *sender, int lock_file) {
        CALL(call, sender, PACKET_LOCK_FILE);
        char path[sizeof("/proc/thread-self/fd/-2147483648")];
        struct error ignored;
        int fd;

        snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", lock_file);
        fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0)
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

/* Gives the child its key and its file lock. */
static enum fork_outcome name_child(struct session *session) {
        struct fork_plan *plan = &session->plan;
        shmc *sender = plan->sender;
        uint64_t random[2];
        bool has_keeper;
        int lock_file;

        pthread_mutex_lock(&sender->lock);
        has_keeper = !lifeline_is_dead(sender);
        lock_file = sender->lock_file;
        plan->epoch = sender->epoch;
        pthread_mutex_unlock(&sender->lock);

        /* Without a keeper, nothing is ever reused. */
        if (!has_keeper)
                return FORK_UNTOLD;
        if (getrandom(random, sizeof(random), 0) != sizeof(random))
                return FORK_FAILED;
        plan->fork.key = random[0] | 1;
        plan->fork.lock = random[1] % PROTO_LOCK_LIMIT | 1;
        plan->fork.parent_key = sender == &session->c ? 0 : session->holds.child.key;
        plan->lock_mapping = lock_and_map(sender, lock_file, plan->fork.lock);
        return plan->lock_mapping ? FORK_TOLD : FORK_FAILED;
}

static void flush_plan(struct session *session) {
        struct fork_plan *plan = &session->plan;
        struct notice notice;

        if (plan->n_items == 0)
                return;
        if (plan->sender && plan->n_holds == 0)
                plan->outcome = name_child(session);
        if (plan->outcome == FORK_TOLD) {
                notice_begin(&notice, PACKET_FORK);
                wire_record(&notice.out, msg_fork, &plan->fork);
                for (size_t i = 0; i < plan->n_items; i++)
                        wire_record(&notice.out, msg_inherited, &plan->items[i]);
                if (notice_send(plan->sender, plan->epoch, &notice) < 0)
                        plan->outcome = FORK_FAILED;
        }
        plan->n_holds += plan->n_items;
        plan->n_items = 0;
        must_revoke |= plan->outcome == FORK_FAILED;
}

/* Its session, or NULL if a fork does not concern it. */
static struct session *session_of_region(struct region *region) {
        struct session *session;

        if (__atomic_load_n(&region->released, __ATOMIC_SEQ_CST) ||
            !(region->features & HAL_CPU_ADDRESSABLE))
                return NULL;
        session = session_of(CONTAINER_OF(region, shmc_buffer, region)->c);
        return session->plan.is_active ? session : NULL;
}

static void plan_region(struct region *region) {
        struct session *session = session_of_region(region);

        if (!session)
                return;
        if (region->inherited.id == 0) {
                must_revoke = true;
                return;
        }
        session->plan.items[session->plan.n_items++] = region->inherited;
        if (session->plan.n_items == ARRAY_SIZE(session->plan.items))
                flush_plan(session);
}

/* The connections' locks are taken last. They keep other threads from receiving a descriptor that
 * the child would not know to close. */
static void before_fork(void) {
        NO_CANCELLATION;
        bool has_told = false;

        pthread_mutex_lock(&inheritance_lock);
        LIST_FOREACH (struct session, session, &inherited, inherited_link)
                if (inheritance_is_held(&session->c) && session->holds.n_holds > 0)
                        inheritance_connect(&session->c,
                                            min_u64(session->c.timeout, CONNECT_WAIT_USEC));

        pthread_mutex_lock(&process_lock);
        LIST_FOREACH (struct session, session, &sessions, link) {
                struct fork_plan *plan = &session->plan;
                bool is_own = !connection_is_inherited(&session->c);

                plan->is_active = is_own || inheritance_is_held(&session->c);
                plan->sender = is_own ? &session->c : session->holds.own;
                plan->outcome = FORK_UNTOLD;
                plan->lock_mapping = NULL;
                plan->n_items = plan->n_holds = 0;
        }
        must_revoke = false;
        for (struct region *region = regions_first(); region; region = region->next)
                plan_region(region);
        LIST_FOREACH (struct session, session, &sessions, link) {
                flush_plan(session);
                has_told |= session->plan.outcome == FORK_TOLD;
        }

        if (!has_told || pipe2(child_is_ready, O_CLOEXEC) < 0)
                child_is_ready[0] = child_is_ready[1] = -1;
        LIST_FOREACH (struct session, session, &sessions, link)
                if (session->plan.is_active)
                        pthread_mutex_lock(&session->c.lock);
}

static void unlock_all(void) {
        LIST_FOREACH (struct session, session, &sessions, link)
                if (session->plan.is_active)
                        pthread_mutex_unlock(&session->c.lock);
        pthread_mutex_unlock(&process_lock);
        pthread_mutex_unlock(&inheritance_lock);
}

static void in_parent(void) {
        NO_CANCELLATION;
        struct pollfd ready = { .fd = child_is_ready[0] };
        int saved_errno = errno;

        closep(&child_is_ready[1]);
        LIST_FOREACH (struct session, session, &sessions, link)
                if (session->plan.lock_mapping)
                        munmap(session->plan.lock_mapping, page_size());
        unlock_all();

        /* The child tells its pid on the lifeline, which ends if this process exits first. */
        if (ready.fd >= 0)
                TEMP_FAILURE_RETRY(poll(&ready, 1, CHILD_WAIT_MSEC));
        closep(&ready.fd);
        errno = saved_errno;
}

/* Reserves the addresses that the child does not hold, so that any access to them faults. */
static void revoke_regions(void) {
        uintptr_t last = 0;

        for (struct region *region = regions_first(); region; region = region->next) {
                struct session *session = session_of_region(region);
                uintptr_t start = region->guarded_start + region->guard_size;
                bool is_mapped = region->inherited.id != 0;

                if (!session || (is_mapped && session->plan.outcome != FORK_FAILED))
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

static void take_inheritance(struct session *session) {
        struct fork_plan *plan = &session->plan;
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
                next.lock_mapping = session->holds.lock_mapping;
                next.lock_file = session->holds.lock_file;
        }
        next.n_holds = plan->n_holds;
        inheritance_begin(&session->holds, &next);
        list_append(&inherited, &session->inherited_link);
}

static void leave_session(shmc *c) {
        link_close(c);
        c->session.secret = 0;
        c->epoch++;     /* so that no notice is sent */
        session_ref(c); /* never to be freed: another of the parent's threads may have been in it */
}

static void in_child(void) {
        NO_CANCELLATION;
        int saved_errno = errno;

        fork_start_generation();
        if (must_revoke)
                revoke_regions();
        LIST_FOREACH (struct session, session, &sessions, link)
                if (session->plan.is_active)
                        take_inheritance(session);
        LIST_FOREACH (struct session, session, &sessions, link)
                if (session->plan.is_active)
                        leave_session(&session->c);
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

int atfork_install(struct error *error) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, set_up);
        return has_handlers ? 0 : fail_oom(error);
}
