/* SPDX-License-Identifier: MIT */

/* Connections and heaps. shmclient/_native.pyi names the arguments. */

#include "native.h"

static PyObject *connect_to(PyObject *module, PyObject *args) {
        struct shmc_connect_options o = { sizeof(o), .should_stop = call_should_stop,
                                          .report_faults = 1 };
        CLEANUP_OBJECT PyObject *path = NULL;
        PyObject *address, *self;

        if (!PyArg_ParseTuple(args, "OzO&", &address, &o.name, to_u64, &o.timeout_usec) ||
            (address != Py_None && !PyUnicode_FSConverter(address, &path)) || library_load() < 0)
                return NULL;
        o.address = path ? PyBytes_AS_STRING(path) : NULL;

        self = handle_new(NULL, NULL);
        if (self && CALL(lib.connect(&o, &HANDLE(self)->connection)) < 0)
                Py_CLEAR(self);
        return self;
}

static PyObject *synchronize(PyObject *module, PyObject *connection) {
        struct handle *c;

        return to_connection(connection, &c) ? none_unless_failed(CALL(lib.sync(c->connection)))
                                             : NULL;
}

static PyObject *explain(PyObject *module, PyObject *args) {
        char text[2048];
        uint64_t address;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&O&", to_connection, &c, to_u64, &address) ||
            CALL(lib.explain(c->connection, (void *)(uintptr_t)address, text, sizeof(text))) < 0)
                return NULL;
        return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *heap_create(PyObject *module, PyObject *args) {
        struct shmc_heap_options o = { .struct_size = sizeof(o) };
        const char *heap;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&sO&O&O&zzzz", to_connection, &c, &heap, to_u64, &o.flags,
                              to_u64, &o.max_size, to_u64, &o.mode, &o.device, &o.owner, &o.group,
                              &o.readers))
                return NULL;
        return none_unless_failed(CALL(lib.heap_create(c->connection, heap, &o)));
}

static PyObject *heap_remove(PyObject *module, PyObject *args) {
        const char *heap;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&s", to_connection, &c, &heap))
                return NULL;
        return none_unless_failed(CALL(lib.heap_remove(c->connection, heap)));
}

static PyObject *heap_info(PyObject *module, PyObject *args) {
        struct shmc_heap_info i = { .struct_size = sizeof(i) };
        const char *heap;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&z", to_connection, &c, &heap) ||
            CALL(lib.heap_get_info(c->connection, heap, &i)) < 0)
                return NULL;
        return Py_BuildValue("K(sKKKKKKK)", i.flags, i.device, i.max_size, i.reserved, i.used,
                             i.n_buffers, i.uid, i.gid, i.mode);
}

PyMethodDef connection_functions[] = {
        { "connect", connect_to, METH_VARARGS, NULL },
        { "sync", synchronize, METH_O, NULL },
        { "explain", explain, METH_VARARGS, NULL },
        { "heap_create", heap_create, METH_VARARGS, NULL },
        { "heap_remove", heap_remove, METH_VARARGS, NULL },
        { "heap_info", heap_info, METH_VARARGS, NULL },
        {},
};
