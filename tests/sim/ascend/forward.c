/* SPDX-License-Identifier: MIT */
/*
 * libascend_hal.so, or with FORWARD_ACL libascendcl.so. Each symbol is an indirect function, which
 * dlsym() resolves into the chosen model's tree, or to NULL. The resolvers rely on the constructor,
 * so these libraries must be loaded with dlopen(), not linked to.
 */

#include <dlfcn.h>
#include <limits.h>

#include "tests/sim/ascend/model.h"

#ifdef FORWARD_ACL
#define SYMBOLS(X) ACL_SYMBOLS(X)
#else
#define SYMBOLS(X) HAL_SYMBOLS(X) X(ascend_sim_access, LEVEL_GVA_V1)
#endif

typedef void function(void);

#define DEFINE_FORWARDER(name, since)                                 \
        static function *target_##name;                               \
        __attribute__((used)) static function *resolve_##name(void) { \
                return target_##name;                                 \
        }                                                             \
        __attribute__((ifunc("resolve_" #name), visibility("default"))) void name(void);

SYMBOLS(DEFINE_FORWARDER)

static bool is_hidden(const char *name) {
        for (const char *item = getenv("ASCEND_SIM_HIDE"); !text_is_empty(item);) {
                size_t length = strcspn(item, ",");

                if (length == strlen(name) && strncmp(item, name, length) == 0)
                        return true;
                item += length + (item[length] == ',');
        }
        return false;
}

static void *load_driver(const struct model *model) {
        char folder[PATH_MAX], path[PATH_MAX + 128];
        void *driver = NULL;
        Dl_info own;

        if (dladdr((void *)load_driver, &own) && realpath(own.dli_fname, folder)) {
                snprintf(path, sizeof(path), "%.*s/models/%s/driver/lib64/driver/libascend_sim.so",
                         (int)(strrchr(folder, '/') - folder), folder, model->name);
                driver = dlopen(path, RTLD_NOW | RTLD_NODELETE);
        }
        if (!driver) {
                fprintf(stderr, "ascend simulator: cannot load the model: %s\n", dlerror());
                abort();
        }
        return driver;
}

static function *find(void *driver, const char *name, bool present) {
        return present && !is_hidden(name) ? (function *)dlsym(driver, name) : NULL;
}

__attribute__((constructor)) static void find_targets(void) {
        const struct model *model = model_from_environment();
        void *driver = load_driver(model);

#define FIND_TARGET(name, since) target_##name = find(driver, #name, model->level >= (since));
        SYMBOLS(FIND_TARGET)
}
