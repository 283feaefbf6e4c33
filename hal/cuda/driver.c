/* SPDX-License-Identifier: MIT */

/* Loads libcuda.so.1, and finds its functions. */

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "hal/cuda/driver.h"

#define LIBRARY "libcuda.so.1"

static _Atomic(struct cuda_api *) loaded;

static int fail_to_load(const char *message, struct error *error) {
        /* The linker starts with the bare name only if it found no such file. */
        if (strncmp(message, LIBRARY ":", strlen(LIBRARY ":")) == 0)
                return fail(error, -ENOENT,
                            LIBRARY " is not in LD_LIBRARY_PATH or the linker's cache; install the "
                                    "NVIDIA driver, or start the container with a GPU");
        return fail(error, -ENODEV,
                    LIBRARY " does not load: %.400s; repair the NVIDIA driver's installation",
                    message);
}

/* Threads may race, and the first to finish wins. A lock could be left held by a fork(). */
int cuda_load(struct error *error) {
        CLEANUP_FREE struct cuda_api *api = NULL;
        struct cuda_api *none = NULL;
        const char *missing = NULL;
        void *library;

        if (atomic_load(&loaded))
                return 0;
        library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
        if (!library)
                return fail_to_load(dlerror(), error);
        api = malloc(sizeof(*api));
        if (!api)
                return fail_oom(error);

#define RESOLVE(name, ...) missing = (api->name = dlsym(library, #name)) ? missing : #name;
        CUDA_FUNCTIONS(RESOLVE)
        if (missing)
                return fail(error, -ENODEV,
                            LIBRARY " lacks %s; shmd needs NVIDIA's driver 470 or newer", missing);

        if (atomic_compare_exchange_strong(&loaded, &none, api))
                api = NULL;
        return 0;
}

const struct cuda_api *cuda_api(void) {
        return atomic_load(&loaded);
}

#define LIST_STATUS(name, ...) { "CUDA_ERROR_" #name, __VA_ARGS__ },
const struct hal_status cuda_statuses[] = { CUDA_STATUSES(LIST_STATUS){} };
