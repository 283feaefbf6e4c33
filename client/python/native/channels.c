/* SPDX-License-Identifier: MIT */

/* Ends of channels, and waiting for their frames. shmclient/_native.pyi names the arguments. */

#include "native.h"

static int to_channel(PyObject *object, void *ret) {
        if (Py_TYPE(object) != &handle_type || !HANDLE(object)->end) {
                raise_error(-EBADF, "the channel is closed");
                return 0;
        }
        *(struct handle **)ret = HANDLE(object);
        return 1;
}

void end_free(struct handle *h) {
        struct release release;

        /* In a child they are holes, which something else may have filled. */
        if (!handle_is_inherited(h))
                aliases_free(h->end);
        release_begin(&release);
        lib.channel_close(h->end->channel);
        release_end(&release);
        free(h->end);
}

static PyObject *channel_open(PyObject *module, PyObject *args) {
        struct shmc_channel_options o = { .struct_size = sizeof(o) };
        CLEANUP_OBJECT PyObject *self = NULL;
        const char *name;
        struct handle *c;
        struct end *end;

        if (!PyArg_ParseTuple(args, "O&sO&O&O&O&z", to_connection, &c, &name, to_u64, &o.flags,
                              to_u64, &o.slot_size, to_u64, &o.n_slots, to_u64, &o.wait_usec,
                              &o.heap))
                return NULL;
        self = handle_new(c, NULL);
        if (!self)
                return NULL;
        end = HANDLE(self)->end = calloc(1, sizeof(*end));
        if (!end)
                return PyErr_NoMemory();

        o.flags |= SHMC_INTERRUPTIBLE;
        pthread_mutex_init(&end->sending, NULL);
        end->info.struct_size = sizeof(end->info);
        if (CALL(lib.channel_open(c->connection, name, &o, &end->channel)) < 0 ||
            CALL(lib.channel_get_info(end->channel, &end->info)) < 0)
                return NULL;
        return Py_BuildValue("OKKsK", self, end->info.slot_size, end->info.n_slots,
                             end->info.device, end->info.local_device);
}

static PyObject *channel_fd(PyObject *module, PyObject *channel) {
        struct handle *h;
        int fd;

        if (!to_channel(channel, &h))
                return NULL;
        fd = CALL(lib.channel_get_fd(h->end->channel));
        return fd < 0 ? NULL : PyLong_FromLong(fd);
}

/* It fails only in a forked child, where there is nothing to end. */
static PyObject *channel_shutdown(PyObject *module, PyObject *channel) {
        struct release release;
        struct handle *h;

        if (!to_channel(channel, &h))
                return NULL;
        release_begin(&release);
        lib.channel_shutdown(h->end->channel);
        release_end(&release);
        Py_RETURN_NONE;
}

/* As Python's own calls do, this runs the handlers after a signal, and then waits on. */
static int wait_for_frame(shmc_channel *ch, bool to_send, uint64_t wait, struct shmc_frame **ret) {
        for (;;) {
                uint64_t start = wait == 0 || wait == SHMC_FOREVER ? 0 : now_usec(), spent;
                struct call call;
                int r;

                call_begin(&call);
                r = (to_send ? lib.channel_acquire : lib.channel_receive)(ch, wait, ret);
                if (r != -EINTR)
                        return call_end(&call, r);
                if (call_end(&call, 0) < 0 || PyErr_CheckSignals() < 0)
                        return -1;
                spent = start ? now_usec() - start : 0;
                wait -= spent < wait ? spent : wait;
        }
}

static PyObject *take_frame(PyObject *module, PyObject *args) {
        CLEANUP_OBJECT PyObject *self = NULL;
        struct shmc_frame *f;
        struct handle *h;
        uint64_t wait;
        int to_send;

        if (!PyArg_ParseTuple(args, "O&pO&", to_channel, &h, &to_send, to_u64, &wait))
                return NULL;
        self = handle_new(h, NULL);
        if (!self || wait_for_frame(h->end->channel, to_send, wait, &HANDLE(self)->frame) < 0)
                return NULL;
        f = HANDLE(self)->frame;
        return Py_BuildValue("OKy#KK", self, f->size, f->meta, (Py_ssize_t)f->meta_size,
                             f->sequence, f->n_skipped);
}

PyMethodDef channel_functions[] = {
        { "channel_open", channel_open, METH_VARARGS, NULL },
        { "channel_fd", channel_fd, METH_O, NULL },
        { "channel_shutdown", channel_shutdown, METH_O, NULL },
        { "take_frame", take_frame, METH_VARARGS, NULL },
        {},
};
