/* SPDX-License-Identifier: MIT */

/* A frame's Handle: where its memory is, sending it, and releasing it. */

#include "native.h"

int to_memory(PyObject *object, void *ret) {
        struct handle *h = HANDLE(object);

        if (Py_TYPE(object) != &handle_type || !handle_is_frame(h))
                return to_buffer(object, ret);
        if (handle_is_inherited(h)) {
                raise_error(-ECHILD, "a forked child does not inherit channels or their frames: "
                                     "connect and open the channel again");
                return 0;
        }
        if (!h->frame || h->changing) {
                raise_error(-EBADF, "the frame has been sent");
                return 0;
        }
        *(struct handle **)ret = h;
        return 1;
}

static int to_frame(PyObject *object, void *ret) {
        if (!to_memory(object, ret))
                return 0;
        if (!HANDLE(object)->frame)
                raise_error(-EINVAL, "a buffer is no frame");
        return HANDLE(object)->frame != NULL;
}

bool frame_is_on_host(const struct handle *h) {
        return strcmp(h->via->end->info.device, "host") == 0;
}

int frame_locate(struct handle *h, char **ret_start, uint64_t *ret_size) {
        struct end *end = h->via->end;
        bool is_acquired = end->info.flags & SHMC_SEND;

        if (is_acquired && !h->alias && frame_is_on_host(h)) {
                h->alias = alias_take(end, h->frame->address);
                if (!h->alias)
                        return -1;
        }
        *ret_start = h->alias ? alias_address(h->alias) : h->frame->address;
        *ret_size = is_acquired ? end->info.slot_size : h->frame->size;
        return 0;
}

/* On a card the Handle's notes know which stream to wait for. */
static int choose_stream(struct handle *h) {
        CLEANUP_OBJECT PyObject *number = NULL;
        uint64_t stream;

        h->frame->stream = NULL;
        if (!h->notes)
                return 0;
        number = PyObject_CallMethod(h->notes, "choose", NULL);
        if (!number || !to_u64(number, &stream))
                return -1;
        h->frame->stream = (void *)(uintptr_t)stream;
        return 0;
}

void frame_free(struct handle *h) {
        PyObject *type, *value, *traceback;
        struct release release;

        if (handle_is_inherited(h))
                return;
        if (h->alias)
                alias_put(h->via->end, h->alias);
        if (!h->frame)
                return;

        /* A destructor can run while an exception is on its way. */
        PyErr_Fetch(&type, &value, &traceback);
        if (Py_IsInitialized() && choose_stream(h) < 0)
                PyErr_WriteUnraisable(h->notes);
        PyErr_Restore(type, value, traceback);

        release_begin(&release);
        lib.frame_release(h->frame);
        release_end(&release);
}

/* Once it is sent, another thread may acquire the slot, so its sequence cannot be read there. */
static int send_and_count(struct end *end, struct shmc_frame *f, uint64_t *ret_sequence) {
        int r;

        pthread_mutex_lock(&end->sending);
        r = lib.frame_send(f);
        if (r >= 0)
                *ret_sequence = ++end->info.n_sent;
        pthread_mutex_unlock(&end->sending);
        return r;
}

static int send_to_receivers(struct handle *h, uint64_t *ret_sequence) {
        int r, sent;

        if (choose_stream(h) < 0 || (h->n_writable_views > 0 && alias_protect(h->alias, true) < 0))
                return -1;
        r = CALL(sent = send_and_count(h->via->end, h->frame, ret_sequence));
        if (sent >= 0)
                h->frame = NULL;
        else
                alias_protect(h->alias, false);
        return r;
}

static PyObject *frame_send(PyObject *module, PyObject *args) {
        uint64_t size, sequence = 0;
        Py_ssize_t meta_size;
        const char *meta;
        struct handle *h;
        int r;

        if (!PyArg_ParseTuple(args, "O&O&y#", to_frame, &h, to_u64, &size, &meta, &meta_size))
                return NULL;
        if (!(h->via->end->info.flags & SHMC_SEND) || meta_size > SHMC_FRAME_META_MAX)
                return raise_error(-EINVAL, "the frame was received, or its meta is too long");
        if (h->n_calls > 0)
                return raise_error(-EBUSY, "another thread is copying to or from the frame");

        h->frame->size = size;
        h->frame->meta_size = (uint64_t)meta_size;
        memcpy(h->frame->meta, meta, (size_t)meta_size);
        h->changing = true;
        r = send_to_receivers(h, &sequence);
        h->changing = false;
        return r < 0 ? NULL : PyLong_FromUnsignedLongLong(sequence);
}

static PyObject *frame_address(PyObject *module, PyObject *frame) {
        struct handle *h;
        uint64_t size;
        char *start;

        if (!to_frame(frame, &h))
                return NULL;
        return frame_locate(h, &start, &size) < 0 ? NULL : PyLong_FromVoidPtr(start);
}

static PyObject *frame_wait(PyObject *module, PyObject *frame) {
        struct handle *h;
        int r;

        if (!to_frame(frame, &h))
                return NULL;
        h->n_calls++;
        r = choose_stream(h) < 0 ? -1 : CALL(lib.frame_wait(h->frame));
        h->n_calls--;
        return none_unless_failed(r);
}

PyMethodDef frame_functions[] = {
        { "frame_send", frame_send, METH_VARARGS, NULL },
        { "frame_address", frame_address, METH_O, NULL },
        { "frame_wait", frame_wait, METH_O, NULL },
        {},
};
