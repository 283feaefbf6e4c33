/* SPDX-License-Identifier: MIT */

/* What forked children inherit, and finding one that holds memory. */

#include "daemon/model/children.h"
#include "daemon/model/set.h"

#define NAME_SUFFIX " (forked)"
#define OVERFLOWS_MAX 4 /* each may hold as much as its user */
#define SEARCHED_CHILDREN_MAX 64
#define SEARCHED_HOLDS_MAX 128 /* of each */

/* Until the child has told its own pid, it goes by its parent's. */
static struct session *child_new(struct model *model, const struct session *sender, uint64_t key,
                                 uint64_t lock) {
        struct session *child = session_new(model, model_new_id(model), sender->identity.uid);
        bool name_fits = strlen(sender->name) + sizeof(NAME_SUFFIX) <= sizeof(sender->name);

        if (!child)
                return NULL;
        child_link(model, child, key, lock);
        child->identity.pid = sender->identity.pid;
        if (key == 0)
                strcpy(child->name, "forked children past a limit");
        else
                stpcpy(stpcpy(child->name, sender->name), name_fits ? NAME_SUFFIX : "");
        return child;
}

static size_t count_users(const struct session *overflow) {
        size_t n = 0;

        LIST_FOREACH (struct session, child, &overflow->user->children, child.link)
                n += child->child.overflow == overflow->node.key;
        return n;
}

bool overflow_is_used(const struct session *overflow) {
        return count_users(overflow) > 0;
}

/* For children past Children=. Nothing is known of them, so it lasts as long as any lock does. */
static struct session *overflow_for_unknown(struct model *model, const struct session *sender) {
        LIST_FOREACH (struct session, child, &sender->user->children, child.link)
                if (session_is_overflow(child) && child->child.lock == ANY_LOCK)
                        return child;
        return child_new(model, sender, 0, ANY_LOCK);
}

static struct session *overflow_of(const struct model *model, const struct session *child) {
        return TREE_FIND(&model->sessions, child->child.overflow, struct session);
}

/* Once a child has left the newest, later ones get another, or it might never end. */
static struct session *overflow_get(struct model *model, struct session *child) {
        struct session *overflow = session_is_overflow(child) ? child : overflow_of(model, child);
        size_t n = 0;

        if (overflow)
                return overflow;
        LIST_FOREACH (struct session, other, &child->user->children, child.link)
                if (session_is_overflow(other) && other->child.lock != ANY_LOCK) {
                        overflow = other;
                        n++;
                }
        if (!overflow || (n < OVERFLOWS_MAX && count_users(overflow) != overflow->child.n_joined))
                overflow = child_new(model, child, 0, 0);
        if (overflow) {
                overflow->child.n_joined++;
                child->child.overflow = overflow->node.key;
                model_mark(model, OBJECT_SESSION, &child->node);
        }
        return overflow;
}

struct session *child_get(struct model *model, const struct session *sender,
                          const struct msg_fork *fork) {
        struct session *child = child_find(model, fork->key);
        struct error ignored;

        if (child && child->user == sender->user && child->child.lock == fork->lock)
                return child;
        if (child || fork->key == 0 ||
            user_check(model, sender->user, LIMIT_CHILDREN, 1, &ignored) < 0)
                return overflow_for_unknown(model, sender);
        return child_new(model, sender, fork->key, fork->lock);
}

static bool is_inheritable(const struct heap *heap) {
        return device_has(heap->device, HAL_CPU_ADDRESSABLE);
}

static int inherit_buffer(struct model *model, struct session *child, const struct hold *parents,
                          bool writable) {
        struct hold *hold;

        if (!parents || parents->n_references[writable] == 0 ||
            !is_inheritable(parents->buffer->segment->heap))
                return 0;
        hold = hold_get(model, child, parents->buffer);
        if (!hold)
                return -ENOMEM;
        hold->n_references[writable] += hold->n_references[writable] < UINT32_MAX;
        model_mark(model, OBJECT_HOLD, &hold->node);
        return 0;
}

static int inherit_version(struct model *model, struct session *child,
                           const struct opening *parents) {
        const struct opening *own;
        uint32_t n;

        if (!parents || parents->version->number == 0 ||
            !is_inheritable(parents->version->set->heap))
                return 0;
        own = TREE_FIND(&child->openings, parents->node.key, struct opening);
        n = own ? own->n_references[false] : 0;
        return opening_set(model, child, parents->version, n + (n < UINT32_MAX), 0);
}

int child_inherit(struct model *model, struct session *child, const struct session *parent,
                  const struct msg_inherited *item) {
        const struct session *shared = overflow_of(model, parent);
        struct error ignored;

        if (shared && !tree_find(item->is_version ? &parent->openings : &parent->holds, item->id))
                parent = shared;
        if (user_check(model, child->user, LIMIT_BUFFERS, 1, &ignored) < 0)
                child = overflow_get(model, child);
        if (!child)
                return -ENOMEM;
        if (item->is_version)
                return inherit_version(model, child,
                                       TREE_FIND(&parent->openings, item->id, struct opening));
        return inherit_buffer(model, child, TREE_FIND(&parent->holds, item->id, struct hold),
                              item->writable);
}

void child_release(struct model *model, struct session *child, const struct msg_inherited *item) {
        if (item->is_version)
                opening_close(model, child, item->id, false, false);
        else
                reference_drop(model, child, item->id, item->writable);
}

struct search {
        const struct model *model;
        const struct device *device;
        const struct heap *heap;
        const struct session *viewer;
};

static bool matches(const struct search *search, const struct heap *heap) {
        return search->heap
                       ? heap == search->heap
                       : heap->device == search->device &&
                                 heap_permissions(search->model, heap, search->viewer) & MAY_READ;
}

static bool holds_a_match(const struct search *search, const struct session *child) {
        size_t n = 0;

        TREE_FOREACH (struct opening, opening, &child->openings) {
                if (matches(search, opening->version->set->heap))
                        return true;
                if (++n == SEARCHED_HOLDS_MAX / 2)
                        break;
        }
        TREE_FOREACH (struct hold, hold, &child->holds) {
                if (matches(search, hold->buffer->segment->heap))
                        return true;
                if (++n == SEARCHED_HOLDS_MAX)
                        break;
        }
        return false;
}

/* The oldest first, since a forgotten child is likelier than a busy one to be in the way. */
static const struct session *search_user(const struct search *search, const struct user *user,
                                         size_t *budget) {
        LIST_FOREACH (struct session, child, &user->children, child.link) {
                if (*budget == 0)
                        break;
                --*budget;
                if (holds_a_match(search, child))
                        return child;
        }
        return NULL;
}

const struct session *children_find_holder(const struct model *model, const struct device *device,
                                           const struct heap *heap, const struct session *viewer) {
        const struct search search = { model, device, heap, viewer };
        size_t budget = SEARCHED_CHILDREN_MAX;
        const struct session *found;

        if (!device_has(device, HAL_CPU_ADDRESSABLE))
                return NULL;
        found = search_user(&search, viewer->user, &budget);
        budget = SEARCHED_CHILDREN_MAX;
        TREE_FOREACH (struct user, user, &model->users)
                if (!found && user != viewer->user && user_may_see(viewer->user, user))
                        found = search_user(&search, user, &budget);
        return found;
}
