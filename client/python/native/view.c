/* SPDX-License-Identifier: MIT */

/* Views, and the buffer protocol. */

#include "native.h"

#define VIEW(object) ((struct view *)(object))

/* The set or frame in whose memory a write through this view would land. */
static struct handle *written_to(const struct view *v) {
        return v->owner && Py_TYPE(v->owner) == &handle_type && !v->read_only
                       ? handle_counter(HANDLE(v->owner))
                       : NULL;
}

static int fail_view(const char *sentence) {
        PyErr_SetString(PyExc_BufferError, sentence);
        return -1;
}

static int set_shape(struct view *v, PyObject *shape) {
        Py_ssize_t n = Py_SIZE(v), stride = v->item_size;
        bool is_empty = false;

        for (Py_ssize_t i = n - 1; i >= 0; i--) {
                Py_ssize_t length = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, i));

                v->dimensions[i] = length;
                v->dimensions[n + i] = stride;
                is_empty |= length == 0;
                if (length < 0 || __builtin_mul_overflow(stride, length ?: 1, &stride))
                        return fail_view("the shape is too large for an array");
        }
        v->size = is_empty ? 0 : stride;
        return 0;
}

/* From now on the size reaches from the first element to the end of the last. */
static int set_strides(struct view *v, PyObject *strides) {
        Py_ssize_t n = Py_SIZE(v), size = v->item_size;

        if (strides == Py_None || v->size == 0)
                return 0;
        if (!PyTuple_Check(strides) || PyTuple_GET_SIZE(strides) != n)
                return fail_view("the strides do not match the shape");
        for (Py_ssize_t i = 0; i < n; i++) {
                Py_ssize_t items = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, i)), reach;
                Py_ssize_t *stride = &v->dimensions[n + i];

                if (items < 0 || __builtin_mul_overflow(items, v->item_size, stride) ||
                    __builtin_mul_overflow(*stride, v->dimensions[i] - 1, &reach) ||
                    __builtin_add_overflow(size, reach, &size))
                        return fail_view("the strides are too large for an array");
        }
        v->size = size;
        return 0;
}

static int set_memory(struct view *v, PyObject *owner, uint64_t offset) {
        uint64_t size;
        char *start;

        if (PyByteArray_CheckExact(owner)) {
                start = PyByteArray_AS_STRING(owner);
                size = (uint64_t)PyByteArray_GET_SIZE(owner);
        } else if (Py_TYPE(owner) == &handle_type && handle_is_frame(HANDLE(owner))) {
                struct handle *h;

                if (!to_memory(owner, &h) || frame_locate(h, &start, &size) < 0)
                        return -1;
                v->read_only = !(h->via->end->info.flags & SHMC_SEND);
        } else {
                struct handle *h;

                if (!to_buffer(owner, &h) || set_check_unchanging(h->parent) < 0)
                        return -1;
                if (handle_is_lost_by_fork(h)) {
                        raise_error(-ECHILD,
                                    "a forked child does not inherit drafts, writable sets, device "
                                    "memory or what has no_inherit=True: connect and get it again");
                        return -1;
                }
                if (h->parent && h->parent->suspended)
                        return fail_view("the set is suspended: resume it first");
                if (lib.buffer_flags(h->buffer) & SHMC_NO_MAP)
                        return fail_view("the memory is not mapped, because of no_map=True");
                start = lib.buffer_address(h->buffer);
                size = lib.buffer_size(h->buffer);
                v->read_only = lib.buffer_flags(h->buffer) & SHMC_READ_ONLY;
        }
        if (offset > size || (uint64_t)v->size > size - offset)
                return fail_view("the shape does not fit into the buffer");

        /* Given NULL for an empty array, consumers allocate, or never call the deleter. */
        v->address = start ? start + offset : (void *)v;
        Py_INCREF(owner);
        v->owner = owner;
        if (written_to(v))
                written_to(v)->n_writable_views++;
        return PyByteArray_CheckExact(owner) || !HANDLE(owner)->buffer
                       ? 0
                       : addresses_add(v, start, size);
}

static PyObject *view_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
        PyObject *owner, *shape, *strides = Py_None, *self;
        unsigned char item_size;
        const char *format;
        uint64_t offset;

        if (!PyArg_ParseTuple(args, "OO&sbO!|O", &owner, to_u64, &offset, &format, &item_size,
                              &PyTuple_Type, &shape, &strides))
                return NULL;
        self = type->tp_alloc(type, PyTuple_GET_SIZE(shape));
        if (!self)
                return NULL;
        VIEW(self)->item_size = item_size ?: 1;
        strncpy(VIEW(self)->format, format, sizeof(VIEW(self)->format) - 1);
        if (set_shape(VIEW(self), shape) < 0 || set_strides(VIEW(self), strides) < 0 ||
            set_memory(VIEW(self), owner, offset) < 0)
                Py_CLEAR(self);
        return self;
}

static void view_free(PyObject *self) {
        addresses_remove(VIEW(self));
        if (written_to(VIEW(self)))
                written_to(VIEW(self))->n_writable_views--;
        Py_XDECREF(VIEW(self)->owner);
        Py_TYPE(self)->tp_free(self);
}

static bool asks_for(int flags, int wanted) {
        return (flags & wanted) == wanted;
}

/* 'C', 'F' or 'A' for either, as PyBuffer_IsContiguous() takes it; 0 if any strides will do. */
static char wanted_order(int flags) {
        if (asks_for(flags, PyBUF_C_CONTIGUOUS) || !asks_for(flags, PyBUF_STRIDES))
                return 'C';
        if (asks_for(flags, PyBUF_F_CONTIGUOUS))
                return 'F';
        return asks_for(flags, PyBUF_ANY_CONTIGUOUS) ? 'A' : 0;
}

static bool is_on_host(const struct handle *h) {
        return h->buffer ? strcmp(lib.buffer_device(h->buffer), "host") == 0 : frame_is_on_host(h);
}

static int view_get_buffer(PyObject *self, Py_buffer *ret, int flags) {
        struct view *v = VIEW(self);
        Py_buffer array = { .len = v->item_size,
                            .itemsize = v->item_size,
                            .ndim = (int)Py_SIZE(v),
                            .shape = v->dimensions,
                            .strides = v->dimensions + Py_SIZE(v) };

        for (int i = 0; i < array.ndim; i++)
                array.len *= array.shape[i];
        if (Py_TYPE(v->owner) == &handle_type && !is_on_host(HANDLE(v->owner)))
                return fail_view("the CPU cannot address an accelerator's memory: use read(), "
                                 "write() or DLPack");
        if (v->read_only && asks_for(flags, PyBUF_WRITABLE))
                return fail_view("the memory is read-only");
        if (wanted_order(flags) && !PyBuffer_IsContiguous(&array, wanted_order(flags)))
                return fail_view("the array is not contiguous in the order that was asked for");

        if (PyBuffer_FillInfo(ret, self, v->address, array.len, v->read_only, flags) < 0)
                return -1;
        if (asks_for(flags, PyBUF_ND)) {
                ret->itemsize = v->item_size;
                ret->format = asks_for(flags, PyBUF_FORMAT) ? v->format : NULL;
                ret->ndim = (int)Py_SIZE(v);
                ret->shape = ret->ndim > 0 ? v->dimensions : NULL;
                ret->strides = ret->shape && asks_for(flags, PyBUF_STRIDES)
                                       ? v->dimensions + ret->ndim
                                       : NULL;
        }
        return 0;
}

PyTypeObject view_type = {
        .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
        .tp_name = "shmclient._native.View",
        .tp_basicsize = sizeof(struct view),
        .tp_itemsize = 2 * sizeof(Py_ssize_t),
        .tp_flags = Py_TPFLAGS_DEFAULT,
        .tp_new = view_new,
        .tp_dealloc = view_free,
        .tp_as_buffer = &(PyBufferProcs){ .bf_getbuffer = view_get_buffer },
        .tp_methods = (PyMethodDef[]){ { "to_dlpack", view_to_dlpack, METH_VARARGS, NULL }, {} },
};

/*
 * Exporter gives Python classes the buffer protocol, which they cannot have themselves before 3.12.
 * The consumer gets a View, and so does not depend on the exporter staying open.
 *
 * numpy.ndarray(buffer=...) is the exception: it gives the buffer back at once, and keeps the
 * address and the exporter. Its request is recognised, and then the exporter holds the View for it.
 */
static int exporter_get_buffer(PyObject *self, Py_buffer *ret, int flags) {
        CLEANUP_OBJECT PyObject *view = PyObject_CallMethod(self, "_view", NULL);

        ret->obj = NULL;
        if (!view || PyObject_GetBuffer(view, ret, flags) < 0)
                return -1;
        if ((flags & ~PyBUF_WRITABLE) == PyBUF_ANY_CONTIGUOUS &&
            PyObject_SetAttrString(self, "_lent", view) < 0) {
                PyBuffer_Release(ret);
                return -1;
        }
        return 0;
}

/* Never called, but numpy.frombuffer() holds on to a buffer only if its exporter has this. */
static void exporter_release_buffer(PyObject *self, Py_buffer *buffer) {
}

PyTypeObject exporter_type = {
        .ob_base = { PyObject_HEAD_INIT(NULL) 0 },
        .tp_name = "shmclient._native.Exporter",
        .tp_basicsize = sizeof(PyObject),
        .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
        .tp_new = PyType_GenericNew,
        .tp_as_buffer = &(PyBufferProcs){ exporter_get_buffer, exporter_release_buffer },
};
