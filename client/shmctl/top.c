/* SPDX-License-Identifier: MIT */

/* The verb top: asks the daemon again and again, for a terminal or for a pipe. */

#include <stdio.h>

#include "base/clock.h"
#include "client/shmctl/io.h"
#include "client/shmctl/process.h"
#include "client/shmctl/screen.h"
#include "client/shmctl/top-frame.h"
#include "client/shmctl/verbs.h"

/* Keys are not read during a call, so the usual timeout would look like a hang. */
#define TIMEOUT_USEC (2 * USEC_PER_SEC)
/* Finding the holders goes through every buffer, so top pauses that this many times as long. */
#define REST_FACTOR 20

static void top_done(struct top *top) {
        snapshot_done(&top->now);
        snapshot_done(&top->before);
        shares_done(&top->shares);
}

static int update_shares(struct top *top) {
        CLEANUP(shares_done) struct shares shares = {};
        uint64_t start = now_usec();
        struct shares old = top->shares;
        int r;

        if (start < top->shares_due)
                return 0;
        r = shares_find(&shares, top->ctl);
        if (r < 0)
                return r;
        top->shares = shares;
        shares = old;
        top->shares_found = now_usec();
        top->shares_due = top->shares_found + REST_FACTOR * (top->shares_found - start);

        /* Now, since drawing must not wait for the daemon. */
        processes_forget(top->ctl);
        processes_are_visible(top->ctl);
        return 0;
}

static int update(struct top *top) {
        CLEANUP(snapshot_done) struct snapshot snapshot = {};
        struct snapshot oldest = top->before;
        struct shmctl *ctl = top->ctl;
        int r;

        r = ctl->connection ? 0 : connect_to_daemon(ctl, TIMEOUT_USEC);
        if (r >= 0)
                r = update_shares(top);
        if (r >= 0)
                r = snapshot_take(&snapshot, ctl,
                                  SNAPSHOT_STATUS | SNAPSHOT_DEVICES | SNAPSHOT_HEAPS |
                                          SNAPSHOT_CHANNELS);
        if (r < 0)
                return r;
        top->before = top->now;
        top->now = snapshot;
        snapshot = oldest;
        return 0;
}

/* On a terminal, top goes on without the daemon: it says what is wrong, and connects again. */
static void update_or_explain(struct top *top) {
        struct shmctl *ctl = top->ctl;

        if (update(top) < 0) {
                ctl->connection = shmc_disconnect(ctl->connection);
                top->shares_due = 0;
        }
        top->problem = ctl->error;
        ctl->error.code = 0;
}

static int draw(struct top *top) {
        CLEANUP_FREE char *text = NULL;
        size_t size;
        FILE *file = or_exit(open_memstream(&text, &size));
        int r = top_print_frame(top, file, terminal_size(STDOUT_FILENO));

        if (fclose(file) != 0)
                return fail_oom(&top->ctl->error);
        return r < 0 ? r : screen_draw(text, &top->ctl->error);
}

static int run_on_screen(struct top *top) {
        uint64_t n_left = top->ctl->n_iterations ?: UINT64_MAX,
                 deadline = now_usec() + top->delay_usec;
        enum screen_event event;
        int r;

        screen_open();
        while ((r = draw(top)) >= 0 && (event = screen_wait(deadline)) != SCREEN_QUIT) {
                if (event != SCREEN_TIME_IS_UP)
                        continue;
                if (--n_left == 0)
                        break;
                update_or_explain(top);
                deadline = now_usec() + top->delay_usec;
        }
        screen_close();
        return r;
}

static int run_in_batches(struct top *top) {
        struct terminal_size size = { terminal_width(), SIZE_MAX };
        struct shmctl *ctl = top->ctl;
        int r;

        for (uint64_t n_left = ctl->n_iterations ?: 1;;) {
                struct timespec delay = usec_to_timespec(top->delay_usec);

                r = top_print_frame(top, stdout, size) ?: flush_stdout(&ctl->error);
                if (r < 0 || --n_left == 0)
                        return r;
                nanosleep(&delay, NULL);
                r = update(top);
                if (r < 0)
                        return r;
                putchar('\n');
        }
}

int verb_top(struct shmctl *ctl) {
        CLEANUP(top_done) struct top top = { ctl, .delay_usec = ctl->delay_usec ?: USEC_PER_SEC };
        int r = update(&top);

        if (r < 0)
                return r;
        return terminal_is_capable() ? run_on_screen(&top) : run_in_batches(&top);
}
