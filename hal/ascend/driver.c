/* SPDX-License-Identifier: MIT */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/search.h"

#define LOAD_POLL_USEC 1000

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

#define LIST_SYMBOL(library, need, name, ...) \
        { #name, offsetof(struct ascend_api, name), LIBRARY_##library, ASCEND_NEED_##need },

static const struct symbol {
        const char *name;
        size_t offset;
        unsigned library;
        unsigned needs;
} symbols[] = { ASCEND_FUNCTIONS(LIST_SYMBOL) LIST_SYMBOL(ACL, ALWAYS, aclrtGetSocName, void) };

/* Set only once it is complete. */
static _Atomic(struct driver *) loaded;
/* A lock that names its process, so that a child that was forked during a load can take it. */
static _Atomic pid_t loading_in;

static int driver_require(const struct driver *driver, unsigned needs, int code,
                          struct error *error) {
        for (const struct symbol *s = symbols; s < symbols + ARRAY_SIZE(symbols); s++) {
                void *address;

                memcpy(&address, (const char *)&driver->api + s->offset, sizeof(address));
                if (!address && (s->needs & needs))
                        return fail(error, code, "%s lacks %s, which needs a newer %s",
                                    driver->paths[s->library], s->name,
                                    s->library == LIBRARY_HAL ? "Ascend driver" : "CANN");
        }
        return 0;
}

static void driver_resolve(struct driver *driver, unsigned library, void *handle) {
        for (const struct symbol *s = symbols; s < symbols + ARRAY_SIZE(symbols); s++) {
                void *address = s->library == library ? dlsym(handle, s->name) : NULL;
                Dl_info info;

                if (!address)
                        continue;
                memcpy((char *)&driver->api + s->offset, &address, sizeof(address));
                if (!driver->paths[library] && dladdr(address, &info))
                        driver->paths[library] = info.dli_fname;
        }
        if (!driver->paths[library])
                driver->paths[library] = library_names[library];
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
        CLEANUP_FREE struct driver *driver = NULL;
        struct ascend_library libraries[N_LIBRARIES];
        int r;

        driver = calloc(1, sizeof(*driver));
        if (!driver)
                return fail_oom(error);
        r = ascend_search_init(&search, directory, error);
        if (r < 0)
                return r;

        for (unsigned i = 0; i < N_LIBRARIES; i++) {
                r = ascend_search_load(&search, library_names[i], &libraries[i], error);
                if (r < 0)
                        return error->code = i == LIBRARY_HAL ? r : -ENODEV;
                driver_resolve(driver, i, libraries[i].handle);
        }
        r = driver_require(driver, ASCEND_NEED_ALWAYS, -ENODEV, error);
        if (r < 0)
                return r;
        if (libraries[LIBRARY_ACL].needs_help)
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

int ascend_check(const char *function, int32_t status, struct error *error) {
#define LIST_STATUS(name, value, errno_value) { #name, value, errno_value },
        static const struct {
                const char *name;
                int32_t value;
                int errno_value;
        } statuses[] = { ASCEND_STATUSES(LIST_STATUS) };

        if (status == 0)
                return 0;
        for (size_t i = 0; i < ARRAY_SIZE(statuses); i++)
                if (statuses[i].value == status)
                        return fail(error, -statuses[i].errno_value,
                                    "%s failed with code %" PRId32 " (%s)%s", function, status,
                                    statuses[i].name,
                                    status == ASCEND_DRV_ERROR_RESOURCE_OCCUPIED
                                            ? ": another container has claimed the device"
                                            : "");
        return fail(error, -EIO, "%s failed with code %" PRId32, function, status);
}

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

int ascend_clear(void *address, uint64_t size, struct error *error) {
        return ASCEND_CALL(error, drvMemsetD8, (uintptr_t)address, size, 0, size);
}

int ascend_copy(void *to, const void *from, size_t size, struct error *error) {
        return ASCEND_CALL(error, drvMemcpy, (uintptr_t)to, size, (uintptr_t)from, size);
}
