/* SPDX-License-Identifier: MIT */
#include "native.h"

static void handle_free(PyObject *self) {
        struct handle *h = HANDLE(self);
        shmc_buffer *buffer = !h->parent || h->loose ? h->buffer : NULL;

        if (h->connection || buffer || h->set) {
                PyThreadState *thread = PyEval_SaveThread();

                lib.release(buffer);
                lib.set_close(h->set);
                lib.disconnect(h->connection);
                PyEval_RestoreThread(thread);
        }
        if (h->parent) {
                h->parent->n_loose -= h->loose;
                Py_DECREF(h->parent);
        }
        Py_TYPE(self)->tp_free(self);
}

PyTypeObject handle_type = {
        .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
        .tp_name = "shmclient._native.Handle",
        .tp_basicsize = sizeof(struct handle),
        .tp_flags = Py_TPFLAGS_DEFAULT,
        .tp_dealloc = handle_free,
};

PyObject *handle_new(struct handle *parent) {
        PyObject *self = PyType_GenericAlloc(&handle_type, 0);

        if (self) {
                Py_XINCREF(parent);
                HANDLE(self)->parent = parent;
        }
        return self;
}

/* The package passes None for what has been closed, so that no frame of a traceback has a Handle.
 */
static int fail_closed(const char *sentence) {
        raise_error(-EBADF, sentence);
        return 0;
}

int to_connection(PyObject *object, void *ret) {
        if (Py_TYPE(object) != &handle_type || !HANDLE(object)->connection)
                return fail_closed("the connection is closed");
        *(shmc **)ret = HANDLE(object)->connection;
        return 1;
}

int to_buffer(PyObject *object, void *ret) {
        if (Py_TYPE(object) != &handle_type || !HANDLE(object)->buffer)
                return fail_closed("the buffer has been released");
        *(struct handle **)ret = HANDLE(object);
        return 1;
}

int to_set(PyObject *object, void *ret) {
        if (Py_TYPE(object) != &handle_type || !HANDLE(object)->set)
                return fail_closed("the set is closed");
        *(struct handle **)ret = HANDLE(object);
        return 1;
}

int set_check_steady(const struct handle *set) {
        if (!set || !set->changing)
                return 0;
        raise_error(-EBUSY, "another thread is committing, suspending or resuming the set");
        return -1;
}

void set_count_call(struct handle *set, bool begins) {
        if (set)
                set->n_calls = begins ? set->n_calls + 1 : set->n_calls - 1;
}
