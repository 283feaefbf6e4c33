/* SPDX-License-Identifier: MIT */

/* Starting, updating and ending a watch on a set. */

#include "client/lib/set/watch.h"
#include "client/lib/request/call.h"
#include "client/lib/request/notice.h"

static uint64_t current_epoch(shmc *c) {
        LOCKED(&c->lock);

        return c->epoch;
}

static int attach(struct call *call, struct set_watcher *watch, struct error *error) {
        LOCKED(&call->c->lock);
        int r;

        if (call->fds.n_fds == 0 && !call->fds.lost)
                return library_fail_reply(error);
        r = call->fds.lost ? -EMFILE
                           : signal_fd_attach(call->c, &watch->signal,
                                              packet_fds_take(&call->fds, 0), call->epoch);
        return r < 0 ? library_fail_descriptor(r, error) : 0;
}

int watcher_update(shmc *c, struct set_watcher *watch, struct msg_watch *wanted,
                   struct error *error) {
        static uint64_t last_id;
        CALL(call, c, PACKET_SET_WATCH);
        bool is_new = watch->id == 0 || watch->epoch != current_epoch(c);
        int r;

        if (!is_new && watch->number == wanted->number)
                return 0;
        wanted->id = is_new ? __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED) : watch->id;
        wanted->wants_fd = is_new;
        wire_record(&call.out, msg_watch, wanted);
        /* After a resume, which has happened and so cannot give -EINTR. */
        call.waiter.must_finish = watch->id != 0;

        r = call_run(&call, error);
        if (r >= 0 && is_new)
                r = attach(&call, watch, error);
        /* In a session that began meanwhile, it is a watch whose descriptor never came. */
        if (is_new ? r < 0 : call.epoch != watch->epoch) {
                if (call.epoch != 0)
                        NOTICE(c, call.epoch, PACKET_SET_UNWATCH, msg_number, wanted->id);
        } else if (r >= 0) {
                watch->epoch = call.epoch;
                watch->number = wanted->number;
                __atomic_store_n(&watch->id, wanted->id, __ATOMIC_RELEASE);
        }
        return r;
}

void watcher_end(shmc *c, struct set_watcher *watch) {
        /* A forked child has closed the descriptors already. */
        if (connection_is_inherited(c))
                return;
        if (watch->id != 0)
                NOTICE(c, watch->epoch, PACKET_SET_UNWATCH, msg_number, watch->id);
        LOCKED(&c->lock);

        signal_fd_close(&watch->signal);
}
