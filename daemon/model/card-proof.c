/* SPDX-License-Identifier: MIT */

/* Asking for and noting the proof that a session can open a card. */

#include "daemon/model/card-proof.h"
#include "proto/tenants.h"

int card_proof_check(const struct device *device, const struct session *session,
                     struct error *error) {
        if (!device_wants_proof(device, session) || tree_find(&session->cards, device->node.key))
                return 0;
        return fail(error, PROTO_ERROR_UNPROVED,
                    "%s gives memory only to those of a tenant's processes that prove that they "
                    "can open %s: use libshmclient 0.2 or later, or set UserAccess=all",
                    device->name, device->node_file.path);
}

void card_proof_note(const struct device *device, struct session *session) {
        struct tree_node *node =
                tree_find(&session->cards, device->node.key) ? NULL : calloc(1, sizeof(*node));

        if (!node)
                return;
        node->key = device->node.key;
        tree_insert(&session->cards, node);
}
