/* SPDX-License-Identifier: MIT */
#include <limits.h>

#include "base/text.h"
#include "client/lib/buffer.h"
#include "client/lib/call.h"
#include "client/lib/inspect.h"
#include "client/lib/mapping.h"
#include "client/lib/set.h"

/* The caller's callback, whatever its type. */
struct visitor {
        union {
                int (*device)(const struct msg_device *, void *);
                int (*heap)(const struct msg_heap *, void *);
                int (*client)(const struct msg_client *, void *);
                int (*buffer)(const struct msg_buffer_row *, const struct msg_holder[], void *);
                int (*set)(const struct msg_set_row *, const struct msg_holder[], void *);
                int (*segment)(const struct msg_segment_row *, const struct msg_holder[], void *);
        };
        void *userdata;
        shmc *c;
        uint64_t id; /* whose holders are being listed */
};

/* Reads one row and hands it on. A malformed one is left in @in->error. */
typedef int visit_fn(struct wire *in, const struct visitor *visitor);

/* Whatever the daemon sends, only text reaches a terminal. The payload is this call's own copy. */
#define SANITIZE(...) sanitize((const char *[]){ __VA_ARGS__, NULL })

static void sanitize(const char *const strings[]) {
        for (; *strings; strings++)
                text_sanitize((char *)*strings);
}

const char *inspect_address(const shmc *c) {
        return c->address_text;
}

static int fail_reply(void) {
        struct error error;

        return library_result(library_fail_reply(&error), &error);
}

static int fetch_page(struct call *call, shmc *c, uint16_t type, const char *heap, uint64_t id,
                      uint64_t *cursor, struct error *error) {
        char name[NAME_ARGUMENT_MAX];
        struct msg_number next;
        int r;

        r = call_begin(call, c, type, error);
        if (r >= 0)
                r = library_resolve_name(heap, "heap", name, error);
        if (r < 0)
                return r;
        wire_put(call_out(call), msg_list, *cursor, name);
        if (type == PACKET_LIST_HOLDERS)
                wire_put(call_out(call), msg_number, id);
        r = call_run(call, error);
        if (r < 0)
                return r;
        if (wire_record(&call->in, msg_number, &next) < 0 ||
            (next.value != 0 && next.value <= *cursor))
                return library_fail_reply(error);
        *cursor = next.value;
        return 0;
}

static int list(shmc *c, uint16_t type, const char *heap, visit_fn *visit, struct visitor visitor) {
        uint64_t cursor = 0;
        int r;

        visitor.c = c;
        do {
                CLEANUP(call_end) struct call call = {};

                r = LIBRARY_CALL(fetch_page, &call, c, type, heap, visitor.id, &cursor);
                while (r >= 0 && wire_has_more(&call.in))
                        r = visit(&call.in, &visitor);
                if (r >= 0 && call.in.error)
                        r = fail_reply();
        } while (r >= 0 && cursor != 0);
        return r < 0 ? r : 0;
}

static int visit_device(struct wire *in, const struct visitor *visitor) {
        struct msg_device row;

        if (wire_record(in, msg_device, &row) < 0)
                return 0;
        SANITIZE(row.name, row.model, row.driver, row.route, row.problem, row.identity);
        return visitor->device(&row, visitor->userdata);
}

int inspect_devices(shmc *c, int (*each)(const struct msg_device *, void *), void *userdata) {
        return list(c, PACKET_LIST_DEVICES, NULL, visit_device,
                    (struct visitor){ .device = each, .userdata = userdata });
}

static int visit_heap(struct wire *in, const struct visitor *visitor) {
        struct msg_heap row;

        if (wire_record(in, msg_heap, &row) < 0)
                return 0;
        SANITIZE(row.name, row.device);
        return visitor->heap(&row, visitor->userdata);
}

int inspect_heap(shmc *c, const char *heap, int (*each)(const struct msg_heap *, void *),
                 void *userdata) {
        return list(c, PACKET_LIST_HEAPS, heap, visit_heap,
                    (struct visitor){ .heap = each, .userdata = userdata });
}

int inspect_heaps(shmc *c, int (*each)(const struct msg_heap *, void *), void *userdata) {
        return inspect_heap(c, NULL, each, userdata);
}

static int visit_client(struct wire *in, const struct visitor *visitor) {
        struct msg_client row;

        if (wire_record(in, msg_client, &row) < 0)
                return 0;
        SANITIZE(row.name);
        return visitor->client(&row, visitor->userdata);
}

int inspect_clients(shmc *c, int (*each)(const struct msg_client *, void *), void *userdata) {
        return list(c, PACKET_LIST_CLIENTS, NULL, visit_client,
                    (struct visitor){ .client = each, .userdata = userdata });
}

struct holders {
        const struct msg_holder *items; /* one of the two below */
        struct msg_holder listed[PROTO_HOLDERS_LISTED_MAX];
        struct msg_holder *all; /* with names of their own */
        uint32_t n_all;
};

static void holders_deinit(struct holders *holders) {
        for (size_t i = 0; i < holders->n_all; i++)
                free((char *)holders->all[i].name);
        free(holders->all);
}

static int visit_holder(struct wire *in, const struct visitor *visitor) {
        struct holders *holders = visitor->userdata;
        struct msg_holder holder, *all;
        struct error error;

        if (wire_record(in, msg_holder, &holder) < 0)
                return 0;
        SANITIZE(holder.name);
        all = reallocarray(holders->all, (size_t)holders->n_all + 1, sizeof(*all));
        holders->all = all ?: holders->all;
        if (!all || !(holder.name = strdup(holder.name)))
                return library_result(fail_oom(&error), &error);
        all[holders->n_all++] = holder;
        return 0;
}

/* Reads those that follow the row of @id, and asks for all if they are only some. */
static int read_holders(struct wire *in, shmc *c, uint64_t id, uint32_t *n_holders,
                        uint32_t *n_listed, struct holders *holders) {
        int r;

        holders->items = holders->listed;
        if (*n_listed > PROTO_HOLDERS_LISTED_MAX)
                in->error = -EBADMSG;
        for (size_t i = 0; !in->error && i < *n_listed; i++)
                if (wire_record(in, msg_holder, &holders->listed[i]) >= 0)
                        SANITIZE(holders->listed[i].name);
        if (in->error)
                return fail_reply();
        if (*n_holders <= *n_listed)
                return 0;

        r = list(c, PACKET_LIST_HOLDERS, NULL, visit_holder,
                 (struct visitor){ .userdata = holders, .id = id });
        if (r >= 0 && holders->n_all > 0) {
                holders->items = holders->all;
                *n_holders = *n_listed = holders->n_all;
        }
        return r == -EOPNOTSUPP ? 0 : r;
}

static int visit_set(struct wire *in, const struct visitor *visitor) {
        CLEANUP(holders_deinit) struct holders holders = {};
        struct msg_set_row row;
        int r;

        wire_record(in, msg_set_row, &row);
        r = read_holders(in, visitor->c, row.id, &row.n_holders, &row.n_listed, &holders);
        if (r < 0)
                return r;
        SANITIZE(row.name, row.heap, row.device, row.fingerprint);
        return visitor->set(&row, holders.items, visitor->userdata);
}

int inspect_sets(shmc *c, const char *heap,
                 int (*each)(const struct msg_set_row *, const struct msg_holder[], void *),
                 void *userdata) {
        return list(c, PACKET_LIST_SETS, heap, visit_set,
                    (struct visitor){ .set = each, .userdata = userdata });
}

static int visit_buffer(struct wire *in, const struct visitor *visitor) {
        CLEANUP(holders_deinit) struct holders holders = {};
        struct msg_buffer_row row;
        int r;

        wire_record(in, msg_buffer_row, &row);
        r = read_holders(in, visitor->c, row.id, &row.n_holders, &row.n_listed, &holders);
        if (r < 0)
                return r;
        SANITIZE(row.device, row.heap, row.label, row.set);
        return visitor->buffer(&row, holders.items, visitor->userdata);
}

int inspect_buffers(shmc *c, const char *heap,
                    int (*each)(const struct msg_buffer_row *, const struct msg_holder[], void *),
                    void *userdata) {
        return list(c, PACKET_LIST_BUFFERS, heap, visit_buffer,
                    (struct visitor){ .buffer = each, .userdata = userdata });
}

static int visit_segment(struct wire *in, const struct visitor *visitor) {
        CLEANUP(holders_deinit) struct holders holders = {};
        struct msg_segment_row row;
        int r;

        wire_record(in, msg_segment_row, &row);
        r = read_holders(in, visitor->c, row.id, &row.n_holders, &row.n_listed, &holders);
        if (r < 0)
                return r;
        if (row.state >= PROTO_N_SEGMENT_STATES)
                row.state = PROTO_SEGMENT_USED; /* by something that a newer daemon knows */
        SANITIZE(row.device, row.heap);
        return visitor->segment(&row, holders.items, visitor->userdata);
}

int inspect_segments(shmc *c, const char *heap,
                     int (*each)(const struct msg_segment_row *, const struct msg_holder[], void *),
                     void *userdata) {
        return list(c, PACKET_LIST_SEGMENTS, heap, visit_segment,
                    (struct visitor){ .segment = each, .userdata = userdata });
}

static int fetch_status(struct call *call, shmc *c, struct error *error) {
        int r = call_begin(call, c, PACKET_STATUS, error);

        return r < 0 ? r : call_run(call, error);
}

int inspect_status(shmc *c, int (*each)(const struct msg_status *, void *), void *userdata) {
        CLEANUP(call_end) struct call call = {};
        int r = LIBRARY_CALL(fetch_status, &call, c);
        struct msg_status status;

        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_status, &status) < 0)
                return fail_reply();
        SANITIZE(status.version, status.default_device);
        return each(&status, userdata);
}

int inspect_reload(shmc *c) {
        return LIBRARY_CALL(call_bare, c, PACKET_RELOAD);
}

int inspect_check(shmc *c, uint64_t id, int (*each)(const struct msg_damage *, void *),
                  void *userdata) {
        CLEANUP(call_end) struct call call = {};
        int r = LIBRARY_CALL(call_number, &call, c, PACKET_CHECK, id);
        struct msg_damage damage;

        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_damage, &damage) < 0)
                return fail_reply();
        SANITIZE(damage.sentence);
        return each(&damage, userdata);
}

int inspect_drop(shmc *c, uint64_t id) {
        CLEANUP(call_end) struct call call = {};
        int r = LIBRARY_CALL(call_number, &call, c, PACKET_DROP, id);
        struct msg_number n;

        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_number, &n) < 0 || n.value > INT_MAX)
                return fail_reply();
        return (int)n.value;
}

static int drop_page(shmc *c, const char *heap, struct msg_dropped *total, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        struct msg_dropped page;
        int r = call_begin(&call, c, PACKET_DROP_UNCLAIMED, error);

        if (r < 0)
                return r;
        wire_put(call_out(&call), msg_list, .cursor = total->cursor, .heap = heap);
        r = call_run(&call, error);
        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_dropped, &page) < 0)
                return library_fail_reply(error);
        total->cursor = page.cursor;
        total->n_revoked += page.n_revoked;
        total->n_left += page.n_left;
        return 0;
}

static int drop_unclaimed(shmc *c, const char *heap, struct msg_dropped *ret, struct error *error) {
        char resolved[NAME_ARGUMENT_MAX];
        int r = library_resolve_name(heap, "heap", resolved, error);

        *ret = (struct msg_dropped){ .cursor = 1 };
        while (r >= 0 && ret->cursor != 0)
                r = drop_page(c, resolved, ret, error);
        return r;
}

int inspect_drop_unclaimed(shmc *c, const char *heap, struct msg_dropped *ret) {
        return LIBRARY_CALL(drop_unclaimed, c, heap, ret);
}

/* The library closes a segment's descriptor once it is mapped, so this asks for another. */
int inspect_open_backing(shmc_buffer *buffer) {
        return buffer_open_backing(buffer, &(struct error){});
}

void inspect_limit_wait(shmc_set *draft, uint64_t wait_usec) {
        draft->wait_usec = wait_usec;
}
