/* SPDX-License-Identifier: MIT */

/* A treap. A node's priority is a hash of its address: that takes no room, and no client can
 * choose it to unbalance the tree. */

#include "base/tree.h"

static uint64_t priority(const struct tree_node *node) {
        uint64_t mixed = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);

        return (mixed ^ mixed >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

void tree_insert(struct tree *tree, struct tree_node *node) {
        struct tree_node **slot = &tree->root, **left = &node->left, **right = &node->right, *rest;
        uint64_t own = priority(node);

        while (*slot && priority(*slot) > own)
                slot = node->key < (*slot)->key ? &(*slot)->left : &(*slot)->right;

        /* Split what hung here into the new node's two subtrees. */
        for (rest = *slot; rest;)
                if (rest->key < node->key) {
                        *left = rest;
                        left = &rest->right;
                        rest = rest->right;
                } else {
                        *right = rest;
                        right = &rest->left;
                        rest = rest->left;
                }
        *left = *right = NULL;
        *slot = node;
        tree->n_nodes++;
        tree->newest = node;
        tree->highest_key = max_u64(tree->highest_key, node->key);
}

void tree_remove(struct tree *tree, struct tree_node *node) {
        struct tree_node **slot = &tree->root, *left = node->left, *right = node->right;

        while (*slot != node)
                slot = node->key < (*slot)->key ? &(*slot)->left : &(*slot)->right;

        while (left && right)
                if (priority(left) > priority(right)) {
                        *slot = left;
                        slot = &left->right;
                        left = left->right;
                } else {
                        *slot = right;
                        slot = &right->left;
                        right = right->left;
                }
        *slot = left ?: right;
        tree->n_nodes--;
        if (tree->newest == node)
                tree->newest = NULL;
}

void tree_free(struct tree *tree) {
        for (struct tree_node *node; (node = tree->root); free(node))
                tree_remove(tree, node);
}

struct tree_node *tree_find(const struct tree *tree, uint64_t key) {
        struct tree_node *node = tree->root;

        if (key > tree->highest_key)
                return NULL;
        if (tree->newest && tree->newest->key == key)
                return tree->newest;
        while (node && node->key != key)
                node = key < node->key ? node->left : node->right;
        return node;
}

struct tree_node *tree_get(struct tree *tree, uint64_t key, size_t size) {
        struct tree_node *node = tree_find(tree, key);

        if (!node && (node = calloc(1, size))) {
                node->key = key;
                tree_insert(tree, node);
        }
        return node;
}

struct tree_node *tree_from(const struct tree *tree, uint64_t key) {
        struct tree_node *node = tree->root, *best = NULL;

        while (node)
                if (node->key < key) {
                        node = node->right;
                } else {
                        best = node;
                        node = node->left;
                }
        return best;
}
