/* SPDX-License-Identifier: MIT */

/* The contents of shmd.conf; see shmd.conf(5). */

#pragma once

#include <stdio.h>

#include "base/list.h"
#include "base/readers.h"
#include "daemon/common/flags.h"
#include "daemon/config/names.h"
#include "daemon/config/tenant.h"
#include "daemon/config/values.h"
#include "hal/owner.h"

#define NAMED_HEAPS_MAX 4096
#define RESIDENT_SETS_MAX 1024

/* What one user may have at a time. */
enum limit {
        LIMIT_CONNECTIONS,
        LIMIT_CHILDREN,
        LIMIT_BUFFERS,
        LIMIT_SEGMENTS,
        LIMIT_TOKENS,
        LIMIT_SETS,
        LIMIT_SET_TABLES,
        LIMIT_CHANNELS,
        LIMIT_WATCHES,
        LIMIT_REQUESTS,
        LIMIT_RESULTS,
        LIMIT_QUEUED_REPLIES,
        LIMIT_DESCRIPTORS,
        LIMIT_LOG_LINES,
        N_LIMITS,
};

struct limit_info {
        const char *key;
        const char *what;
        uint64_t preset;
        bool is_size;
};

extern const struct limit_info limit_infos[N_LIMITS];

uint64_t amount_of(struct amount amount, uint64_t whole);

enum user_access {
        USER_ACCESS_UNSET,
        USER_ACCESS_NODE,
        USER_ACCESS_ALL
};

struct device_config {
        struct list link;
        struct hal_name name;
        bool whole_kind;

        struct amount capacity, user_quota;
        enum user_access user_access;
        enum {
                SWITCH_UNSET,
                SWITCH_OFF,
                SWITCH_ON
        } enable;
        const char *node;
        struct hal_settings settings;
};

#define GUARD_SAMPLE_DEFAULT UINT64_MAX

/* What an administrator says about a heap, in the file or in a request. */
struct heap_settings {
        struct heap_flags flags;
        uint64_t max_size;     /* 0 for the device's capacity */
        uint64_t guard_sample; /* GUARD_SAMPLE_DEFAULT for the daemon's */
        uint32_t uid, gid, mode;
        char tenant[TENANT_NAME_MAX + 1]; /* its owner in place of the uid, or empty */
        char readers[READERS_SIZE];
};

struct config_place {
        const char *path; /* one of config.files */
        unsigned line;
};

struct heap_config {
        struct list link;
        char name[PROTO_HEAP_NAME_MAX + 1];
        const char *path; /* where Device= is set, or else the heap first appears */
        unsigned line;
        struct config_place mode_place, fabric_place; /* the first is that of Readers= too */
        struct config_place min_size_place, park_place;
        bool has_device;
        struct hal_name device;
        struct heap_settings settings;
        uint64_t min_size;
};

static inline bool heap_config_is_on(const struct heap_config *heap, struct hal_name device) {
        return heap->device.kind == device.kind && heap->device.number == device.number;
}

struct set_config {
        struct list link;
        struct config_place place, heap_place;
        const char *path, *variant;         /* the second may be NULL */
        char heap[PROTO_HEAP_NAME_MAX + 1]; /* for an own heap, "" until config_complete() */
        bool has_device;                    /* Heap= is @DEVICE */
        struct hal_name device;
        char name[];
};

struct tenant_config {
        struct list link;
        char name[TENANT_NAME_MAX + 1];
        const char *path; /* where it first appears */
        struct tenant_settings settings;
};

struct config {
        char *path;   /* of the main file, which may not exist */
        char **files; /* those that were read, in that order */
        size_t n_files;
        struct hal_name default_device;
        uint32_t admin_gid; /* NO_ID for none */
        uint64_t guard_sample;
        struct amount bookkeeping;
        uint64_t limits[N_LIMITS];
        struct names names;
        struct list devices, heaps, sets, tenants;
        size_t n_heaps, n_sets, n_tenants;
};

/* Reads @path, and then the drop-ins in @path.d; at least one of them must exist. With NULL it
 * reads the default ones, if there are any. Errors name file, line and key. */
int config_load(const char *path, struct config **ret, struct error *error);

struct config *config_free(struct config *config);
DEFINE_CLEANUP(struct config *, config_free)

struct heap_config *config_find_heap(const struct config *config, const char *name);
struct tenant_config *config_find_tenant(const struct config *config, const char *name);
struct set_config *config_find_set(const struct config *config, const char *name);
/* What the daemon may take for itself, out of the @limit that its memory has. */
uint64_t config_bookkeeping(const struct config *config, uint64_t limit);
/* The settings of [Device KIND], which hold for all its devices. Strings stay @config's. The host's
 * capacity is unset by default, because that depends on the daemon's memory limit. */
struct device_config config_for_kind(const struct config *config, size_t kind);
/* Those, overridden by [Device KIND:N]. */
struct device_config config_for_device(const struct config *config, struct hal_name name);

/* For load.c and parse.c, which fill a configuration in. Those named for a section find it or
 * add it. */
struct config *config_new(const char *path);
int config_parse(struct config *config, FILE *file, const char *path, struct error *error);
int config_complete(struct config *config, struct error *error);
/* Returns @config's copy of @path. */
const char *config_add_file(struct config *config, const char *path);
struct device_config *config_device_section(struct config *config, struct hal_name name,
                                            bool whole_kind);
struct heap_config *config_heap_section(struct config *config, const char *name,
                                        struct config_place place);
struct tenant_config *config_tenant_section(struct config *config, const char *name,
                                            const char *path);
struct set_config *config_set_section(struct config *config, const char *name,
                                      struct config_place place);

/* Fails because the MinSize= of @heap and of those before it come to @sum. */
int heap_config_refuse_sum(const struct heap_config *heap, uint64_t sum, uint64_t capacity,
                           struct error *error);
int heap_name_check(const char *name, struct error *error);
/* -EOPNOTSUPP if a heap on @device would promise more than it can keep. */
int heap_settings_check(const struct heap_settings *settings, struct hal_name device,
                        bool has_fabric, struct error *error);
