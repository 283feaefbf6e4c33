/* SPDX-License-Identifier: MIT */

/* Work that is queued where the library cannot wait for it: in torch_npu, on the host. */

#include "native.h"

#define ASCEND "ascend:"

void drain_buffer(const struct handle *h, const shmc_buffer *b) {
        PyObject *type, *value, *traceback, *module, *result;
        PyThreadState *thread;
        int local;

        if (!b || handle_is_inherited(h) || !Py_IsInitialized() ||
            lib.buffer_flags(b) & (SHMC_NO_MAP | SHMC_NO_SYNC) ||
            strncmp(lib.buffer_device(b), ASCEND, strlen(ASCEND)) != 0)
                return;
        thread = PyEval_SaveThread();
        local = lib.buffer_local_device(b);
        PyEval_RestoreThread(thread);
        if (local < 0)
                return;

        /* A destructor can run while an exception is on its way. */
        PyErr_Fetch(&type, &value, &traceback);
        module = PyImport_ImportModule("shmclient._npu");
        result = module ? PyObject_CallMethod(module, "drain", "i", local) : NULL;
        if (!result)
                PyErr_WriteUnraisable(module);
        Py_XDECREF(result);
        Py_XDECREF(module);
        PyErr_Restore(type, value, traceback);
}

/* A set is on one card. */
void drain_set(const struct handle *h) {
        const struct shmc_entry *first = h->set && !h->changing ? lib.set_entry(h->set, 0) : NULL;

        drain_buffer(h, first ? first->buffer : NULL);
}
