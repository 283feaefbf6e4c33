/* SPDX-License-Identifier: MIT */

/* Sets: building, reading, suspending and resuming them. */

#include "native.h"

/* CALL() for something that remaps the set, while nothing else may use it. */
#define CALL_ALONE(set, expression)              \
        ({                                       \
                int r_;                          \
                drain_set(set);                  \
                r_ = check_unused(set);          \
                if (r_ >= 0) {                   \
                        (set)->changing = true;  \
                        r_ = CALL(expression);   \
                        (set)->changing = false; \
                }                                \
                r_;                              \
        })

static int check_unused(const struct handle *set) {
        if (set->n_calls == 0 || handle_is_inherited(set))
                return set_check_unchanging(set);
        raise_error(-EBUSY, "another thread is using the set: let its call finish first");
        return -1;
}

static PyObject *set_open(PyObject *module, PyObject *args) {
        struct shmc_set_options o = { .struct_size = sizeof(o) };
        const char *name;
        PyObject *self;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&sO&O&O&zzzO&O&", to_connection, &c, &name, to_u64, &o.flags,
                              to_u64, &o.newer_than, to_u64, &o.wait_usec, &o.heap, &o.fingerprint,
                              &o.group, to_u64, &o.group_size, to_u64, &o.version))
                return NULL;
        self = handle_new(c, NULL);
        if (self && CALL(lib.set_open(c->connection, name, &o, &HANDLE(self)->set)) < 0)
                Py_CLEAR(self);
        return self;
}

static PyObject *set_alloc(PyObject *module, PyObject *args) {
        struct handle *s;
        PyObject *self;
        uint64_t size;

        if (!PyArg_ParseTuple(args, "O&O&", to_set, &s, to_u64, &size))
                return NULL;
        self = handle_new(s->via, s);
        if (!self)
                return NULL;
        HANDLE(self)->without_entry = true;
        s->n_without_entry++;
        if (CALL_WITHIN(s, lib.set_alloc(s->set, size, &HANDLE(self)->buffer)) < 0)
                Py_CLEAR(self);
        return self;
}

static PyObject *set_footprint(PyObject *module, PyObject *args) {
        struct handle *s;
        uint64_t size;

        if (!PyArg_ParseTuple(args, "O&O&", to_set, &s, to_u64, &size) ||
            set_check_unchanging(s) < 0)
                return NULL;
        return PyLong_FromUnsignedLongLong(lib.set_footprint(s->set, size));
}

/* It waits for nothing, so it keeps the GIL. */
static PyObject *set_add(PyObject *module, PyObject *args) {
        const char *key, *meta;
        uint64_t offset, size;
        struct handle *s, *b;
        int r;

        if (!PyArg_ParseTuple(args, "O&sO&O&O&z", to_set, &s, &key, to_buffer, &b, to_u64, &offset,
                              to_u64, &size, &meta) ||
            set_check_unchanging(s) < 0)
                return NULL;
        r = lib.set_add(s->set, key, b->buffer, offset, size, meta);
        if (r < 0)
                return raise_error(r, lib.last_error_marked());
        s->n_without_entry -= b->without_entry;
        b->without_entry = false;
        Py_RETURN_NONE;
}

static PyObject *set_commit(PyObject *module, PyObject *args) {
        int keeps_views;
        struct handle *s;

        if (!PyArg_ParseTuple(args, "O&p", to_set, &s, &keeps_views))
                return NULL;
        if (s->n_without_entry > 0)
                return raise_error(-EBUSY, "the commit would free a buffer that has no entry: add "
                                           "one, or release the buffer and delete its views");
        if (s->n_writable_views > 0 && !keeps_views)
                return raise_error(-EBUSY,
                                   "the draft has writable views, and writing to one after the "
                                   "commit would crash: delete them, or pass keep_views=True");
        return none_unless_failed(CALL_ALONE(s, lib.set_commit(s->set)));
}

static PyObject *set_info(PyObject *module, PyObject *set) {
        struct handle *s;

        if (!to_set(set, &s) || set_check_unchanging(s) < 0)
                return NULL;
        return Py_BuildValue("KsnN", lib.set_version(s->set), lib.set_fingerprint(s->set),
                             (Py_ssize_t)lib.set_count(s->set), PyBool_FromLong(s->suspended));
}

static PyObject *set_keys(PyObject *module, PyObject *set) {
        struct handle *s;
        PyObject *list;

        if (!to_set(set, &s) || set_check_unchanging(s) < 0)
                return NULL;
        list = PyList_New(0);
        for (size_t i = 0; list && i < lib.set_count(s->set); i++) {
                CLEANUP_OBJECT PyObject *key = PyUnicode_FromString(lib.set_entry(s->set, i)->key);

                if (!key || PyList_Append(list, key) < 0)
                        Py_CLEAR(list);
        }
        return list;
}

static PyObject *set_find(PyObject *module, PyObject *args) {
        const struct shmc_entry *e;
        struct handle *s;
        PyObject *buffer;
        Py_ssize_t length;
        const char *key;

        if (!PyArg_ParseTuple(args, "O&y#", to_set, &s, &key, &length) ||
            set_check_unchanging(s) < 0)
                return NULL;
        e = strlen(key) == (size_t)length ? lib.set_find(s->set, key) : NULL;
        if (!e)
                Py_RETURN_NONE;
        buffer = handle_new(s->via, s);
        if (!buffer)
                return NULL;
        HANDLE(buffer)->buffer = e->buffer;
        return Py_BuildValue("NKKN", buffer, e->offset, e->size,
                             PyUnicode_DecodeUTF8(e->meta, (Py_ssize_t)strlen(e->meta), "replace"));
}

/* A call that fails may leave the set either way, so the library is asked. */
static PyObject *note_whether_suspended(struct handle *s, int r, bool if_successful) {
        const struct shmc_entry *first = s->changing ? NULL : lib.set_entry(s->set, 0);

        if (r >= 0)
                s->suspended = if_successful;
        else if (first)
                s->suspended = lib.read(first->buffer, 0, NULL, 0) == -ESTALE;
        return none_unless_failed(r);
}

static PyObject *set_suspend(PyObject *module, PyObject *set) {
        struct handle *s;

        if (!to_set(set, &s))
                return NULL;
        return note_whether_suspended(s, CALL_ALONE(s, lib.set_suspend(s->set)), true);
}

static PyObject *set_resume(PyObject *module, PyObject *args) {
        struct shmc_set_options o = { .struct_size = sizeof(o) };
        struct handle *s;

        if (!PyArg_ParseTuple(args, "O&O&O&O&zO&", to_set, &s, to_u64, &o.flags, to_u64,
                              &o.newer_than, to_u64, &o.wait_usec, &o.fingerprint, to_u64,
                              &o.version))
                return NULL;
        return note_whether_suspended(s, CALL_ALONE(s, lib.set_resume(s->set, &o)), false);
}

static PyObject *set_get_fd(PyObject *module, PyObject *set) {
        struct handle *s;
        int fd;

        if (!to_set(set, &s))
                return NULL;
        /* An event loop asks again and again, also while another thread resumes. */
        if (s->has_fd && !handle_is_inherited(s))
                return PyLong_FromLong(lib.set_get_fd(s->set));
        fd = CALL_WITHIN(s, lib.set_get_fd(s->set));
        if (fd < 0)
                return NULL;
        s->has_fd = true;
        return PyLong_FromLong(fd);
}

static PyObject *set_unlink(PyObject *module, PyObject *args) {
        const char *heap, *name;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&zs", to_connection, &c, &heap, &name))
                return NULL;
        return none_unless_failed(CALL(lib.set_unlink(c->connection, heap, name)));
}

PyMethodDef set_functions[] = {
        { "set_open", set_open, METH_VARARGS, NULL },
        { "set_alloc", set_alloc, METH_VARARGS, NULL },
        { "set_footprint", set_footprint, METH_VARARGS, NULL },
        { "set_add", set_add, METH_VARARGS, NULL },
        { "set_commit", set_commit, METH_VARARGS, NULL },
        { "set_info", set_info, METH_O, NULL },
        { "set_keys", set_keys, METH_O, NULL },
        { "set_find", set_find, METH_VARARGS, NULL },
        { "set_suspend", set_suspend, METH_O, NULL },
        { "set_resume", set_resume, METH_VARARGS, NULL },
        { "set_get_fd", set_get_fd, METH_O, NULL },
        { "set_unlink", set_unlink, METH_VARARGS, NULL },
        {},
};
