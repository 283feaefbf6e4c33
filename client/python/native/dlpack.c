/* SPDX-License-Identifier: MIT */

/* DLPack capsules, in the layouts of version 1.1 and of the versions before 1.0. */

#include "native.h"

#define LEGACY_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"
#define FLAG_READ_ONLY 1
#define FLAG_IS_COPIED 2

struct tensor {
        void *data;
        int32_t device_type, device_id;
        int32_t n_dimensions;
        uint8_t type_code, bits;
        uint16_t lanes;
        int64_t *shape, *strides;
        uint64_t byte_offset;
};

struct legacy {
        struct tensor tensor;
        void *context;
        void (*deleter)(struct legacy *);
};

struct versioned {
        uint32_t major, minor;
        void *context;
        void (*deleter)(struct versioned *);
        uint64_t flags;
        struct tensor tensor;
};

struct package {
        union {
                struct legacy legacy;
                struct versioned versioned;
        };
        PyObject *view;
        int64_t dimensions[]; /* the shape, then the strides in items */
};

/* Consumers call this from any thread, with or without the GIL, and even after Python has ended. */
static void package_free(struct package *package) {
        if (Py_IsInitialized()) {
                PyGILState_STATE state = PyGILState_Ensure();

                Py_DECREF(package->view);
                PyGILState_Release(state);
        }
        free(package);
}

static void delete_legacy(struct legacy *legacy) {
        package_free(legacy->context);
}

static void delete_versioned(struct versioned *versioned) {
        package_free(versioned->context);
}

/* A consumer renames the capsule, and then owns the package. */
static void capsule_free(PyObject *capsule) {
        if (PyCapsule_IsValid(capsule, LEGACY_NAME) || PyCapsule_IsValid(capsule, VERSIONED_NAME))
                package_free(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

PyObject *view_to_dlpack(PyObject *self, PyObject *args) {
        const struct view *v = (struct view *)self;
        Py_ssize_t n = Py_SIZE(self);
        struct tensor t = { .data = v->address, .n_dimensions = (int32_t)n };
        struct package *package;
        PyObject *capsule;
        int is_versioned;

        if (!PyArg_ParseTuple(args, "(ii)(bbH)p", &t.device_type, &t.device_id, &t.type_code,
                              &t.bits, &t.lanes, &is_versioned))
                return NULL;
        package = malloc(sizeof(*package) + 2 * (size_t)n * sizeof(int64_t));
        if (!package)
                return PyErr_NoMemory();

        t.shape = package->dimensions;
        t.strides = package->dimensions + n;
        for (Py_ssize_t i = 0; i < n; i++) {
                t.shape[i] = v->dimensions[i];
                t.strides[i] = v->dimensions[n + i] / v->item_size;
        }
        if (is_versioned)
                package->versioned = (struct versioned){
                        .major = 1,
                        .minor = 1,
                        .context = package,
                        .deleter = delete_versioned,
                        .flags = (v->read_only ? FLAG_READ_ONLY : 0) |
                                 (PyByteArray_CheckExact(v->owner) ? FLAG_IS_COPIED : 0),
                        .tensor = t,
                };
        else
                package->legacy = (struct legacy){ t, package, delete_legacy };
        Py_INCREF(self);
        package->view = self;

        capsule = PyCapsule_New(package, is_versioned ? VERSIONED_NAME : LEGACY_NAME, capsule_free);
        if (!capsule)
                package_free(package);
        return capsule;
}
