/* SPDX-License-Identifier: MIT */

/* Requests about sets. */

#include "base/clock.h"
#include "base/text.h"
#include "daemon/front/grants.h"
#include "daemon/front/keeper-link.h"
#include "daemon/model/allocation.h"
#include "daemon/model/set-rules.h"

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
                        request_run_again(request);
}

static void on_deadline(struct model *model, struct timer *timer) {
        request_run_again(CONTAINER_OF(timer, struct request, timer));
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

static int open_or_wait(struct request *request, const struct msg_set_open *open,
                        const struct msg_resume *resume, struct error *error) {
        struct server *server = request->server;
        struct heap *heap;
        int r;

        r = request_resolve_heap(request, open->heap, &heap, error);
        if (r < 0)
                return r;
        r = set_open(&server->model, request->receipt, heap, open, resume, error);
        if (!set_refusal_may_pass(open, r) || now_usec() >= request->deadline)
                return r;

        request->topic = topic_of(server, heap, open->name);
        list_append(waiters_for(server, request->topic), &request->link);
        request->timer.expire = on_deadline;
        timer_arm(&server->model, &request->timer, request->deadline);
        return REQUEST_AGAIN;
}

static int put_version(struct request *request, struct error *error) {
        const struct msg_reference *opened = &request->receipt->opened;
        struct buffer_list list = { .request = request };
        struct receipt_item table = {};
        struct version *version;
        int r;

        r = opening_find_version(request->session, opened->buffer, &version, error);
        if (r < 0)
                return r;
        if (version->table)
                table.buffer = version->table->node.key;

        put_first_grant(request, &table, 1);
        wire_put(request_out(request), msg_version, .id = version->node.key,
                 .number = version->number, .heap = version->set->heap->name,
                 .fingerprint = version->fingerprint,
                 .features = version->set->heap->device->info.features);
        if (version->table)
                r = put_buffer(&list, &table, error);
        TREE_FOREACH (struct member, member, &version->members)
                if (r >= 0)
                        r = put_buffer(&list,
                                       &(struct receipt_item){ .buffer = member->node.key,
                                                               .writable = opened->writable },
                                       error);
        return r;
}

int handle_set_open(struct request *request, struct error *error) {
        struct msg_resume resume = { .opened_with = "" };
        struct msg_set_open open;
        int r;

        wire_record(&request->in, msg_set_open, &open);
        if (wire_has_more(&request->in))
                wire_record(&request->in, msg_resume, &resume);
        if (request->in.error)
                return request_fail_malformed(error);
        r = check_open(&open, error);
        if (r >= 0)
                r = request_take_receipt(request, 0, error);
        if (r >= 0 && !request->repeated)
                r = open_or_wait(request, &open, &resume, error);
        return r != 0 ? r : put_version(request, error);
}

static int find_version(struct request *request, uint64_t id, struct version **ret,
                        struct error *error) {
        int r = request->in.error ? request_fail_malformed(error)
                                  : opening_find_version(request->session, id, ret, error);

        if (r >= 0)
                text_copy(request->heap, sizeof(request->heap), (*ret)->set->heap->name);
        return r;
}

int handle_set_alloc(struct request *request, struct error *error) {
        struct msg_alloc options = { .label = "",
                                     .flags = PROTO_DEDICATED | PROTO_DRAFT | PROTO_NO_SAMPLE };
        struct msg_set_alloc wanted;
        struct version *draft;
        struct heap *heap;
        int r;

        wire_record(&request->in, msg_set_alloc, &wanted);
        r = find_version(request, wanted.version, &draft, error);
        if (r >= 0)
                r = proto_check_flags(wanted.flags, PROTO_NO_MAP | PROTO_TABLE, "a draft's buffer",
                                      error);
        if (r >= 0 && draft->number != 0)
                r = fail(error, -EINVAL, "the set has been committed, and takes no more buffers");
        if (r >= 0)
                r = request_take_receipt(request, 1, error);
        if (r < 0)
                return r;

        heap = wanted.flags & PROTO_TABLE ? sets_table_heap(&request->server->model)
                                          : draft->set->heap;
        if (!heap)
                return fail_oom(error);
        options.flags |= wanted.flags;
        if (wanted.flags & PROTO_TABLE || version_gets_sealed(draft))
                options.flags |= PROTO_SEALABLE;
        request->flags = options.flags;
        return start_allocation(request, heap, &options, &wanted.size, 1, error);
}

static int read_commit(struct request *request, const struct msg_commit *message,
                       struct commit *commit, struct error *error) {
        struct msg_number id;
        int r = 0;

        if (!commit->draft->is_sealing)
                r = heap_check_access(&request->server->model, commit->draft->set->heap,
                                      request->session, MAY_WRITE, "commit a set in", error);
        while (r >= 0 && wire_has_more(&request->in))
                r = wire_record(&request->in, msg_number, &id) < 0
                            ? request_fail_malformed(error)
                            : commit_add(&request->server->model, commit, request->session,
                                         id.value, false, error);
        return r < 0 ? r
                     : commit_add(&request->server->model, commit, request->session, message->table,
                                  true, error);
}

static void set_sealing(struct model *model, struct version *draft, bool is_sealing) {
        draft->is_sealing = is_sealing;
        model_mark(model, OBJECT_VERSION, &draft->node);
}

static void on_sealed(struct server *server, struct keeper_reply *reply) {
        struct version *draft = TREE_FIND(&server->model.versions, reply->id, struct version);
        struct request *request = reply->pointer;

        if (draft && reply->error)
                set_sealing(&server->model, draft, false);
        if (!request_resume(request))
                return;
        if (reply->error)
                request_finish(request, reply->error);
        else
                request_run_again(request);
}

/* Runs twice. Seals cannot be undone, so whatever could refuse the commit comes before them. */
static int commit_draft(struct request *request, const struct msg_commit *message,
                        struct version *draft, struct error *error) {
        struct commit commit = { .draft = draft, .n_entries = message->n_entries };
        struct packet *packet;
        int r;

        r = read_commit(request, message, &commit, error);
        if (r < 0)
                return r;
        if (request->flags & PROTO_SEALABLE) {
                commit_apply(&request->server->model, &commit, request->session);
                return 0;
        }
        r = request_keep_payload(request, error);
        if (r < 0)
                return r;

        request->flags |= PROTO_SEALABLE;
        packet = keeper_packet(request->server, KEEPER_SEAL);
        for (size_t i = 0; packet && i < commit.n_buffers; i++)
                if (commit.buffers[i]->segment->flags & PROTO_SEALABLE)
                        wire_put(&packet->wire, msg_number, commit.buffers[i]->segment->node.key);
        r = request_ask_keeper(request, packet, on_sealed, draft->node.key, error);
        if (r >= 0)
                set_sealing(&request->server->model, draft, true);
        return r;
}

/* It needs no receipt: committing what has been committed just tells the number again. */
int handle_set_commit(struct request *request, struct error *error) {
        struct msg_commit message;
        struct version *version;
        int r;

        wire_record(&request->in, msg_commit, &message);
        r = find_version(request, message.version, &version, error);
        if (r >= 0 && version->number == 0)
                r = commit_draft(request, &message, version, error);
        if (r == 0)
                wire_put(request_out(request), msg_number, version->number);
        return r;
}

int handle_set_unlink(struct request *request, struct error *error) {
        struct msg_set_name set;
        struct heap *heap;
        int r;

        if (wire_record(&request->in, msg_set_name, &set) < 0)
                return request_fail_malformed(error);
        r = proto_check_set_text(set.name, "set's name", error);
        if (r >= 0)
                r = request_take_receipt(request, 0, error);
        if (r < 0 || request->repeated)
                return r;
        r = request_resolve_heap(request, set.heap, &heap, error);
        return r < 0 ? r
                     : set_unlink(&request->server->model, request->session, heap, set.name, error);
}
