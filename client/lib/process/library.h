/* SPDX-License-Identifier: MIT */

/* What every public function needs: its entry, its options and its result. */
#pragma once

#include <pthread.h>

#include "client/shmclient.h"
#include "proto/messages.h"

/* A call that was cancelled half-way would leave locks held and references unaccounted for. */
#define NO_CANCELLATION               \
        CLEANUP(restore_cancellation) \
        __attribute__((unused)) int cancellation_ = disable_cancellation()

static inline int disable_cancellation(void) {
        int old;

        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &old);
        return old;
}

static inline void restore_cancellation(const int *old) {
        pthread_setcancelstate(*old, NULL);
}

/* Holds @mutex to the end of the scope. */
#define LOCKED(mutex)    \
        CLEANUP(unlockp) \
        __attribute__((unused)) pthread_mutex_t *locked_ = (pthread_mutex_lock(mutex), (mutex))

static inline void unlockp(pthread_mutex_t **mutex) {
        pthread_mutex_unlock(*mutex);
}

void library_set_last_error(const struct error *error);
/* The same for a constant sentence, and returns @code. Safe in a signal handler. */
int library_fail_constant(int code, const char *sentence);

/* The body of a public function: calls FUNCTION(..., &error) and returns what it does. */
#define LIBRARY_CALL(function, ...)                                          \
        ({                                                                   \
                NO_CANCELLATION;                                             \
                struct error error_;                                         \
                int result_ = function(__VA_ARGS__ __VA_OPT__(, )(&error_)); \
                if (result_ < 0)                                             \
                        library_set_last_error(&error_);                     \
                result_;                                                     \
        })

/* Fills @ret, of @size bytes, from a caller's struct, which may be shorter or longer. @given may be
 * NULL. */
int library_read_options(const void *given, void *ret, size_t size, struct error *error);
/* Whether @given can be the size of a struct that this library knows with @known bytes. */
int library_check_struct_size(size_t given, size_t known, struct error *error);

/* A descriptor could not be had; names the limit if that is why. */
int library_fail_descriptor(int code, struct error *error);

static inline int library_fail_null(const char *argument, struct error *error) {
        return fail(error, -EINVAL, "%s is NULL", argument);
}

static inline int library_fail_reply(struct error *error) {
        return fail(error, -EBADMSG, "shmd sent a malformed reply");
}

/* Room for a heap or device argument. */
#define NAME_ARGUMENT_MAX 256

/* Copies a heap or device argument, with "KIND:local:K" turned into the machine-wide name. */
int library_resolve_name(const char *argument, const char *what, char ret[NAME_ARGUMENT_MAX],
                         struct error *error);

/* Whether an environment variable such as SHMC_GUARD is set to yes. */
bool library_switch_is_on(const char *name);
