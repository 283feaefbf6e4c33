/* SPDX-License-Identifier: MIT */

/* Buffers and tokens. A single call is a batch of one. Batches arrive as tuples, which no other
 * thread can change while the GIL is released. */

#include "native.h"

static Py_ssize_t batch_size(PyObject *tuple) {
        if (PyTuple_GET_SIZE(tuple) <= SHMC_BATCH_MAX)
                return PyTuple_GET_SIZE(tuple);
        raise_error(-E2BIG, "a batch holds up to " Py_STRINGIFY(SHMC_BATCH_MAX) " items: split it");
        return -1;
}

/* A list of Handles, or NULL with the buffers released. They are all NULL if the library failed. */
static PyObject *adopt_buffers(struct handle *c, int r, Py_ssize_t n, shmc_buffer *buffers[]) {
        PyObject *list = r < 0 ? NULL : PyList_New(n);
        Py_ssize_t i = 0;

        for (PyObject *h; list && i < n && (h = handle_new(c, NULL)); i++) {
                HANDLE(h)->buffer = buffers[i];
                PyList_SET_ITEM(list, i, h);
        }
        if (i < n) {
                lib.release_many((size_t)(n - i), buffers + i);
                Py_CLEAR(list);
        }
        return list;
}

static PyObject *alloc(PyObject *module, PyObject *args) {
        struct shmc_alloc_options o = { .struct_size = sizeof(o) };
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        uint64_t sizes[SHMC_BATCH_MAX];
        PyObject *tuple;
        Py_ssize_t n;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&O!O&O&O&O&zz", to_connection, &c, &PyTuple_Type, &tuple,
                              to_u64, &o.flags, to_u64, &o.alignment, to_u64, &o.guard_size, to_u64,
                              &o.wait_usec, &o.heap, &o.label))
                return NULL;
        n = batch_size(tuple);
        if (n < 0)
                return NULL;
        for (Py_ssize_t i = 0; i < n; i++) {
                buffers[i] = NULL;
                if (!to_u64(PyTuple_GET_ITEM(tuple, i), &sizes[i]))
                        return NULL;
        }
        return adopt_buffers(c, CALL(lib.alloc_many(c->connection, (size_t)n, sizes, &o, buffers)),
                             n, buffers);
}

static PyObject *import_tokens(PyObject *module, PyObject *args) {
        struct shmc_import_options o = { .struct_size = sizeof(o) };
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        const char *tokens[SHMC_BATCH_MAX];
        PyObject *tuple;
        Py_ssize_t n;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&O!O&z", to_connection, &c, &PyTuple_Type, &tuple, to_u64,
                              &o.flags, &o.device))
                return NULL;
        n = batch_size(tuple);
        if (n < 0)
                return NULL;
        for (Py_ssize_t i = 0; i < n; i++) {
                buffers[i] = NULL;
                if (!PyArg_Parse(PyTuple_GET_ITEM(tuple, i), "s", &tokens[i]))
                        return NULL;
        }
        return adopt_buffers(c,
                             CALL(lib.import_many(c->connection, (size_t)n, tokens, &o, buffers)),
                             n, buffers);
}

/* Takes an errno and a sentence, which every use of the result raises. */
static PyObject *failed_buffer(PyObject *module, PyObject *args) {
        PyObject *self = handle_new(NULL, NULL);

        if (self) {
                Py_INCREF(args);
                HANDLE(self)->failure = args;
        }
        return self;
}

static PyObject *list_tokens(Py_ssize_t n, char tokens[][SHMC_TOKEN_MAX]) {
        PyObject *list = PyList_New(n);

        for (Py_ssize_t i = 0; list && i < n; i++) {
                PyObject *token = PyUnicode_FromString(tokens[i]);

                PyList_SET_ITEM(list, i, token);
                if (!token)
                        Py_CLEAR(list);
        }
        return list;
}

static PyObject *export_buffers(PyObject *module, PyObject *args) {
        struct shmc_export_options o = { .struct_size = sizeof(o) };
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        char(*tokens)[SHMC_TOKEN_MAX];
        PyObject *tuple, *list;
        struct handle *h;
        Py_ssize_t n;
        int r;

        if (!PyArg_ParseTuple(args, "O!O&O&", &PyTuple_Type, &tuple, to_u64, &o.flags, to_u64,
                              &o.ttl_usec))
                return NULL;
        n = batch_size(tuple);
        if (n <= 0)
                return n < 0 ? NULL : PyList_New(0);
        for (Py_ssize_t i = 0; i < n; i++) {
                if (!to_buffer(PyTuple_GET_ITEM(tuple, i), &h) ||
                    set_check_unchanging(h->parent) < 0)
                        return NULL;
                buffers[i] = h->buffer;
        }
        tokens = PyMem_Calloc((size_t)n, SHMC_TOKEN_MAX);
        if (!tokens)
                return PyErr_NoMemory();

        for (Py_ssize_t i = 0; i < n; i++)
                set_count_call(HANDLE(PyTuple_GET_ITEM(tuple, i))->parent, true);
        r = CALL(lib.export_many((size_t)n, buffers, &o, tokens));
        for (Py_ssize_t i = 0; i < n; i++)
                set_count_call(HANDLE(PyTuple_GET_ITEM(tuple, i))->parent, false);

        list = r < 0 ? NULL : list_tokens(n, tokens);
        PyMem_Free(tokens);
        return list;
}

static PyObject *revoke_token(PyObject *module, PyObject *args) {
        const char *token;
        struct handle *c;

        if (!PyArg_ParseTuple(args, "O&s", to_connection, &c, &token))
                return NULL;
        return none_unless_failed(CALL(lib.revoke(c->connection, token)));
}

static PyObject *buffer_info(PyObject *module, PyObject *buffer) {
        struct handle *h;
        shmc_buffer *b;

        if (!to_buffer(buffer, &h) || set_check_unchanging(h->parent) < 0)
                return NULL;
        b = h->buffer;
        return Py_BuildValue("KKKKs", (uint64_t)(uintptr_t)lib.buffer_address(b),
                             lib.buffer_size(b), lib.buffer_id(b), lib.buffer_flags(b),
                             lib.buffer_device(b));
}

static int transfer(struct handle *h, uint64_t offset, void *data, size_t size, bool writes) {
        if (h->frame)
                return CALL_WITHIN(h, writes ? lib.frame_write(h->frame, offset, data, size)
                                             : lib.frame_read(h->frame, offset, data, size));
        return CALL_WITHIN(h->parent, writes ? lib.write(h->buffer, offset, data, size)
                                             : lib.read(h->buffer, offset, data, size));
}

static PyObject *read_bytes(PyObject *module, PyObject *args) {
        struct handle *h;
        uint64_t offset;
        PyObject *bytes;
        Py_ssize_t size;

        if (!PyArg_ParseTuple(args, "O&O&n", to_memory, &h, to_u64, &offset, &size))
                return NULL;
        bytes = PyBytes_FromStringAndSize(NULL, size);
        if (bytes && transfer(h, offset, PyBytes_AS_STRING(bytes), (size_t)size, false) < 0)
                Py_CLEAR(bytes);
        return bytes;
}

static PyObject *copy(PyObject *args, bool writes) {
        struct handle *h;
        uint64_t offset;
        Py_buffer data;
        int r;

        if (!PyArg_ParseTuple(args, writes ? "O&O&y*" : "O&O&w*", to_memory, &h, to_u64, &offset,
                              &data))
                return NULL;
        r = transfer(h, offset, data.buf, (size_t)data.len, writes);
        PyBuffer_Release(&data);
        return none_unless_failed(r);
}

static PyObject *read_into(PyObject *module, PyObject *args) {
        return copy(args, false);
}

static PyObject *write_bytes(PyObject *module, PyObject *args) {
        return copy(args, true);
}

static PyObject *check(PyObject *module, PyObject *buffer) {
        struct handle *h;

        if (!to_buffer(buffer, &h))
                return NULL;
        return none_unless_failed(CALL_WITHIN(h->parent, lib.check(h->buffer)));
}

static PyObject *wait_for_work(PyObject *module, PyObject *buffer) {
        struct handle *h;

        if (!to_buffer(buffer, &h) || set_check_unchanging(h->parent) < 0)
                return NULL;
        set_count_call(h->parent, true);
        drain_buffer(h, h->buffer);
        set_count_call(h->parent, false);
        return none_unless_failed(CALL_WITHIN(h->parent, lib.buffer_wait(h->buffer)));
}

static PyObject *local_device(PyObject *module, PyObject *buffer) {
        struct handle *h;
        int r;

        if (!to_buffer(buffer, &h))
                return NULL;
        r = CALL_WITHIN(h->parent, lib.buffer_local_device(h->buffer));
        return r < 0 ? NULL : PyLong_FromLong(r);
}

static PyObject *buffer_fd(PyObject *module, PyObject *buffer) {
        PyObject *result = NULL;
        struct handle *h;
        uint64_t offset;
        int fd = -1;

        if (!to_buffer(buffer, &h))
                return NULL;
        if (CALL_WITHIN(h->parent, fd = lib.buffer_get_fd(h->buffer, &offset)) >= 0)
                result = Py_BuildValue("iK", fd, offset);
        if (!result && fd >= 0)
                close(fd);
        return result;
}

/* Releases together those in the list that nothing else refers to. */
static PyObject *release_many(PyObject *module, PyObject *args) {
        shmc_buffer **buffers;
        struct release release;
        PyObject *list;
        size_t n = 0;

        if (!PyArg_ParseTuple(args, "O!", &PyList_Type, &list))
                return NULL;
        buffers = PyMem_Calloc((size_t)PyList_GET_SIZE(list), sizeof(shmc_buffer *));
        if (!buffers)
                return PyErr_NoMemory();
        for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
                PyObject *h = PyList_GET_ITEM(list, i);

                if (Py_TYPE(h) == &handle_type && Py_REFCNT(h) == 1 && !HANDLE(h)->parent) {
                        drain_buffer(HANDLE(h), HANDLE(h)->buffer);
                        buffers[n++] = HANDLE(h)->buffer;
                        HANDLE(h)->buffer = NULL;
                }
        }
        release_begin(&release);
        if (n > 0)
                lib.release_many(n, buffers);
        release_end(&release);
        PyMem_Free(buffers);
        Py_RETURN_NONE;
}

PyMethodDef buffer_functions[] = {
        { "alloc", alloc, METH_VARARGS, NULL },
        { "import_tokens", import_tokens, METH_VARARGS, NULL },
        { "failed_buffer", failed_buffer, METH_VARARGS, NULL },
        { "export", export_buffers, METH_VARARGS, NULL },
        { "revoke", revoke_token, METH_VARARGS, NULL },
        { "buffer_info", buffer_info, METH_O, NULL },
        { "local_device", local_device, METH_O, NULL },
        { "buffer_fd", buffer_fd, METH_O, NULL },
        { "read", read_bytes, METH_VARARGS, NULL },
        { "read_into", read_into, METH_VARARGS, NULL },
        { "write", write_bytes, METH_VARARGS, NULL },
        { "check", check, METH_O, NULL },
        { "wait", wait_for_work, METH_O, NULL },
        { "release_many", release_many, METH_VARARGS, NULL },
        {},
};
