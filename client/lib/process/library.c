/* SPDX-License-Identifier: MIT */

/* Each thread's last error, and checks of the arguments that many calls share. */

#include <limits.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "client/lib/process/library.h"
#include "hal/user.h"

#define STRUCT_SIZE_MAX (64 * KIB)

#define SAME_FLAG(name) \
        _Static_assert(SHMC_##name == PROTO_##name, "flags go on the wire as they are")
SAME_FLAG(ZERO);
SAME_FLAG(POPULATE);
SAME_FLAG(DEDICATED);
SAME_FLAG(GUARD);
SAME_FLAG(GUARD_FRONT);
SAME_FLAG(NO_MAP);
SAME_FLAG(READ_ONLY);
SAME_FLAG(HOLD);
SAME_FLAG(ONCE);
SAME_FLAG(ANY_USER);
SAME_FLAG(FABRIC);
SAME_FLAG(TRUST_READERS);
SAME_FLAG(BUILD);
SAME_FLAG(REPLACE);
SAME_FLAG(WRITABLE);
SAME_FLAG(NO_INHERIT);
SAME_FLAG(NO_SYNC);
SAME_FLAG(SEND);
SAME_FLAG(LATEST);
SAME_FLAG(SHARED);
_Static_assert(SHMC_BATCH_MAX == PROTO_BATCH_MAX, "a batch is one request");

struct sentence {
        char plain[ERROR_TEXT_MAX], marked[ERROR_TEXT_MAX + ERROR_MARKS_MAX];
};

/* Only pointers, in static storage, which a signal handler can set without allocating. */
static __thread __attribute__((tls_model("initial-exec"))) const char *last_error, *last_marked;
static pthread_key_t text_key;
static bool has_text_key;

static void free_text(void *text) {
        last_error = last_marked = NULL;
        free(text);
}

static void make_text_key(void) {
        has_text_key = pthread_key_create(&text_key, free_text) == 0;
}

static struct sentence *thread_text(void) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        struct sentence *text;

        pthread_once(&once, make_text_key);
        if (!has_text_key)
                return NULL;
        text = pthread_getspecific(text_key);
        if (!text && (text = malloc(sizeof(*text))) && pthread_setspecific(text_key, text) != 0)
                free(TAKE(text));
        return text;
}

void library_set_last_error(const struct error *error) {
        struct sentence *text = thread_text();

        if (!text) {
                library_fail_constant(error->code, "there was no memory to describe the failure");
                return;
        }
        text_copy(text->plain, sizeof(text->plain), error->text);
        error_copy_marked(error, text->marked);
        last_error = text->plain;
        last_marked = text->marked;
}

int library_fail_constant(int code, const char *sentence) {
        last_error = last_marked = sentence;
        return code;
}

const char *shmc_last_error(void) {
        return last_error ?: "";
}

const char *shmc_last_error_marked(void) {
        return last_marked ?: "";
}

int library_check_struct_size(size_t given, size_t known, struct error *error) {
        if (given < sizeof(given) || given > STRUCT_SIZE_MAX ||
            (given < known && given % sizeof(void *) != 0))
                return fail(error, -EINVAL, "struct_size is %zu: set it to the size of the struct",
                            given);
        return 0;
}

int library_read_options(const void *given, void *ret, size_t size, struct error *error) {
        size_t given_size;

        memset(ret, 0, size);
        if (!given)
                return 0;
        memcpy(&given_size, given, sizeof(given_size));
        if (library_check_struct_size(given_size, size, error) < 0)
                return error->code;
        for (size_t i = size; i < given_size; i++)
                if (((const uint8_t *)given)[i] != 0)
                        return fail(error, -EINVAL,
                                    "the options set a field at byte %zu, beyond the %zu that this "
                                    "libshmclient knows: upgrade it",
                                    i, size);
        memcpy(ret, given, min_u64(given_size, size));
        return 0;
}

int library_fail_descriptor(int code, struct error *error) {
        struct rlimit limit = {};

        if (code != -EMFILE)
                return fail(error, code, "cannot get a descriptor: %m");
        getrlimit(RLIMIT_NOFILE, &limit);
        return fail(error, code,
                    "this process has no descriptor to spare (RLIMIT_NOFILE is %ju): close some, "
                    "or raise it with ulimit -n",
                    (uintmax_t)limit.rlim_cur);
}

int library_resolve_name(const char *argument, const char *what, char ret[NAME_ARGUMENT_MAX],
                         struct error *error) {
        static const char infix[] = ":local:";
        char *device, *local;
        uint64_t number;
        int kind;

        *ret = '\0';
        if (!argument)
                return 0;
        if (!text_copy(ret, NAME_ARGUMENT_MAX - HAL_NAME_MAX, argument) || !*ret)
                return fail(error, -EINVAL, "\"%.80s\" is not a %s: it is %s", argument, what,
                            *ret ? "too long" : "empty");
        local = strstr(ret, infix);
        if (!local)
                return 0;

        device = memrchr(ret, '@', (size_t)(local - ret));
        device = device ? device + 1 : ret;
        kind = hal_kind_find(device, (size_t)(local - device));
        if (kind < 0)
                return fail(error, -ENODEV, "there is no device %.80s: its kind is unknown",
                            device);
        if (!hal_user((size_t)kind)->resolve_local ||
            parse_u64(local + strlen(infix), &number) < 0 || number > INT_MAX)
                return fail(error, -EINVAL,
                            "\"%.80s\" is not a device: write it like ascend:local:0", device);

        return hal_user((size_t)kind)->resolve_local((unsigned)number, local + 1, error);
}

bool library_switch_is_on(const char *name) {
        return parse_boolean(secure_getenv(name) ?: "") > 0;
}
