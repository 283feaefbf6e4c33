/* SPDX-License-Identifier: MIT */

/* Every kind of request but those about sets, on each of its ways through the daemon. See sweep.h.
 */

#include <signal.h>

#include "tests/survival/sweep.h"

#define OTHER_HEAP "other"

static void allocate(struct run *run, size_t n, uint64_t flags) {
        struct ledger *l = run->ledger;

        RISK(run, ledger_alloc(l, 0, l->references, n, 3000, flags));
        ledger_release(l->references, n);
}

static void alloc_packed(struct run *run) {
        allocate(run, 3, 0);
}

static void alloc_dedicated(struct run *run) {
        allocate(run, 2, SHMC_DEDICATED);
}

static void alloc_guarded(struct run *run) {
        allocate(run, 1, SHMC_GUARD);
}

/* The keeper clears it, where the last one has left its contents. */
static void alloc_cleared(struct run *run) {
        struct ledger *l = run->ledger;
        struct reference *r = l->references;

        ASSERT_OK(ledger_alloc(l, 0, r, 1, 3000, 0));
        ledger_release(r, 1);
        RISK(run, ledger_alloc(l, 0, r, 1, 3000, SHMC_NO_MAP | SHMC_ZERO));
        ASSERT_OK(ledger_export(l, r, l->tokens, 1, 0));
        ASSERT_OK(ledger_import(l, 0, l->tokens, r + 1, 1, 0));
        ledger_release(r, 2);
}

static void remove_other_heap(shmc *c) {
        ASSERT_OK(shmc_sync(c));
        ASSERT_OK(shmc_heap_remove(c, OTHER_HEAP));
}

/* It waits until a token expires and its segment has gone, and then needs a new packed one. */
static void alloc_waiting(struct run *run) {
        shmc *c = run->ledger->sides[0];
        shmc_buffer *b;

        CREATE_HEAP(c, OTHER_HEAP, .max_size = 2 * MIB);
        b = ALLOC(c, filling(2 * MIB), .heap = OTHER_HEAP, .flags = SHMC_DEDICATED | SHMC_NO_MAP);
        EXPORT(b, .flags = SHMC_HOLD, .ttl_usec = 5 * USEC_PER_MSEC);
        b = shmc_release(b);
        RISK(run,
             expect(shmc_alloc(c, 100,
                               SHMC_OPTIONS(alloc, .heap = OTHER_HEAP, .wait_usec = SHMC_FOREVER),
                               &b),
                    0));
        ASSERT_EQ(heap_info(c, OTHER_HEAP).used, 100);
        shmc_release(b);
        remove_other_heap(c);
}

static void release(struct run *run) {
        struct ledger *l = run->ledger;

        ASSERT_OK(ledger_alloc(l, 0, l->references, 1, 100, 0));
        ASSERT_OK(ledger_alloc(l, 0, l->references + 1, 1, 100, SHMC_DEDICATED));
        RISK(run, ledger_release(l->references, 2));
}

/* If it took effect twice, the other reference would go too. */
static void release_one_of_two(struct run *run) {
        struct ledger *l = run->ledger;
        struct reference *r = l->references;

        ASSERT_OK(ledger_alloc(l, 0, r, 1, 100, 0));
        ASSERT_OK(ledger_export(l, r, l->tokens, 1, 0));
        ASSERT_OK(ledger_import(l, 0, l->tokens, r + 1, 1, 0));
        RISK(run, ledger_release(r, 1));
        ledger_release(r + 1, 1);
}

static void export(struct run *run) {
        struct ledger *l = run->ledger;

        ASSERT_OK(ledger_alloc(l, 0, l->references, 2, 100, 0));
        RISK(run, ledger_export(l, l->references, l->tokens, 2, SHMC_ONCE));
        ledger_release(l->references, 2);
        ASSERT_OK(ledger_import(l, 1, l->tokens, l->references, 2, 0));
        ledger_release(l->references, 2);
}

/* Leaves @n buffers to the first tokens. */
static void leave_to_tokens(struct ledger *l, size_t n, uint64_t alloc_flags, uint64_t flags) {
        ASSERT_OK(ledger_alloc(l, 0, l->references, n, 100, alloc_flags));
        ASSERT_OK(ledger_export(l, l->references, l->tokens, n, flags));
        ledger_release(l->references, n);
        ledger_verify(l);
}

/* Each segment has to be mapped, by a request of its own. */
static void import_once(struct run *run) {
        struct ledger *l = run->ledger;

        leave_to_tokens(l, 2, SHMC_DEDICATED, SHMC_ONCE);
        RISK(run, ledger_import(l, 1, l->tokens, l->references, 2, 0));
        ASSERT_OK(ledger_import(l, 0, l->tokens, l->references + 2, 1, 0));
        ledger_release(l->references, 2);
}

static void import_read_only(struct run *run) {
        struct ledger *l = run->ledger;

        leave_to_tokens(l, 1, SHMC_DEDICATED, SHMC_HOLD);
        RISK(run, ledger_import(l, 1, l->tokens, l->references, 1, SHMC_READ_ONLY));
        ASSERT_OK(ledger_revoke(l, 0, l->tokens));
        ledger_release(l->references, 1);
}

/* The second token is refused, which must leave the first one unused. */
static void import_refused(struct run *run) {
        struct ledger *l = run->ledger;

        leave_to_tokens(l, 2, 0, SHMC_ONCE);
        ASSERT_OK(ledger_revoke(l, 0, l->tokens + 1));
        RISK(run, ledger_import(l, 1, l->tokens, l->references, 2, 0));
        ASSERT_OK(ledger_revoke(l, 0, l->tokens));
}

static void revoke_token(struct run *run) {
        leave_to_tokens(run->ledger, 1, SHMC_DEDICATED, SHMC_HOLD);
        RISK(run, ledger_revoke(run->ledger, 1, run->ledger->tokens));
}

static void drop_tokens(struct run *run) {
        struct ledger *l = run->ledger;

        ASSERT_OK(ledger_alloc(l, 0, l->references, 1, 100, 0));
        ASSERT_OK(ledger_export(l, l->references, l->tokens, 1, 0));
        ASSERT_OK(ledger_export(l, l->references, l->tokens + 1, 1, SHMC_HOLD));
        RISK(run, ledger_drop(l, l->references));
        ledger_release(l->references, 1);
}

static void check_guard(struct run *run) {
        struct ledger *l = run->ledger;

        ASSERT_OK(ledger_alloc(l, 0, l->references, 1, 100, SHMC_GUARD));
        RISK(run, expect(shmc_check(l->references->handle), 0));
        ledger_release(l->references, 1);
}

static void create_heap(struct run *run) {
        shmc *c = run->ledger->sides[0];

        RISK(run, expect(shmc_heap_create(c, OTHER_HEAP, SHMC_OPTIONS(heap, .mode = 0660)), 0));
        ASSERT_EQ(heap_info(c, OTHER_HEAP).mode, 0660);
        remove_other_heap(c);
}

/* It still has a segment. */
static void remove_heap(struct run *run) {
        shmc *c = run->ledger->sides[0];

        CREATE_HEAP(c, OTHER_HEAP);
        shmc_release(ALLOC(c, 100, .heap = OTHER_HEAP));
        ASSERT_OK(shmc_sync(c));
        RISK(run, expect(shmc_heap_remove(c, OTHER_HEAP), 0));
        ASSERT_FAILS(shmc_heap_remove(c, OTHER_HEAP), -ENOENT, OTHER_HEAP);
}

#define DEFINE_COUNTER(name, ...)                      \
        static int name(__VA_ARGS__, void *userdata) { \
                ++*(size_t *)userdata;                 \
                return 0;                              \
        }

DEFINE_COUNTER(count_status, const struct msg_status *status)
DEFINE_COUNTER(count_device, const struct msg_device *device)
DEFINE_COUNTER(count_heap, const struct msg_heap *heap)
DEFINE_COUNTER(count_client, const struct msg_client *client)
DEFINE_COUNTER(count_set, const struct msg_set_row *row, const struct msg_holder holders[])
DEFINE_COUNTER(count_buffer, const struct msg_buffer_row *row, const struct msg_holder holders[])

static int count_rows(shmc *c, size_t *ret) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        int r;

        *ret = 0;
        r = expect(shmc_sync(c), 0);
        r = r ?: expect(shmc_heap_get_info(c, SWEEP_HEAP, &info), 0);
        r = r ?: expect(inspect_status(c, count_status, ret), 0);
        r = r ?: expect(inspect_heaps(c, count_heap, ret), 0);
        r = r ?: expect(inspect_clients(c, count_client, ret), 0);
        r = r ?: expect(inspect_sets(c, SWEEP_HEAP, count_set, ret), 0);
        return r ?: expect(inspect_buffers(c, SWEEP_HEAP, count_buffer, ret), 0);
}

static void ask(struct run *run) {
        shmc *c = run->ledger->sides[0];
        size_t before, after;

        ASSERT_OK(count_rows(c, &before));
        RISK(run, count_rows(c, &after));
        ASSERT_EQ(after, before);
}

/* This one asks the keeper. */
static void list_devices(struct run *run) {
        shmc *c = run->ledger->sides[0];
        size_t before = 0, after = 0;

        ASSERT_OK(inspect_devices(c, count_device, &before));
        RISK(run, expect(inspect_devices(c, count_device, &after), 0));
        ASSERT_EQ(after, before);
}

static void wait_for_clients(struct run *run, size_t n_others) {
        WAIT_UNTIL(daemon_status(run->ledger->sides[0]).n_clients == N_SIDES + n_others);
}

static void join(struct run *run) {
        shmc *c = NULL;

        RISK(run, expect(shmc_connect(NULL, &c), 0));
        shmc_release(ALLOC(c, 100, .heap = SWEEP_HEAP));
        wait_for_clients(run, 1);
        shmc_disconnect(c);
        wait_for_clients(run, 0);
}

/* A client with a buffer that the ledger does not know, and so takes for a leak. */
static struct raw *raw_with_buffer(struct run *run) {
        struct raw *raw = raw_connect(run->daemon->socket);
        struct packet *request = raw_request(raw, PACKET_ALLOC, 1);

        wire_put(&request->wire, msg_alloc, .heap = SWEEP_HEAP, .label = run->ledger->name,
                 .flags = PROTO_DEDICATED);
        wire_put(&request->wire, msg_number, 100);
        ASSERT_EQ(raw_call(raw, request), 0);
        return raw;
}

static void leave(struct run *run) {
        struct raw *raw = raw_with_buffer(run);

        risk_begin(run);
        raw_close(raw);
        risk_over(run);
        wait_for_clients(run, 0);
}

static void cancel(struct run *run) {
        shmc *c = run->ledger->sides[0];
        uint64_t n_buffers = heap_info(c, SWEEP_HEAP).n_buffers;
        struct raw *raw = raw_with_buffer(run);
        struct packet *notice = raw_notice(raw, PACKET_CANCEL);

        wire_put(&notice->wire, msg_cancel, .tag = 1, .sequence = raw->sequence);
        risk_begin(run);
        ASSERT(raw_send_notice(raw, notice), "the lifeline is closed");
        risk_over(run);
        WAIT_UNTIL(heap_info(c, SWEEP_HEAP).n_buffers == n_buffers);
        raw_close(raw);
        wait_for_clients(run, 0);
}

/* Like hang_up(), and -ENOMEM unless the other heap then has @mode. */
static int try_reload(shmc *c, pid_t front, uint64_t mode) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        int r;

        ASSERT_SYS(kill(front, SIGHUP));
        r = expect(shmc_sync(c), 0);
        r = r ?: expect(shmc_sync(c), 0);
        wait_for_loading(front);
        r = r ?: expect(shmc_sync(c), 0);
        r = r ?: expect(shmc_heap_get_info(c, OTHER_HEAP, &info), 0);
        return r ?: info.mode == mode ? 0 : -ENOMEM;
}

static void configure_and_reload(struct run *run, const char *config) {
        configure(run->daemon, config);
        hang_up(run->ledger->sides[0]);
}

/* One heap changes, one comes and one goes. */
static void reload(struct run *run) {
        shmc *c = run->ledger->sides[0];
        pid_t front = (pid_t)daemon_status(c).pid;
        shmc_buffer *b;

        configure_and_reload(run, "[Heap other]\nMode=0666\n[Heap goes]\nMode=0600\n");
        b = ALLOC(c, 100, .heap = OTHER_HEAP, .flags = SHMC_NO_MAP);
        configure(run->daemon, "[Heap other]\nMode=0600\nOwner=4711\n[Heap comes]\nMode=0660\n");
        RISK(run, try_reload(c, front, 0600));
        ASSERT_EQ(heap_info(c, "comes").mode, 0660);
        ASSERT_ALLOC_FAILS(c, 1, -ENOENT, "goes", .heap = "goes");

        /* Its segment takes no new buffer, and so goes with this one. */
        shmc_release(b);
        WAIT_UNTIL(heap_info(c, OTHER_HEAP).reserved == 0);
        configure_and_reload(run, "");
}

/* The new front end finds a client gone, a release unread and a request waiting. */
static void start(struct run *run) {
        struct ledger *l = run->ledger;
        struct raw *raw = raw_with_buffer(run);
        int r;

        ASSERT_OK(ledger_alloc(l, 1, l->references, 1, 100, SHMC_DEDICATED));
        risk_begin(run);
        raw_close(raw);
        ledger_release(l->references, 1);
        r = ledger_alloc(l, 0, l->references, 1, 100, 0);
        risk_over(run);
        ASSERT(r == 0 || run->hazard->may_refuse, "%s", shmc_last_error());
        wait_for_clients(run, 0);
        ledger_verify(l);
        ledger_release(l->references, 1);
}

static int keep_state_size(const struct msg_status *status, void *userdata) {
        *(uint64_t *)userdata = status->state_size;
        return 0;
}

static int work_until_compacted(struct run *run) {
        struct ledger *l = run->ledger;
        uint64_t size = 0, last_size = 0;
        int r = 0;

        while (r == 0 && size >= last_size) {
                last_size = size;
                r = expect(ballast_turn(run->ballast), 0);
                for (int i = 0; r == 0 && i < 2; i++)
                        r = ledger_act_at_random(l);
                r = r ?: expect(inspect_status(l->sides[1], keep_state_size, &size), 0);
        }
        return r;
}

static void compact(struct run *run) {
        RISK(run, work_until_compacted(run));
}

const struct scenario buffer_scenarios[] = {
        SCENARIO(alloc_packed),
        SCENARIO(alloc_dedicated),
        SCENARIO(alloc_guarded),
        SCENARIO(alloc_cleared),
        SCENARIO(alloc_waiting),
        SCENARIO(release),
        SCENARIO(release_one_of_two),
        SCENARIO(export),
        SCENARIO(import_once),
        SCENARIO(import_read_only),
        SCENARIO(import_refused),
        SCENARIO(revoke_token),
        SCENARIO(drop_tokens),
        SCENARIO(check_guard),
        SCENARIO(create_heap),
        SCENARIO(remove_heap),
        SCENARIO(ask),
        SCENARIO(list_devices),
        SCENARIO(join),
        SCENARIO(leave),
        SCENARIO(cancel),
        SCENARIO(reload),
        SCENARIO(start, .moment = FROM_START),
        SCENARIO(compact, .moment = FROM_COMPACTION),
        {},
};
