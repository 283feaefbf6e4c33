/* SPDX-License-Identifier: MIT */

/*
 * shmclient._native: the part of the package that Python cannot do soundly. Everything that the
 * library hands out lives in a Handle, and ends with that object's last reference. Calls in
 * progress and views hold references, so no order of closing and collecting frees what is still in
 * use.
 */

#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include <shmclient.h>

/* library.c: libshmclient is loaded on first use, so a wheel can be built where it is missing. */

/* clang-format off */
#define LIBRARY_FUNCTIONS(X) \
        X(connect) X(disconnect) X(sync) X(last_error_marked) X(explain) \
        X(heap_create) X(heap_remove) X(heap_get_info) \
        X(alloc_many) X(export_many) X(import_many) X(revoke) X(release) X(release_many) \
        X(buffer_address) X(buffer_size) X(buffer_id) X(buffer_flags) X(buffer_device) \
        X(buffer_local_device) X(buffer_wait) X(buffer_get_fd) X(read) X(write) X(check) \
        X(set_open) X(set_alloc) X(set_add) X(set_commit) X(set_close) X(set_unlink) \
        X(set_version) X(set_fingerprint) X(set_count) X(set_entry) X(set_find) \
        X(set_footprint) X(set_suspend) X(set_resume) X(set_get_fd) \
        X(channel_open) X(channel_get_info) X(channel_get_fd) X(channel_shutdown) \
        X(channel_close) X(channel_acquire) X(channel_receive) \
        X(frame_send) X(frame_release) X(frame_read) X(frame_write) X(frame_wait) \
        X(torch_begin) X(torch_begin_draft) X(torch_end) X(torch_free) X(torch_find) X(torch_add)

#define DECLARE_FUNCTION(name) __typeof__(shmc_##name) *(name);
extern struct library {
        LIBRARY_FUNCTIONS(DECLARE_FUNCTION)
} lib;
/* clang-format on */

/* Like every int here that is not the library's: 0, or -1 with an exception set. */
int library_load(void);
/* Raises the package's exception for a negative errno, and returns NULL. */
PyObject *raise_error(int code, const char *sentence);

uint64_t now_usec(void);

struct call {
        PyThreadState *thread;
        bool interrupted;
};

void call_begin(struct call *call);
int call_end(struct call *call, int result);
/* Runs the signal handlers for a call that waits. */
int call_should_stop(void *userdata);

/* Runs a library call without the GIL. Gives its result, or -1 with an exception set. Outputs may
 * have been filled even then, if a signal handler raised just as the call succeeded. */
#define CALL(expression)                        \
        ({                                      \
                struct call call_;              \
                call_begin(&call_);             \
                call_end(&call_, (expression)); \
        })

/* Around a release without the GIL. It cannot fail, and may run in a destructor. So what a signal
 * handler raises meanwhile ends its wait, and is raised in the next Python code. */
struct release {
        struct call call;
        PyObject *type, *value, *traceback; /* the exception that was on its way */
};

void release_begin(struct release *release);
void release_end(struct release *release);

static inline PyObject *none_unless_failed(int r) {
        return r < 0 ? NULL : Py_BuildValue("");
}

static inline void drop_object(PyObject **object) {
        Py_XDECREF(*object);
}
#define CLEANUP_OBJECT __attribute__((cleanup(drop_object)))

/* Converters for PyArg_ParseTuple()'s "O&". */
int to_u64(PyObject *object, void *ret);
int to_connection(PyObject *object, void *ret); /* struct handle * */
int to_buffer(PyObject *object, void *ret);     /* struct handle * */
int to_set(PyObject *object, void *ret);        /* struct handle * */
int to_memory(PyObject *object, void *ret);     /* struct handle *, of a buffer or a frame */

/* handle.c */

struct handle {
        PyObject ob_base;
        /* At most one of these five is set. */
        shmc *connection;
        shmc_buffer *buffer;
        shmc_set *set;
        struct end *end;
        struct shmc_frame *frame; /* until it is sent */

        struct handle *via; /* the channel of a frame, and the connection of the rest */
        PyObject *notes;    /* the package's; they must not lead back to a Handle */
        unsigned n_forks;   /* the count of forks when it was made; a child's differs */

        /* Of a buffer. */
        PyObject *failure;     /* the errno and the sentence, if it could not be received */
        struct handle *parent; /* the set that it belongs to */
        bool without_entry;    /* a draft's, with no entry: the commit would free it */

        struct alias *alias; /* of an acquired frame on the host, once it has had a view */

        /* Of a set or a frame. The GIL protects them. */
        size_t n_without_entry, n_writable_views, n_calls;
        bool changing; /* being committed, suspended, resumed or sent */
        bool suspended;
        bool has_fd;
};

extern PyTypeObject handle_type;
/* An empty one, made before the call that fills it, so that no failure can leak the result. */
PyObject *handle_new(struct handle *via, struct handle *parent);
#define HANDLE(object) ((struct handle *)(object))

static inline bool handle_is_frame(const struct handle *h) {
        return h->via && h->via->end;
}

/* The Handle that counts the calls and the writable views of a buffer or frame, or NULL. */
static inline struct handle *handle_counter(struct handle *h) {
        return handle_is_frame(h) ? h : h->parent;
}

void handles_note_fork(void);
bool handle_is_inherited(const struct handle *h);
/* Whether a forked child may touch this buffer. */
bool handle_is_inheritable(const struct handle *h);
/* Whether this process is a forked child that may not. */
bool handle_is_lost_by_fork(const struct handle *h);

/* Fails while another thread changes @set, which may be NULL. */
int set_check_unchanging(const struct handle *set);

/* CALL() for something that must not overlap with a change of @set, which may be NULL. */
#define CALL_WITHIN(set, expression)                    \
        ({                                              \
                struct handle *within_ = (set);         \
                int r_ = set_check_unchanging(within_); \
                if (r_ >= 0) {                          \
                        set_count_call(within_, true);  \
                        r_ = CALL(expression);          \
                        set_count_call(within_, false); \
                }                                       \
                r_;                                     \
        })
void set_count_call(struct handle *set, bool begins);

/* work.c: before the library waits for the card. These run Python code, and never fail. */
void drain_buffer(const struct handle *h, const shmc_buffer *b);
void drain_set(const struct handle *h);

/* channels.c */

struct end {
        shmc_channel *channel;
        struct shmc_channel_info info;
        pthread_mutex_t sending;    /* over a send and the count in @info; taken without the GIL */
        LIST_HEAD(, alias) aliases; /* that no frame has */
        size_t n_aliases;
};

void end_free(struct handle *h);

/* frames.c */
bool frame_is_on_host(const struct handle *h);
/* The range that views may cover. */
int frame_locate(struct handle *h, char **ret_start, uint64_t *ret_size);
void frame_free(struct handle *h);

/* aliases.c */
struct alias *alias_take(struct end *end, const void *slot);
void *alias_address(const struct alias *alias);
int alias_protect(struct alias *alias, bool read_only); /* accepts NULL */
void alias_put(struct end *end, struct alias *alias);
void aliases_free(struct end *end);

/* view.c */

/* A C-contiguous array that keeps its memory alive. It never changes. */
struct view {
        PyVarObject ob_base; /* its size is the number of dimensions */
        PyObject *owner;     /* a buffer's or frame's Handle, or a bytearray of its own */
        void *address;
        struct range *range; /* NULL unless the owner is a buffer with addresses */
        TAILQ_ENTRY(view) range_link;
        bool read_only;
        Py_ssize_t size, item_size;
        char format[4];
        Py_ssize_t dimensions[]; /* the shape, then the strides in bytes */
};

extern PyTypeObject view_type, exporter_type;

/* addresses.c: @start and @size are those of the view's whole buffer. */
int addresses_add(struct view *v, const void *start, uint64_t size);
void addresses_remove(struct view *v);

/* dlpack.c */
PyObject *view_to_dlpack(PyObject *self, PyObject *args);

extern PyMethodDef connection_functions[], buffer_functions[], set_functions[], torch_functions[],
        address_functions[], channel_functions[], frame_functions[];
