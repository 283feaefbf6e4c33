/* SPDX-License-Identifier: MIT */

/* Requests to open, fill and unlink sets. */

#include "base/clock.h"
#include "base/text.h"
#include "daemon/front/grants.h"
#include "daemon/front/handlers.h"
#include "daemon/model/allocation.h"
#include "daemon/model/set-rules.h"

DEFINE_DECODER(msg_set_alloc);
DEFINE_DECODER(msg_set_name);
DEFINE_DECODER(msg_set_open);

static struct list *waiters_for(struct server *server, uint64_t topic) {
        return &server->set_waiters[topic % ARRAY_SIZE(server->set_waiters)];
}

void wake_for_name(struct server *server, const struct heap *heap, const char *name) {
        uint64_t topic = set_topic(server, heap->name, name);

        LIST_FOREACH (struct request, request, waiters_for(server, topic), link)
                if (request->topic == topic)
                        request_wake(request);
}

int wait_for_name(struct request *request, const struct heap *heap, const char *name,
                  uint64_t deadline) {
        request->topic = set_topic(request->server, heap->name, name);
        return request_wait(request, waiters_for(request->server, request->topic), deadline);
}

static int check_open(const struct msg_set_open *open, struct error *error) {
        int r = proto_check_flags(open->flags,
                                  open->flags & PROTO_AS_PARKED ? PROTO_AS_PARKED : PROTO_SET_FLAGS,
                                  "a set", error);

        if (r >= 0 && open->flags & PROTO_BUILD && open->flags & PROTO_REPLACE)
                return fail(error, -EINVAL, "`SHMC_BUILD` and `SHMC_REPLACE` exclude each other");
        if (r >= 0)
                r = proto_check_set_text(open->name, "set's name", error);
        if (r >= 0 && *open->fingerprint)
                r = proto_check_set_text(open->fingerprint, "fingerprint", error);
        return r;
}

static bool stays_parked(const struct request *request, const struct version *version) {
        const struct msg_set_open *open = request->arguments;

        return open->flags & PROTO_AS_PARKED && version && version_is_parked(version);
}

static int apply_open(struct request *request, struct error *error) {
        const struct msg_set_open *open = request->arguments;
        struct msg_resume resume = { .opened_with = "" };
        struct msg_set_terms terms = { .group = "" };
        struct heap *heap;
        int r;

        if (request->type->packet == PACKET_SET_OPEN_WITH)
                wire_record(&request->in, msg_set_terms, &terms);
        if (wire_has_more(&request->in))
                wire_record(&request->in, msg_resume, &resume);
        if (request->in.error)
                return request_fail_malformed(error);
        r = check_open(open, error) ?: proto_check_set_terms(&terms, open->flags, error);
        if (r >= 0)
                r = request_resolve_heap(request, open->heap, &heap, error);
        if (r < 0)
                return r;
        request->may_miss = open->flags & PROTO_NO_MAP;
        r = set_open(request->model, request->receipt, heap, open, &terms, &resume, error);
        if (r >= 0 && request->receipt->opened_to_map) {
                struct version *version = TREE_FIND(
                        &request->model->versions, request->receipt->opened.buffer, struct version);

                return stays_parked(request, version) ? 0
                                                      : wait_until_on_card(request, version, error);
        }
        if (!set_refusal_may_pass(open, &terms, r) || now_usec() >= request->deadline)
                return r;
        return wait_for_name(request, heap, open->name, request->deadline);
}

static int reply_open(struct request *request, struct error *error) {
        const struct msg_reference *opened = &request->receipt->opened;
        struct wire *out = request_out(request);
        struct version *version;
        int r;

        r = opening_find_version(request->session, opened->buffer, &version, error);
        if (r < 0)
                return r;
        if (!version->table || !grant_put_if_lacking(request, version->table->segment, false))
                wire_put(out, msg_grant, .segment = 0);
        wire_put(out, msg_version, .id = version->node.key, .number = version->number,
                 .heap = version->set->heap->name, .fingerprint = version->fingerprint,
                 .features = version->set->heap->device->info.features);
        if (version->table)
                put_buffer(out, version->table, false, NULL);
        TREE_FOREACH (struct member, member, &version->members)
                put_buffer(out, member->buffer, opened->writable,
                           stays_parked(request, version)
                                   ? segment_home(member->buffer->segment)->device
                                   : NULL);
        return 0;
}

int find_version(struct request *request, uint64_t id, struct version **ret, struct error *error) {
        int r = opening_find_version(request->session, id, ret, error);

        if (r >= 0)
                text_copy(request->heap, sizeof(request->heap), (*ret)->set->heap->name);
        return r;
}

static int apply_alloc(struct request *request, struct error *error) {
        const struct msg_set_alloc *wanted = request->arguments;
        struct allocation_flags flags = allocation_flags_decode(wanted->flags);
        struct version *draft;
        struct heap *heap;
        int r;

        r = find_version(request, wanted->version, &draft, error);
        if (r >= 0)
                r = proto_check_flags(wanted->flags, PROTO_NO_MAP | PROTO_TABLE, "a draft's buffer",
                                      error);
        if (r < 0)
                return r;
        if (draft->number != 0)
                return fail(error, -EINVAL,
                            "the set has been committed, and takes no more buffers");

        heap = flags.table ? sets_table_heap(request->model) : draft->set->heap;
        if (!heap)
                return fail_oom(error);
        flags.draft = flags.dedicated = flags.no_sample = true;
        flags.sealable = flags.table || version_gets_sealed(draft);
        return start_allocation(request, heap, &(struct msg_alloc){ .label = "" }, flags,
                                &wanted->size, error);
}

static int reply_alloc(struct request *request, struct error *error) {
        const struct msg_set_alloc *wanted = request->arguments;

        return put_allocated(request, wanted->flags, error);
}

static int apply_unlink(struct request *request, struct error *error) {
        const struct msg_set_name *set = request->arguments;
        struct heap *heap;
        int r;

        r = proto_check_set_text(set->name, "set's name", error);
        if (r >= 0)
                r = request_resolve_heap(request, set->heap, &heap, error);
        if (r < 0)
                return r;
        request->may_miss = true;
        return set_unlink(request->model, request->session, heap, set->name, error);
}

const struct request_type set_requests[] = {
        { PACKET_SET_OPEN, "open a set", &msg_set_open_decoder, apply_open, reply_open, RECEIPT },
        { PACKET_SET_OPEN_WITH, "open a set", &msg_set_open_decoder, apply_open, reply_open,
          RECEIPT },
        { PACKET_SET_ALLOC, "allocate for a set", &msg_set_alloc_decoder, apply_alloc, reply_alloc,
          RECEIPT_ONE_ITEM },
        { PACKET_SET_UNLINK, "unlink a set", &msg_set_name_decoder, apply_unlink, NULL, RECEIPT },
        {},
};
