/* SPDX-License-Identifier: MIT */

/* Finds a change that was not marked, in an object of any kind. */

#include <fcntl.h>

#include "daemon/model/lifecycle.h"
#include "tests/fuzz/rig.h"

static uint64_t digest_object(enum object_kind kind, const struct tree_node *node) {
        CLEANUP(wire_deinit) struct wire wire = WIRE_WRITER;
        struct saved_name name;
        uint64_t sum = 0;

        if (!node || !entry_name(kind, node, &name))
                return 0;
        wire_record(&wire, saved_name, &name);
        saved_kinds[kind]->write(&wire, node);
        for (size_t i = 0; i < wire.position; i++)
                sum = scramble(sum + wire.data[i]);
        return sum;
}

/* Of the objects that belong to @parent, in whichever order. */
static uint64_t digest_children(enum object_kind kind, const struct tree_node *parent) {
        uint64_t sum = 0;

        for (const struct tree_node *node = NULL; (node = saved_kinds[kind]->next(parent, node));)
                sum += digest_object(kind, node);
        return sum;
}

/* A child that has ended comes back as an ordinary session, to be let go like any other. */
static bool may_differ(enum object_kind kind, const struct tree_node *node) {
        const struct session *session = CONTAINER_OF(node, struct session, node);

        return kind == OBJECT_SESSION && session->is_child && session->ended;
}

static void require_contained(const struct model *part, const struct model *whole,
                              enum object_kind kind) {
        const struct saved_kind *saved = saved_kinds[kind];
        const struct saved_kind *root = saved->tree ? saved : saved_kinds[saved->parent];
        const struct tree *tree = saved_tree(part, root);

        for (struct tree_node *node = tree_from(tree, 0); node;
             node = tree_after(tree, node->key)) {
                const struct tree_node *twin = tree_find(saved_tree(whole, root), node->key);

                if (saved->tree && !may_differ(kind, node) && !(twin && may_differ(kind, twin)))
                        REQUIRE(digest_object(kind, node) == digest_object(kind, twin) ||
                                !digest_object(kind, node));
                if (saved->next && twin)
                        REQUIRE(digest_children(kind, node) == digest_children(kind, twin));
        }
}

void rig_require_saved(struct rig *rig) {
        static struct model restored;
        static struct state state;
        const struct model *model = &rig->server->model;
        struct error error;

        model_init(&restored, model->hooks);
        TREE_FOREACH (struct device, device, &model->devices) {
                struct device *copy = device_get(&restored, device->hal_name);

                REQUIRE(copy);
                copy->state = device->state;
                copy->info = device->info;
        }
        state_init(&state, &restored);
        REQUIRE(state_restore(&state, fcntl(rig->server->state.current.fd, F_DUPFD_CLOEXEC, 3),
                              &error) == 0);

        for (enum object_kind kind = 0; kind < N_OBJECT_KINDS; kind++) {
                require_contained(model, &restored, kind);
                if (kind != OBJECT_RECEIPT) /* a retired one may come back */
                        require_contained(&restored, model, kind);
        }
        state_deinit(&state);
        model_deinit(&restored);
}
