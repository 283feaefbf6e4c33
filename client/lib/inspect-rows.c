/* SPDX-License-Identifier: MIT */

/* Fetches the rows that shmctl shows, and makes their strings printable. */

#include <limits.h>

#include "base/text.h"
#include "client/lib/inspect.h"
#include "client/lib/request/call.h"

/* Whatever the daemon sends, only text reaches a terminal. The payload is this call's own copy. */
#define SANITIZE(...) sanitize((const char *[]){ __VA_ARGS__, NULL })

static void sanitize(const char *const strings[]) {
        for (; *strings; strings++)
                text_sanitize((char *)*strings);
}

/* Rows, fetched a page at a time. */
struct listing {
        shmc *c;
        uint16_t type;
        const char *heap;
        uint64_t id;      /* of the row whose holders are the rows */
        struct call page; /* all zero before the first */
        uint64_t cursor;
        int result; /* a negative one ends it */

        /* Of the current row. They own their names. */
        struct msg_holder *holders;
        uint32_t n_holders;
};

static void drop_holders(struct listing *listing) {
        while (listing->n_holders > 0)
                free((char *)listing->holders[--listing->n_holders].name);
}

static void listing_end(struct listing *listing) {
        call_end(&listing->page);
        drop_holders(listing);
        free(listing->holders);
}

#define LISTING(name, ...) CLEANUP(listing_end) struct listing name = { .c = __VA_ARGS__ }

static int fetch_page(struct listing *listing, struct error *error) {
        struct call *call = &listing->page;
        char heap[NAME_ARGUMENT_MAX];
        struct msg_number next;
        int r;

        call_end(call);
        *call = call_new(listing->c, listing->type);
        r = connection_check(listing->c, error)
                    ?: library_resolve_name(listing->heap, "heap", heap, error);
        if (r < 0)
                return r;
        wire_put(&call->out, msg_list, listing->cursor, heap);
        if (listing->type == PACKET_LIST_HOLDERS)
                wire_put(&call->out, msg_number, listing->id);
        r = call_fetch(call, msg_number, &next, error);
        if (r < 0)
                return r;
        if (next.value != 0 && next.value <= listing->cursor)
                return library_fail_reply(error);
        listing->cursor = next.value;
        return 0;
}

static bool has_more(struct listing *listing) {
        if (listing->result > 0)
                listing->result = 0;
        while (listing->result == 0 && !wire_has_more(&listing->page.in)) {
                if (listing->page.succeeded && listing->cursor == 0)
                        return false;
                listing->result = LIBRARY_CALL(fetch_page, listing);
        }
        return listing->result == 0;
}

/* Ends the listing unless @is_valid, and returns that. */
static bool expect(struct listing *listing, bool is_valid) {
        if (!is_valid)
                listing->result = LIBRARY_CALL(library_fail_reply);
        return is_valid;
}

#define READ_ROW(listing, name, row) \
        expect(listing, wire_record(&(listing)->page.in, name, row) >= 0)
#define NEXT_ROW(listing, name, row) (has_more(listing) && READ_ROW(listing, name, row))

static bool add_holder(struct listing *listing, struct msg_holder holder) {
        struct msg_holder *holders =
                reallocarray(listing->holders, (size_t)listing->n_holders + 1, sizeof(*holders));

        SANITIZE(holder.name);
        listing->holders = holders ?: listing->holders;
        if (!holders || !(holder.name = strdup(holder.name))) {
                listing->result = LIBRARY_CALL(fail_oom);
                return false;
        }
        holders[listing->n_holders++] = holder;
        return true;
}

/* Reads those that follow the row of @id, and asks for all if they are only some. */
static bool read_holders(struct listing *listing, uint64_t id, uint32_t *n_holders,
                         uint32_t *n_listed) {
        LISTING(all, listing->c, PACKET_LIST_HOLDERS, .id = id);
        struct msg_holder holder;

        drop_holders(listing);
        if (!expect(listing, *n_listed <= PROTO_HOLDERS_LISTED_MAX))
                return false;
        for (size_t i = 0; i < *n_listed; i++)
                if (!READ_ROW(listing, msg_holder, &holder) || !add_holder(listing, holder))
                        return false;

        while (*n_holders > *n_listed && NEXT_ROW(&all, msg_holder, &holder))
                add_holder(&all, holder);
        if (all.result == 0 && all.n_holders > 0) {
                drop_holders(listing);
                free(listing->holders);
                listing->holders = TAKE(all.holders);
                *n_holders = *n_listed = listing->n_holders = all.n_holders;
                all.n_holders = 0;
        }
        /* An older daemon lacks that listing. */
        listing->result = all.result == -EOPNOTSUPP ? 0 : all.result;
        return listing->result == 0;
}

int inspect_devices(shmc *c, int (*each)(const struct msg_device *, void *), void *userdata) {
        LISTING(listing, c, PACKET_LIST_DEVICES, NULL);
        struct msg_device row;

        while (NEXT_ROW(&listing, msg_device, &row)) {
                SANITIZE(row.name, row.model, row.driver, row.route, row.problem, row.identity);
                listing.result = each(&row, userdata);
        }
        return listing.result;
}

int inspect_heap(shmc *c, const char *heap, int (*each)(const struct msg_heap *, void *),
                 void *userdata) {
        LISTING(listing, c, PACKET_LIST_HEAPS, heap);
        struct msg_heap row;

        while (NEXT_ROW(&listing, msg_heap, &row)) {
                row.tenant = row.tenant ?: "";
                row.readers = row.readers ?: "";
                SANITIZE(row.name, row.device, row.tenant, row.readers);
                listing.result = each(&row, userdata);
        }
        return listing.result;
}

int inspect_heaps(shmc *c, int (*each)(const struct msg_heap *, void *), void *userdata) {
        return inspect_heap(c, NULL, each, userdata);
}

int inspect_clients(shmc *c, int (*each)(const struct msg_client *, void *), void *userdata) {
        LISTING(listing, c, PACKET_LIST_CLIENTS, NULL);
        struct msg_client row;

        while (NEXT_ROW(&listing, msg_client, &row)) {
                SANITIZE(row.name);
                listing.result = each(&row, userdata);
        }
        return listing.result;
}

int inspect_sets(shmc *c, const char *heap,
                 int (*each)(const struct msg_set_row *, const struct msg_holder[], void *),
                 void *userdata) {
        LISTING(listing, c, PACKET_LIST_SETS, heap);
        struct msg_set_row row;

        while (NEXT_ROW(&listing, msg_set_row, &row) &&
               read_holders(&listing, row.id, &row.n_holders, &row.n_listed)) {
                row.refusal = row.refusal ?: "";
                SANITIZE(row.name, row.heap, row.device, row.fingerprint, row.refusal);
                listing.result = each(&row, listing.holders, userdata);
        }
        return listing.result;
}

int inspect_buffers(shmc *c, const char *heap,
                    int (*each)(const struct msg_buffer_row *, const struct msg_holder[], void *),
                    void *userdata) {
        LISTING(listing, c, PACKET_LIST_BUFFERS, heap);
        struct msg_buffer_row row;

        while (NEXT_ROW(&listing, msg_buffer_row, &row) &&
               read_holders(&listing, row.id, &row.n_holders, &row.n_listed)) {
                SANITIZE(row.device, row.heap, row.label, row.set);
                listing.result = each(&row, listing.holders, userdata);
        }
        return listing.result;
}

int inspect_channels(shmc *c, const char *heap,
                     int (*each)(const struct msg_channel_row *, const struct msg_end_row[],
                                 void *),
                     void *userdata) {
        LISTING(listing, c, PACKET_LIST_CHANNELS, heap);
        struct msg_end_row ends[PROTO_RECEIVERS_MAX + 1];
        struct msg_channel_row row;

        while (NEXT_ROW(&listing, msg_channel_row, &row) &&
               expect(&listing, row.n_ends <= ARRAY_SIZE(ends) && row.state <= PROTO_SENDER_DIED)) {
                for (size_t i = 0; i < row.n_ends; i++) {
                        if (!READ_ROW(&listing, msg_end_row, &ends[i]))
                                return listing.result;
                        SANITIZE(ends[i].name);
                }
                SANITIZE(row.name, row.heap, row.device);
                listing.result = each(&row, ends, userdata);
        }
        return listing.result;
}

int inspect_segments(shmc *c, const char *heap,
                     int (*each)(const struct msg_segment_row *, const struct msg_holder[], void *),
                     void *userdata) {
        LISTING(listing, c, PACKET_LIST_SEGMENTS, heap);
        struct msg_segment_row row;

        while (NEXT_ROW(&listing, msg_segment_row, &row) &&
               read_holders(&listing, row.id, &row.n_holders, &row.n_listed)) {
                if (row.state >= PROTO_N_SEGMENT_STATES)
                        row.state = PROTO_SEGMENT_USED; /* by something that a newer daemon knows */
                SANITIZE(row.device, row.heap);
                listing.result = each(&row, listing.holders, userdata);
        }
        return listing.result;
}

int inspect_residents(shmc *c, int (*each)(const struct msg_resident *, void *), void *userdata) {
        LISTING(listing, c, PACKET_LIST_RESIDENTS, NULL);
        struct msg_resident row;

        while (NEXT_ROW(&listing, msg_resident, &row) &&
               expect(&listing, row.state < PROTO_N_RESIDENT_STATES)) {
                SANITIZE(row.name, row.heap, row.path, row.reason);
                listing.result = each(&row, userdata);
        }
        /* A daemon that does not know them has none. */
        return listing.result == -EOPNOTSUPP ? 0 : listing.result;
}

int inspect_status(shmc *c, int (*each)(const struct msg_status *, void *), void *userdata) {
        CALL(call, c, PACKET_STATUS);
        struct msg_status status;
        int r = LIBRARY_CALL(call_fetch, &call, msg_status, &status);

        if (r < 0)
                return r;
        status.keeper_version = status.keeper_version ?: status.version;
        status.keeper_problem = status.keeper_problem ?: "";
        SANITIZE(status.version, status.default_device, status.keeper_version,
                 status.keeper_problem);
        return each(&status, userdata);
}

int inspect_tenants(shmc *c, int (*each)(const struct msg_tenant *, void *), void *userdata) {
        LISTING(listing, c, PACKET_LIST_TENANTS, NULL);
        struct msg_tenant row;

        while (NEXT_ROW(&listing, msg_tenant, &row)) {
                SANITIZE(row.name, row.socket, row.quotas);
                listing.result = each(&row, userdata);
        }
        return listing.result;
}

int inspect_create_tenant(shmc *c, const struct msg_tenant_create *wanted,
                          int (*each)(const struct msg_tenant *, void *), void *userdata) {
        CALL(call, c, PACKET_TENANT_CREATE);
        struct msg_tenant row;
        int r;

        wire_put(&call.out, msg_tenant_create, wanted->name, wanted->quotas,
                 wanted->keep_idle_usec);
        r = LIBRARY_CALL(call_fetch, &call, msg_tenant, &row);
        if (r < 0)
                return r;
        SANITIZE(row.name, row.socket, row.quotas);
        return each(&row, userdata);
}

int inspect_check(shmc *c, uint64_t id, int (*each)(const struct msg_damage *, void *),
                  void *userdata) {
        CALL(call, c, PACKET_CHECK);
        struct msg_damage damage;
        int r;

        wire_put(&call.out, msg_number, id);
        r = LIBRARY_CALL(call_fetch, &call, msg_damage, &damage);
        if (r < 0)
                return r;
        SANITIZE(damage.sentence);
        return each(&damage, userdata);
}
