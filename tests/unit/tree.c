/* SPDX-License-Identifier: MIT */
#include "base/tree.h"
#include "tests/support/asserts.h"

#define N_ITEMS 300

/* The model is the array itself, whose keys ascend. */
struct item {
        bool present;
        struct tree_node node;
};

static struct item *model_from(struct item *items, uint64_t key) {
        for (size_t i = 0; i < N_ITEMS; i++)
                if (items[i].present && items[i].node.key >= key)
                        return &items[i];
        return NULL;
}

static void compare_walk(const struct tree *tree, struct item *items) {
        struct item *expected = model_from(items, 0);
        size_t n = 0;

        TREE_FOREACH (struct item, item, tree) {
                ASSERT(item == expected, "the walk is wrong at position %zu", n);
                expected =
                        item->node.key == UINT64_MAX ? NULL : model_from(items, item->node.key + 1);
                n++;
        }
        ASSERT(!expected, "the walk ends early");
        ASSERT_EQ(tree->n_nodes, n);
}

TEST(tree_follows_a_sorted_array) {
        struct item *items = test_alloc(N_ITEMS * sizeof(*items));
        uint64_t seed = test_seed(1);
        struct tree tree = {};

        for (size_t i = 0; i < N_ITEMS; i++)
                items[i].node.key = i == N_ITEMS - 1 ? UINT64_MAX : 3 * i;

        for (int step = 0; step < 20000; step++) {
                struct item *item = &items[random_below(&seed, N_ITEMS)], *next;
                uint64_t key = random_below(&seed, 3 * N_ITEMS);

                if (item->present)
                        tree_remove(&tree, &item->node);
                else
                        tree_insert(&tree, &item->node);
                item->present = !item->present;

                next = model_from(items, key);
                ASSERT(TREE_FROM(&tree, key, struct item) == next, "step %d", step);
                ASSERT(TREE_FIND(&tree, key, struct item) ==
                               (next && next->node.key == key ? next : NULL),
                       "step %d", step);
                if (step % 200 == 0)
                        compare_walk(&tree, items);
        }

        TREE_FOREACH (struct item, item, &tree)
                tree_remove(&tree, &item->node);
        ASSERT_EQ(tree.n_nodes, 0);
        ck_assert_ptr_null(tree.root);
}

static uint64_t depth(const struct tree_node *node) {
        return node ? 1 + max_u64(depth(node->left), depth(node->right)) : 0;
}

/* Ids only ever ascend. The depth is about 40, and would be 50,000 without balancing. */
TEST(ascending_keys_make_a_shallow_tree) {
        const size_t n = 50000;
        struct tree_node *nodes = test_alloc(n * sizeof(*nodes));
        struct tree tree = {};

        for (size_t i = 0; i < n; i++) {
                nodes[i].key = i;
                tree_insert(&tree, &nodes[i]);
        }
        ck_assert_uint_lt(depth(tree.root), 100);
}
