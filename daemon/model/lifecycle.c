/* SPDX-License-Identifier: MIT */

/* Freeing everything that a session or a whole model holds. */

#include "daemon/model/lifecycle.h"
#include "daemon/model/channel.h"
#include "daemon/model/receipt.h"
#include "daemon/model/resident.h"
#include "daemon/model/set-watch.h"
#include "daemon/model/tenant-rules.h"

/* Releases one of its objects, and returns how much work that was; 0 if nothing is left. */
static size_t reap_one(struct model *model, struct session *session) {
        struct receipt *receipt = receipt_first(model, session);

        if (receipt) {
                size_t effort = 1 + receipt->n_items;

                receipt_retire(model, receipt);
                return effort;
        }
        /* Before its buffers, of which there may be millions, since others wait for this. */
        if (session->ends.root) {
                end_close(model, session, session->ends.root->key);
                return 1;
        }
        if (session->holds.root) {
                hold_drop(model, TREE_FROM(&session->holds, 0, struct hold));
                return 1;
        }
        if (session->openings.root) {
                struct opening *opening = TREE_FROM(&session->openings, 0, struct opening);
                size_t effort = 1 + opening->version->members.n_nodes;

                opening_drop(model, opening);
                return effort;
        }
        if (session->attachments.root) {
                attachment_drop(model, session, session->attachments.root->key, UINT32_MAX);
                return 1;
        }
        return 0;
}

static void reap(struct turns *turns, struct turn *turn) {
        struct session *session = CONTAINER_OF(turn, struct session, reaping);
        struct model *model = model_of_turns(turns);
        size_t step = 1;

        while (!turn_is_spent(turns) && (step = reap_one(model, session)) > 0)
                turns_add_effort(turns, step * EFFORT_ITEM);

        if (step > 0 || model->hooks->forget(model, session) < 0) {
                turn_request(turns, &session->user->turns, turn);
                return;
        }
        if (session->user->tenant && user_n_sessions(session->user) == 1)
                tenant_note_use(model, session->user->tenant);
        session_free(model, session);
}

void session_end(struct model *model, struct session *session) {
        session->ended = true;
        session->reaping.take = reap;
        child_unlink(model, session);
        residents_forget_loader(model, session);
        turn_request(&model->turns, &session->user->turns, &session->reaping);
        model_mark(model, OBJECT_SESSION, &session->node);
}

/* The order of their ids is about that of their addresses, which free() is quickest with. */
#define FREE_ALL(model, tree, type, function) \
        while ((model)->tree.root)            \
        function(model, TREE_FROM(&(model)->tree, 0, type))

void model_deinit(struct model *model) {
        model->observe = NULL;
        FREE_ALL(model, residents, struct resident, resident_free);
        FREE_ALL(model, receipts, struct receipt, receipt_free);
        FREE_ALL(model, ends, struct end, end_free);
        FREE_ALL(model, channels, struct channel, channel_free);
        FREE_ALL(model, watches, struct set_watch, set_watch_free);
        FREE_ALL(model, versions, struct version, version_free);
        FREE_ALL(model, tokens, struct token, token_free);
        FREE_ALL(model, buffers, struct buffer, buffer_free);
        FREE_ALL(model, segments, struct segment, segment_free);
        FREE_ALL(model, sessions, struct session, session_free);
        FREE_ALL(model, heaps, struct heap, heap_free);
        FREE_ALL(model, devices, struct device, device_free);
        FREE_ALL(model, users, struct user, user_free);
}
