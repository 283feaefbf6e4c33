/* SPDX-License-Identifier: MIT */

/* The buffers that have views, by address: all that a tensor says about its memory. */

#include "native.h"

#include <search.h>

struct range {
        uintptr_t start, end;
        bool is_listed;
        TAILQ_HEAD(, view) views;
};

/* The GIL protects it. */
static void *tree;

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right) {
        const struct range *a = left, *b = right;

        return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct range *find(uintptr_t start, uintptr_t end) {
        struct range **found = tfind(&(struct range){ .start = start, .end = end }, &tree, compare);

        return found ? *found : NULL;
}

static void unlist(struct range *range) {
        if (range->is_listed)
                tdelete(range, &tree, compare);
        range->is_listed = false;
}

static struct range *find_or_add(uintptr_t start, uintptr_t end) {
        struct range *range;

        while ((range = find(start, end))) {
                if (range->start == start && range->end == end &&
                    !handle_is_lost_by_fork(HANDLE(TAILQ_FIRST(&range->views)->owner)))
                        return range;
                /* A forked child has reused the addresses of what it did not inherit. */
                unlist(range);
        }
        range = malloc(sizeof(*range));
        if (!range)
                return NULL;
        *range = (struct range){ .start = start, .end = end, .is_listed = true };
        TAILQ_INIT(&range->views);
        if (tsearch(range, &tree, compare))
                return range;
        free(range);
        return NULL;
}

int addresses_add(struct view *v, const void *start, uint64_t size) {
        if (!start || size == 0)
                return 0;
        v->range = find_or_add((uintptr_t)start, (uintptr_t)start + size);
        if (!v->range) {
                PyErr_NoMemory();
                return -1;
        }
        /* Two references can have one address. The first view stands for all, so it must allow as
         * much as any. */
        if (v->read_only)
                TAILQ_INSERT_TAIL(&v->range->views, v, range_link);
        else
                TAILQ_INSERT_HEAD(&v->range->views, v, range_link);
        return 0;
}

void addresses_remove(struct view *v) {
        if (!v->range)
                return;
        TAILQ_REMOVE(&v->range->views, v, range_link);
        if (TAILQ_EMPTY(&v->range->views)) {
                unlist(v->range);
                free(v->range);
        }
}

static PyObject *buffer_at(PyObject *module, PyObject *number) {
        const struct range *range;
        uint64_t address;

        if (!to_u64(number, &address))
                return NULL;
        range = find(address, address + 1);
        return Py_BuildValue("O", range ? TAILQ_FIRST(&range->views)->owner : Py_None);
}

static void append_if_inheritable(const void *node, VISIT visit, void *userdata) {
        PyObject **list = userdata, *owner = TAILQ_FIRST(&(*(struct range **)node)->views)->owner;

        if (*list && (visit == postorder || visit == leaf) &&
            handle_is_inheritable(HANDLE(owner)) && PyList_Append(*list, owner) < 0)
                Py_CLEAR(*list);
}

static PyObject *inheritable_buffers(PyObject *module, PyObject *unused) {
        PyObject *list = PyList_New(0);

        twalk_r(tree, append_if_inheritable, &list);
        return list;
}

PyMethodDef address_functions[] = {
        { "buffer_at", buffer_at, METH_O, NULL },
        { "inheritable_buffers", inheritable_buffers, METH_NOARGS, NULL },
        {},
};
