/* SPDX-License-Identifier: MIT */

/* The module, and calling libshmclient. */

#include "native.h"

#include <dlfcn.h>
#include <sys/syscall.h>

#define SONAME "libshmclient.so.0"

struct library lib;

/* The call that this thread is in, while it does not run Python code. */
static __thread struct call *current_call;
static __thread uint64_t deadline;

PyObject *raise_error(int code, const char *sentence) {
        CLEANUP_OBJECT PyObject *text = NULL, *errors = NULL, *error = NULL;

        /* First, since Python code may call the library, which overwrites the sentence. */
        text = PyUnicode_DecodeUTF8(sentence, (Py_ssize_t)strlen(sentence), "backslashreplace");
        errors = text ? PyImport_ImportModule("shmclient._errors") : NULL;
        error = errors ? PyObject_CallMethod(errors, "from_errno", "iO", -code, text) : NULL;
        if (error)
                PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        return NULL;
}

static int fail_loading(const char *remedy) {
        char sentence[1024];

        snprintf(sentence, sizeof(sentence), "%s: %s", dlerror(), remedy);
        raise_error(-ELIBACC, sentence);
        return -1;
}

int library_load(void) {
        struct library loaded;
        void *object;

        if (lib.connect)
                return 0;
        object = dlopen(SONAME, RTLD_NOW);
        if (!object)
                return fail_loading("install shmd and run ldconfig, or set LD_LIBRARY_PATH");

#define RESOLVE(name)                               \
        loaded.name = dlsym(object, "shmc_" #name); \
        if (!loaded.name)                           \
                return fail_loading("upgrade libshmclient");
        LIBRARY_FUNCTIONS(RESOLVE)
        lib = loaded;
        return 0;
}

void call_begin(struct call *call) {
        *call = (struct call){ .thread = PyEval_SaveThread() };
        current_call = call;
}

int call_end(struct call *call, int result) {
        current_call = NULL;
        PyEval_RestoreThread(call->thread);
        if (result < 0 && !call->interrupted)
                raise_error(result, lib.last_error_marked());
        return result < 0 || call->interrupted ? -1 : result;
}

void release_begin(struct release *release) {
        PyErr_Fetch(&release->type, &release->value, &release->traceback);
        call_begin(&release->call);
}

static int raise_now(void *exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
        return -1;
}

void release_end(struct release *release) {
        if (call_end(&release->call, 0) < 0) {
                CLEANUP_OBJECT PyObject *type = NULL, *traceback = NULL;
                PyObject *exception;

                PyErr_Fetch(&type, &exception, &traceback);
                PyErr_NormalizeException(&type, &exception, &traceback);
                if (Py_AddPendingCall(raise_now, exception) < 0)
                        Py_DECREF(exception);
        }
        PyErr_Restore(release->type, release->value, release->traceback);
}

uint64_t now_usec(void) {
        struct timespec now;

        clock_gettime(CLOCK_MONOTONIC, &now);
        return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* From that much later on, this thread's calls give -EINTR where they would wait. 0 lifts that. */
static PyObject *limit_waits(PyObject *module, PyObject *number) {
        uint64_t usec;

        if (!to_u64(number, &usec))
                return NULL;
        deadline = usec > 0 ? now_usec() + usec : 0;
        Py_RETURN_NONE;
}

int call_should_stop(void *userdata) {
        struct call *call = current_call;

        if (deadline > 0 && now_usec() >= deadline)
                return 1;
        /* Only the main thread runs handlers. Another that asked for the GIL while the interpreter
         * exits would be ended here, inside the library. */
        if (!call || syscall(SYS_gettid) != getpid())
                return 0;
        if (!call->interrupted) {
                current_call = NULL;
                PyEval_RestoreThread(call->thread);
                call->interrupted = PyErr_CheckSignals() < 0;
                call->thread = PyEval_SaveThread();
                current_call = call;
        }
        return call->interrupted;
}

int to_u64(PyObject *object, void *ret) {
        CLEANUP_OBJECT PyObject *number = PyNumber_Index(object);

        if (!number)
                return 0;
        *(uint64_t *)ret = PyLong_AsUnsignedLongLong(number);
        if (!PyErr_Occurred())
                return 1;
        PyErr_Clear();
        raise_error(-EINVAL, "a size, offset or other number is negative, or 2**64 or more");
        return 0;
}

#define FLAG(name) \
        { #name, SHMC_##name }
static const struct {
        const char *name;
        long value;
} flags[] = {
        FLAG(ZERO),           FLAG(POPULATE), FLAG(DEDICATED), FLAG(GUARD),
        FLAG(GUARD_FRONT),    FLAG(NO_MAP),   FLAG(READ_ONLY), FLAG(HOLD),
        FLAG(ONCE),           FLAG(ANY_USER), FLAG(FABRIC),    FLAG(TRUST_READERS),
        FLAG(BUILD),          FLAG(REPLACE),  FLAG(WRITABLE),  FLAG(NO_INHERIT),
        FLAG(NO_SYNC),        FLAG(SEND),     FLAG(LATEST),    FLAG(SHARED),
        FLAG(FRAME_META_MAX),
};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
        static PyMethodDef functions[] = { { "limit_waits", limit_waits, METH_O, NULL }, {} };
        static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "shmclient._native",
                                          .m_size = -1, .m_methods = functions };
        CLEANUP_OBJECT PyObject *module = PyModule_Create(&definition);

        if (pthread_atfork(NULL, NULL, handles_note_fork) != 0)
                return PyErr_NoMemory();
        if (!module || PyModule_AddType(module, &handle_type) < 0 ||
            PyModule_AddType(module, &view_type) < 0 ||
            PyModule_AddType(module, &exporter_type) < 0 ||
            PyModule_AddFunctions(module, connection_functions) < 0 ||
            PyModule_AddFunctions(module, buffer_functions) < 0 ||
            PyModule_AddFunctions(module, set_functions) < 0 ||
            PyModule_AddFunctions(module, torch_functions) < 0 ||
            PyModule_AddFunctions(module, address_functions) < 0 ||
            PyModule_AddFunctions(module, channel_functions) < 0 ||
            PyModule_AddFunctions(module, frame_functions) < 0 ||
            PyModule_AddStringConstant(module, "SONAME", SONAME) < 0)
                return NULL;
        for (size_t i = 0; i < sizeof(flags) / sizeof(flags[0]); i++)
                if (PyModule_AddIntConstant(module, flags[i].name, flags[i].value) < 0)
                        return NULL;
        Py_INCREF(module);
        return module;
}
