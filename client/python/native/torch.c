/* SPDX-License-Identifier: MIT */

/* Steering PyTorch's allocator. PyTorch calls the library itself, and owns the buffers. */

#include "native.h"

static int to_address(PyObject *object, void *ret) {
        *(void **)ret = PyLong_AsVoidPtr(object);
        return !PyErr_Occurred();
}

static PyObject *torch_begin(PyObject *module, PyObject *args) {
        struct shmc_alloc_options o = { .struct_size = sizeof(o) };
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&zz", to_connection, &c, &o.heap, &o.label))
                return NULL;
        return none_unless_failed(CALL(lib.torch_begin(c->connection, &o)));
}

static PyObject *torch_begin_draft(PyObject *module, PyObject *set) {
        struct handle *s;

        return to_set(set, &s) ? none_unless_failed(CALL_WITHIN(s, lib.torch_begin_draft(s->set)))
                               : NULL;
}

static PyObject *torch_end(PyObject *module, PyObject *unused) {
        return library_load() < 0 ? NULL : none_unless_failed(CALL(lib.torch_end()));
}

static PyObject *torch_free(PyObject *module, PyObject *number) {
        void *address;

        if (!to_address(number, &address) || library_load() < 0)
                return NULL;
        return none_unless_failed(CALL((lib.torch_free(address, 0, 0, NULL), 0)));
}

static PyObject *torch_holds(PyObject *module, PyObject *args) {
        PyObject *set = NULL;
        struct handle *s = NULL;
        shmc_buffer *buffer;
        uint64_t offset;
        void *address;

        if (!PyArg_ParseTuple(args, "O&|O", to_address, &address, &set) ||
            (set && !to_set(set, &s)) || library_load() < 0)
                return NULL;
        return PyBool_FromLong(lib.torch_find(s ? s->set : NULL, address, &buffer, &offset) >= 0);
}

static PyObject *torch_add(PyObject *module, PyObject *args) {
        const char *key, *meta;
        struct handle *s;
        void *address;
        uint64_t size;

        if (!PyArg_ParseTuple(args, "O&sO&O&s", to_set, &s, &key, to_address, &address, to_u64,
                              &size, &meta))
                return NULL;
        return none_unless_failed(CALL_WITHIN(s, lib.torch_add(s->set, key, address, size, meta)));
}

/* The caller holds the tensor, so PyTorch cannot free the buffer meanwhile. */
static PyObject *torch_export(PyObject *module, PyObject *number) {
        char token[1][SHMC_TOKEN_MAX];
        shmc_buffer *buffer;
        uint64_t offset;
        void *address;

        if (!to_address(number, &address) || library_load() < 0 ||
            CALL(lib.torch_find(NULL, address, &buffer, &offset)) < 0 ||
            CALL(lib.export_many(1, &buffer, SHMC_OPTIONS(export, .flags = SHMC_ONCE), token)) < 0)
                return NULL;
        return Py_BuildValue("sK", token[0], offset);
}

PyMethodDef torch_functions[] = {
        { "torch_begin", torch_begin, METH_VARARGS, NULL },
        { "torch_begin_draft", torch_begin_draft, METH_O, NULL },
        { "torch_end", torch_end, METH_NOARGS, NULL },
        { "torch_free", torch_free, METH_O, NULL },
        { "torch_holds", torch_holds, METH_VARARGS, NULL },
        { "torch_add", torch_add, METH_VARARGS, NULL },
        { "torch_export", torch_export, METH_O, NULL },
        {},
};
