/* SPDX-License-Identifier: MIT */

/* Handle: the Python object that owns a connection, a buffer, a set, a channel or a frame. */

#include "native.h"

#include <structmember.h>

static unsigned n_forks;

static void handle_free(PyObject *self) {
        struct handle *h = HANDLE(self);
        shmc_buffer *buffer = !h->parent || h->without_entry ? h->buffer : NULL;

        drain_buffer(h, buffer);
        drain_set(h);
        if (handle_is_frame(h))
                frame_free(h);
        if (h->end)
                end_free(h);
        if (h->connection || buffer || h->set) {
                struct release release;

                release_begin(&release);
                lib.release(buffer);
                lib.set_close(h->set);
                lib.disconnect(h->connection);
                release_end(&release);
        }
        if (h->parent) {
                h->parent->n_without_entry -= h->without_entry;
                Py_DECREF(h->parent);
        }
        Py_XDECREF(h->via);
        Py_XDECREF(h->notes);
        Py_XDECREF(h->failure);
        Py_TYPE(self)->tp_free(self);
}

static PyMemberDef members[] = {
        { "connection", T_OBJECT, offsetof(struct handle, via), READONLY, NULL },
        { "set", T_OBJECT, offsetof(struct handle, parent), READONLY, NULL },
        { "failure", T_OBJECT, offsetof(struct handle, failure), READONLY, NULL },
        { "notes", T_OBJECT, offsetof(struct handle, notes), 0, NULL },
        {},
};

PyTypeObject handle_type = {
        .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
        .tp_name = "shmclient._native.Handle",
        .tp_basicsize = sizeof(struct handle),
        .tp_flags = Py_TPFLAGS_DEFAULT,
        .tp_dealloc = handle_free,
        .tp_members = members,
};

PyObject *handle_new(struct handle *via, struct handle *parent) {
        PyObject *self = PyType_GenericAlloc(&handle_type, 0);

        if (self) {
                Py_XINCREF(parent);
                Py_XINCREF(via);
                HANDLE(self)->parent = parent;
                HANDLE(self)->via = via;
                HANDLE(self)->n_forks = via ? via->n_forks : n_forks;
        }
        return self;
}

void handles_note_fork(void) {
        n_forks++;
}

bool handle_is_inherited(const struct handle *h) {
        return h->n_forks != n_forks;
}

bool handle_is_inheritable(const struct handle *h) {
        uint64_t flags = lib.buffer_flags(h->buffer);

        /* Only drafts and writable sets have buffers that can be written. */
        return !(flags & SHMC_NO_INHERIT) && (!h->parent || flags & SHMC_READ_ONLY) &&
               strcmp(lib.buffer_device(h->buffer), "host") == 0;
}

bool handle_is_lost_by_fork(const struct handle *h) {
        return handle_is_inherited(h) && !handle_is_inheritable(h);
}

/* The package passes None for what has been closed, so that no traceback keeps a Handle. */
static int fail_closed(const char *sentence) {
        raise_error(-EBADF, sentence);
        return 0;
}

int to_connection(PyObject *object, void *ret) {
        if (Py_TYPE(object) != &handle_type || !HANDLE(object)->connection)
                return fail_closed("the connection is closed");
        *(struct handle **)ret = HANDLE(object);
        return 1;
}

int to_buffer(PyObject *object, void *ret) {
        const char *sentence;
        int code;

        if (Py_TYPE(object) == &handle_type && HANDLE(object)->failure) {
                if (PyArg_ParseTuple(HANDLE(object)->failure, "is", &code, &sentence))
                        raise_error(-code, sentence);
                return 0;
        }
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

int set_check_unchanging(const struct handle *set) {
        if (!set || !set->changing)
                return 0;
        if (handle_is_inherited(set))
                raise_error(-ECHILD, "the set was being committed, suspended or resumed when this "
                                     "process was forked: connect and open it again");
        else
                raise_error(-EBUSY, "another thread is committing, suspending or resuming the set");
        return -1;
}

void set_count_call(struct handle *set, bool begins) {
        if (set)
                set->n_calls = begins ? set->n_calls + 1 : set->n_calls - 1;
}
