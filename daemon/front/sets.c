/* SPDX-License-Identifier: MIT */

/* Requests about sets. */

#include "base/clock.h"
#include "base/text.h"
#include "daemon/front/grants.h"
#include "daemon/front/handlers.h"
#include "daemon/model/allocation.h"
#include "daemon/model/set-rules.h"

DEFINE_DECODER(msg_commit);
DEFINE_DECODER(msg_set_alloc);
DEFINE_DECODER(msg_set_name);
DEFINE_DECODER(msg_set_open);

/* Waiters are matched by this, so that a name needs no object before it has a version. The seed
 * keeps a user from choosing names that fall in with another's. */
static uint64_t topic_of(const struct server *server, const struct heap *heap, const char *name) {
        return text_hash(name, text_hash(heap->name, server->topic_seed));
}

static struct list *waiters_for(struct server *server, uint64_t topic) {
        return &server->set_waiters[topic % ARRAY_SIZE(server->set_waiters)];
}

void sets_wake_waiters(struct model *model, const struct set *set) {
        struct server *server = server_of(model);
        uint64_t topic = topic_of(server, set->heap, set->name);

        LIST_FOREACH (struct request, request, waiters_for(server, topic), link)
                if (request->topic == topic)
                        request_wake(request);
}

static int check_open(const struct msg_set_open *open, struct error *error) {
        int r = proto_check_flags(open->flags, PROTO_SET_FLAGS, "a set", error);

        if (r >= 0 && open->flags & PROTO_BUILD && open->flags & PROTO_REPLACE)
                return fail(error, -EINVAL, "SHMC_BUILD and SHMC_REPLACE exclude each other");
        if (r >= 0)
                r = proto_check_set_text(open->name, "set's name", error);
        if (r >= 0 && *open->fingerprint)
                r = proto_check_set_text(open->fingerprint, "fingerprint", error);
        return r;
}

static int apply_open(struct request *request, struct error *error) {
        const struct msg_set_open *open = request->arguments;
        struct msg_resume resume = { .opened_with = "" };
        struct heap *heap;
        int r;

        if (wire_has_more(&request->in) && wire_record(&request->in, msg_resume, &resume) < 0)
                return request_fail_malformed(error);
        r = check_open(open, error);
        if (r >= 0)
                r = request_resolve_heap(request, open->heap, &heap, error);
        if (r < 0)
                return r;
        r = set_open(request->model, request->receipt, heap, open, &resume, error);
        if (!set_refusal_may_pass(open, r) || now_usec() >= request->deadline)
                return r;
        request->topic = topic_of(request->server, heap, open->name);
        return request_wait(request, waiters_for(request->server, request->topic),
                            request->deadline);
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
                put_buffer(out, member->buffer, opened->writable, NULL);
        return 0;
}

static int find_version(struct request *request, uint64_t id, struct version **ret,
                        struct error *error) {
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

static int read_commit(struct request *request, const struct msg_commit *message,
                       struct commit *commit, struct error *error) {
        struct msg_number id;
        int r = 0;

        if (!commit->draft->is_sealing)
                r = heap_check_access(request->model, commit->draft->set->heap, request->session,
                                      MAY_WRITE, "commit a set in", error);
        while (r >= 0 && wire_has_more(&request->in))
                r = wire_record(&request->in, msg_number, &id) < 0
                            ? request_fail_malformed(error)
                            : commit_add(request->model, commit, request->session, id.value, false,
                                         error);
        return r < 0 ? r
                     : commit_add(request->model, commit, request->session, message->table, true,
                                  error);
}

static void set_sealing(struct model *model, struct version *draft, bool is_sealing) {
        draft->is_sealing = is_sealing;
        model_mark(model, OBJECT_VERSION, &draft->node);
}

static void on_sealed(struct server *server, struct keeper_reply *reply) {
        struct version *draft = TREE_FIND(&server->model.versions, reply->id, struct version);
        struct request *request;

        if (draft && reply->error)
                set_sealing(&server->model, draft, false);
        request = request_take_answer(reply);
        if (request)
                request_wake(request);
}

/* Runs twice: before and after the keeper seals the segments. Seals cannot be undone, so whatever
 * could refuse the commit comes before them. */
static int apply_commit(struct request *request, struct error *error) {
        const struct msg_commit *message = request->arguments;
        struct commit commit = { .n_entries = message->n_entries };
        struct packet *packet;
        int r;

        r = find_version(request, message->version, &commit.draft, error);
        if (r < 0 || commit.draft->number != 0)
                return r;
        r = read_commit(request, message, &commit, error);
        if (r < 0)
                return r;
        if (request->keeper_has_answered) {
                commit_apply(request->model, &commit, request->session);
                return 0;
        }
        r = request_keep_payload(request, error);
        if (r < 0)
                return r;

        packet = keeper_packet(request->server, KEEPER_SEAL);
        for (size_t i = 0; packet && i < commit.n_buffers; i++)
                if (commit.buffers[i]->segment->flags.sealable)
                        wire_put(&packet->wire, msg_number, commit.buffers[i]->segment->node.key);
        r = request_ask_keeper(request, packet, on_sealed, commit.draft->node.key, error);
        if (r >= 0)
                set_sealing(request->model, commit.draft, true);
        return r;
}

static int reply_commit(struct request *request, struct error *error) {
        const struct msg_commit *message = request->arguments;
        struct version *version;
        int r = find_version(request, message->version, &version, error);

        if (r >= 0)
                wire_put(request_out(request), msg_number, version->number);
        return r;
}

static int apply_unlink(struct request *request, struct error *error) {
        const struct msg_set_name *set = request->arguments;
        struct heap *heap;
        int r;

        r = proto_check_set_text(set->name, "set's name", error);
        if (r >= 0)
                r = request_resolve_heap(request, set->heap, &heap, error);
        return r < 0 ? r : set_unlink(request->model, request->session, heap, set->name, error);
}

const struct request_type set_requests[] = {
        { PACKET_SET_OPEN, "open a set", &msg_set_open_decoder, apply_open, reply_open, RECEIPT },
        { PACKET_SET_ALLOC, "allocate for a set", &msg_set_alloc_decoder, apply_alloc, reply_alloc,
          RECEIPT_ONE_ITEM },
        { PACKET_SET_COMMIT, "commit a set", &msg_commit_decoder, apply_commit, reply_commit,
          NO_RECEIPT },
        { PACKET_SET_UNLINK, "unlink a set", &msg_set_name_decoder, apply_unlink, NULL, RECEIPT },
        {},
};
