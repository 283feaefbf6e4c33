/* SPDX-License-Identifier: MIT */

/* Keeping, retiring and undoing receipts. */

#include "daemon/model/receipt.h"
#include "daemon/model/channel.h"

struct receipt *receipt_find(const struct model *model, const struct session *session,
                             uint16_t tag) {
        return TREE_FIND(&model->receipts, receipt_key(session->node.key, tag), struct receipt);
}

struct receipt *receipt_first(const struct model *model, const struct session *session) {
        struct receipt *receipt =
                TREE_FROM(&model->receipts, receipt_key(session->node.key, 0), struct receipt);

        return receipt && receipt->session == session ? receipt : NULL;
}

struct receipt *receipt_new(struct model *model, struct session *session, uint16_t tag,
                            uint64_t sequence, size_t capacity) {
        struct receipt *receipt = malloc(sizeof(*receipt) + capacity * sizeof(receipt->items[0]));

        if (!receipt)
                return NULL;
        *receipt = (struct receipt){ .node.key = receipt_key(session->node.key, tag),
                                     .session = session,
                                     .sequence = sequence,
                                     .capacity = capacity };
        model_add(model, OBJECT_RECEIPT, &model->receipts, &receipt->node);
        charge_take(&receipt->charges.items, session->user, LIMIT_RESULTS, capacity);
        charge_take(&receipt->charges.memory, session->user, RESOURCE_SERVICE_BYTES, COST_RECEIPT);
        return receipt;
}

void receipt_free(struct model *model, struct receipt *receipt) {
        model_remove(model, OBJECT_RECEIPT, &model->receipts, &receipt->node);
        charge_drop(&receipt->charges.items);
        charge_drop(&receipt->charges.memory);
        free(receipt);
}

void receipt_complete(struct model *model, struct receipt *receipt) {
        receipt->complete = true;
        model_mark(model, OBJECT_RECEIPT, &receipt->node);
}

/* The saved one is left for the tag's next to replace. If it comes back after a restart instead,
 * its tokens are gone, and the client is past its sequence number. A batch's must not come back,
 * since it would count against its user. Nor may a cancelled one: the saved state may still have
 * the items that were undone. */
void receipt_retire(struct model *model, struct receipt *receipt) {
        for (size_t i = 0; i < receipt->n_items; i++) {
                const struct receipt_item *item = &receipt->items[i];
                struct token *token =
                        item->buffer && item->token ? token_find(model, item->token) : NULL;

                if (token)
                        token_remove(model, token);
        }
        receipt->complete &= receipt->capacity > 1 || receipt->cancelled;
        receipt_free(model, receipt);
}

void receipt_ungrant(struct model *model, struct receipt *receipt) {
        attachment_drop(model, receipt->session, receipt->granted, 1);
        receipt->granted = 0;
}

void receipt_undo(struct model *model, struct receipt *receipt) {
        for (; receipt->n_items > 0; receipt->n_items--) {
                const struct receipt_item *item = &receipt->items[receipt->n_items - 1];
                struct token *token = token_find(model, item->token);

                if (token && !item->buffer)
                        token_remove(model, token);
                else if (token)
                        token_set_spent(model, token, false);
                reference_drop(model, receipt->session, item->buffer, item->writable);
        }
        opening_close(model, receipt->session, receipt->opened.buffer, receipt->opened.writable,
                      receipt->opened_to_map);
        end_close(model, receipt->session, receipt->opened.buffer);
        receipt->opened.buffer = 0;
        receipt_ungrant(model, receipt);
}

int receipt_cancel(struct model *model, struct session *session, const struct msg_cancel *cancel) {
        struct receipt *receipt = receipt_find(model, session, cancel->tag);

        if (receipt && receipt->sequence > cancel->sequence)
                return 0;
        if (receipt && receipt->sequence < cancel->sequence)
                receipt_retire(model, TAKE(receipt));
        if (!receipt)
                receipt = receipt_new(model, session, cancel->tag, cancel->sequence, 0);
        if (!receipt)
                return -ENOMEM;

        if (cancel->keep_grant)
                receipt->granted = 0;
        receipt_undo(model, receipt);
        receipt->cancelled = true;
        receipt_complete(model, receipt);
        return 0;
}
