/* SPDX-License-Identifier: MIT */

/*
 * An intrusive map, ordered by a unique 64-bit key. Unlike a hash table it never allocates and
 * never pauses to grow, and a walk can be resumed from a key, which is what paging needs.
 */

#pragma once

#include "base/util.h"

struct tree_node {
        struct tree_node *left, *right;
        uint64_t key;
};

struct tree {
        struct tree_node *root;
        size_t n_nodes;
        /* Keys are mostly ids that grow, so the commonest look-ups need no descent. */
        struct tree_node *newest; /* inserted last, if it is still there */
        uint64_t highest_key;     /* ever */
};

/* node->key is set, and not in the tree yet. */
void tree_insert(struct tree *tree, struct tree_node *node);
void tree_remove(struct tree *tree, struct tree_node *node);
/* Empties a tree whose nodes are each the start of an allocation, and frees them. */
void tree_free(struct tree *tree);
struct tree_node *tree_find(const struct tree *tree, uint64_t key);
/* Finds the node, or adds one at the start of @size zeroed bytes. NULL without memory. */
struct tree_node *tree_get(struct tree *tree, uint64_t key, size_t size);
/* The node with the smallest key that is at least @key. */
struct tree_node *tree_from(const struct tree *tree, uint64_t key);

static inline struct tree_node *tree_after(const struct tree *tree, uint64_t key) {
        return key == UINT64_MAX ? NULL : tree_from(tree, key + 1);
}

/* For types whose tree_node is called "node". */
#define TREE_FIND(tree, key, type) CONTAINER_OF(tree_find(tree, key), type, node)
#define TREE_GET(tree, key, type) ((type *)tree_get(tree, key, sizeof(type)))
#define TREE_FROM(tree, key, type) CONTAINER_OF(tree_from(tree, key), type, node)

/* Declares @item. The body may remove @item, but no other. */
#define TREE_FOREACH(type, item, tree)                                                 \
        for (__typeof__(type) *(item) = NULL, *item##_next = TREE_FROM(tree, 0, type); \
             ((item) = item##_next) &&                                                 \
             (item##_next = CONTAINER_OF(tree_after(tree, (item)->node.key), type, node), true);)
