/* SPDX-License-Identifier: MIT */

/* Loads the HAL and the ACL runtime, and finds their functions. */

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/search.h"

#define LOAD_POLL_USEC 1000
#define ALL_FUNCTIONS(X) ASCEND_FUNCTIONS(X) X(ACL, ALWAYS, aclrtGetSocName, void)

enum {
        LIBRARY_HAL,
        LIBRARY_ACL,
        N_LIBRARIES,
};

struct driver {
        struct ascend_api api;
        const char *paths[N_LIBRARIES];
};

static const char *const library_names[N_LIBRARIES] = { "libascend_hal.so", "libascendcl.so" };

/* Set only once it is complete. */
static _Atomic(struct driver *) loaded;
/* A lock that names its process, so that a child that was forked during a load can take it. */
static _Atomic pid_t loading_in;

static int driver_require(const struct driver *driver, unsigned needs, int code,
                          struct error *error) {
#define LIST_SYMBOL(library, need, name, ...) \
        { #name, driver->api.name, LIBRARY_##library, ASCEND_NEED_##need },
        const struct symbol {
                const char *name;
                const void *address;
                unsigned library, needs;
        } symbols[] = { ALL_FUNCTIONS(LIST_SYMBOL) };

        for (const struct symbol *s = symbols; s < symbols + ARRAY_SIZE(symbols); s++)
                if (!s->address && (s->needs & needs))
                        return fail(error, code, "%s lacks %s, which needs a newer %s",
                                    driver->paths[s->library], s->name,
                                    s->library == LIBRARY_HAL ? "Ascend driver" : "CANN");
        return 0;
}

/* The file that @function is in. */
static const char *path_of(const void *function, unsigned library) {
        Dl_info info;

        return dladdr(function, &info) ? info.dli_fname : library_names[library];
}

/* The runtime will dlopen() these by their bare names. Not every release has them, and one that
 * misses them says so itself. */
static void preload_plugins(const struct ascend_search *search, const struct ascend_api *api) {
        struct ascend_library library;
        struct error ignored;
        char soc[64] = "";
        bool is_950 = api->halGetSocVersion &&
                      api->halGetSocVersion(0, soc, sizeof(soc) - 1) == 0 &&
                      !ascend_soc_is_before_950(soc);

        ascend_search_load(search, "libtsdclient.so", &library, &ignored);
        ascend_search_load(search, is_950 ? "libruntime_v200.so" : "libruntime_v100.so", &library,
                           &ignored);
}

static int driver_load(const char *directory, struct error *error) {
        CLEANUP(ascend_search_deinit) struct ascend_search search = {};
        CLEANUP_FREE struct driver *driver = calloc(1, sizeof(*driver));
        struct ascend_library libraries[N_LIBRARIES];
        int r;

        if (!driver)
                return fail_oom(error);
        r = ascend_search_init(&search, directory, error);
        if (r < 0)
                return r;

        for (unsigned i = 0; i < N_LIBRARIES; i++) {
                r = ascend_search_load(&search, library_names[i], &libraries[i], error);
                if (r < 0)
                        return error->code = i == LIBRARY_HAL ? r : -ENODEV;
        }
#define RESOLVE(library, need, name, ...) \
        driver->api.name = dlsym(libraries[LIBRARY_##library].handle, #name);
        ALL_FUNCTIONS(RESOLVE)
        driver->paths[LIBRARY_HAL] = path_of(driver->api.drvGetDevNum, LIBRARY_HAL);
        driver->paths[LIBRARY_ACL] = path_of(driver->api.aclInit, LIBRARY_ACL);

        r = driver_require(driver, ASCEND_NEED_ALWAYS, -ENODEV, error);
        if (r < 0)
                return r;
        if (libraries[LIBRARY_ACL].off_linker_path)
                preload_plugins(&search, &driver->api);

        atomic_store(&loaded, TAKE(driver));
        return 0;
}

int ascend_load(const char *directory, struct error *error) {
        pid_t self;
        int r;

        if (atomic_load(&loaded))
                return 0;

        self = getpid();
        while (atomic_exchange(&loading_in, self) == self)
                usleep(LOAD_POLL_USEC);
        r = atomic_load(&loaded) ? 0 : driver_load(directory, error);
        atomic_store(&loading_in, 0);
        return r;
}

const struct ascend_api *ascend_api(void) {
        return &atomic_load(&loaded)->api;
}

const char *ascend_hal_path(void) {
        return atomic_load(&loaded)->paths[LIBRARY_HAL];
}

int ascend_require(unsigned needs, struct error *error) {
        return driver_require(atomic_load(&loaded), needs, -EOPNOTSUPP, error);
}

#define LIST_STATUS(name, value, errno_value, ...) { #name, value, errno_value, "" __VA_ARGS__ },
const struct hal_status ascend_statuses[] = { ASCEND_STATUSES(LIST_STATUS){} };

static bool starts_with(const char *text, const char *prefix) {
        return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The older chips are a closed set, so an unknown one counts as new. */
bool ascend_soc_is_before_950(const char *soc) {
        return starts_with(soc, "Ascend310") || starts_with(soc, "Ascend910_93") ||
               (starts_with(soc, "Ascend910") && !starts_with(soc, "Ascend910_"));
}

bool ascend_soc_has_ddr(const char *soc) {
        return starts_with(soc, "Ascend310");
}

int ascend_transfer(void *segment, const struct hal_transfer *transfer, struct error *error) {
        uintptr_t address = (uintptr_t)segment + transfer->offset, data = (uintptr_t)transfer->data;
        size_t size = transfer->size;

        if (transfer->direction == HAL_READ)
                return ASCEND_CALL(error, drvMemcpy, data, size, address, size);
        if (transfer->direction == HAL_WRITE)
                return ASCEND_CALL(error, drvMemcpy, address, size, data, size);
        return ASCEND_CALL(error, drvMemsetD8, address, size, 0, size);
}
