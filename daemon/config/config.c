/* SPDX-License-Identifier: MIT */

/* A configuration in memory: its defaults, and looking things up in it. */

#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/common/process.h"
#include "daemon/config/config.h"

#define PPM 1000000
#define BOOKKEEPING_DEFAULT_MAX (8 * GIB)

const struct limit_info limit_infos[N_LIMITS] = {
        [LIMIT_CONNECTIONS] = { "Connections", "connections", 2048, false },
        [LIMIT_CHILDREN] = { "Children", "forked children", 2048, false },
        [LIMIT_BUFFERS] = { "Buffers", "buffers", 8 * MIB, false },
        [LIMIT_SEGMENTS] = { "Segments", "segments", 65536, false },
        [LIMIT_TOKENS] = { "Tokens", "tokens", 8 * MIB, false },
        [LIMIT_SETS] = { "Sets", "versions and drafts of sets", 4096, false },
        [LIMIT_SET_TABLES] = { "SetTables", "bytes of sets' keys and metadata", GIB, true },
        [LIMIT_WATCHES] = { "Watches", "watched sets", 2048, false },
        [LIMIT_CHANNELS] = { "Channels", "channels and ends of channels", 4096, false },
        [LIMIT_REQUESTS] = { "Requests", "waiting requests", 4096, false },
        [LIMIT_RESULTS] = { "Results", "items in current and remembered requests", 4 * MIB, false },
        [LIMIT_QUEUED_REPLIES] = { "QueuedReplies", "bytes of unread replies", 16 * MIB, true },
        [LIMIT_DESCRIPTORS] = { "Descriptors", "unread descriptors", 256, false },
        [LIMIT_LOG_LINES] = { "LogLines", "log lines", 200, false },
};

uint64_t amount_of(struct amount amount, uint64_t whole) {
        if (amount.unit == AMOUNT_PPM)
                return (uint64_t)((unsigned __int128)whole * amount.value / PPM);
        return amount.value;
}

uint64_t config_bookkeeping(const struct config *config, uint64_t limit) {
        if (config->bookkeeping.unit == AMOUNT_UNSET)
                return min_u64(limit / 4, BOOKKEEPING_DEFAULT_MAX);
        return min_u64(limit - limit / 4, amount_of(config->bookkeeping, limit));
}

int heap_name_check(const char *name, struct error *error) {
        return name_check(name, "heap", PROTO_HEAP_NAME_MAX, error);
}

int heap_settings_check(const struct heap_settings *settings, struct hal_name device,
                        bool has_fabric, struct error *error) {
        bool has_mere_readers = settings->mode & 0444 & ~(settings->mode << 1);
        char name[HAL_NAME_MAX];

        hal_name_format(device, name);
        if (settings->flags.fabric && !has_fabric)
                return fail(error, -EOPNOTSUPP,
                            "Fabric=: %s cannot share memory with other servers", name);
        if (settings->flags.park && device.kind == HAL_KIND_HOST)
                return fail(error, -EINVAL,
                            "Park=: sets are parked in host memory, where this heap is already");
        if (*settings->readers && device.kind != HAL_KIND_HOST && !settings->flags.trust_readers)
                return fail(error, -EOPNOTSUPP,
                            "Readers=: %s cannot keep a reader from writing: accept that with "
                            "TrustReaders=yes",
                            name);
        if (has_mere_readers && device.kind != HAL_KIND_HOST && !settings->flags.trust_readers)
                return fail(error, -EOPNOTSUPP,
                            "Mode=: %04o gives r without w, and %s cannot keep a reader from "
                            "writing: change the mode, or accept that with TrustReaders=yes",
                            settings->mode, name);
        return 0;
}

struct config *config_new(const char *path) {
        struct config *config = calloc(1, sizeof(*config));

        if (!config)
                return NULL;
        list_init(&config->devices);
        list_init(&config->heaps);
        list_init(&config->sets);
        list_init(&config->tenants);
        config->admin_gid = NO_ID;
        for (size_t i = 0; i < N_LIMITS; i++)
                config->limits[i] = limit_infos[i].preset;
        /* One user must not be able to take all descriptors, however few there are. */
        config->limits[LIMIT_CONNECTIONS] =
                min_u64(config->limits[LIMIT_CONNECTIONS], process_fd_limit() / 8);
        config->limits[LIMIT_WATCHES] =
                min_u64(config->limits[LIMIT_WATCHES], process_fd_limit() / 16);
        config->limits[LIMIT_SEGMENTS] =
                min_u64(config->limits[LIMIT_SEGMENTS], process_fd_limit() / 2);

        config->path = strdup(path);
        return config->path ? config : config_free(config);
}

struct config *config_free(struct config *config) {
        if (!config)
                return NULL;
        LIST_FOREACH (struct device_config, device, &config->devices, link) {
                for (size_t i = 0; i < HAL_KEYS_MAX; i++)
                        free((char *)device->settings.values[i]);
                free((char *)device->node);
                free(device);
        }
        LIST_FOREACH (struct heap_config, heap, &config->heaps, link)
                free(heap);
        LIST_FOREACH (struct set_config, set, &config->sets, link) {
                free((char *)set->path);
                free((char *)set->variant);
                free(set);
        }
        LIST_FOREACH (struct tenant_config, tenant, &config->tenants, link)
                free(tenant);
        for (size_t i = 0; i < config->n_files; i++)
                free(config->files[i]);
        free(config->files);
        names_deinit(&config->names);
        free(config->path);
        free(config);
        return NULL;
}

const char *config_add_file(struct config *config, const char *path) {
        char **files = reallocarray(config->files, config->n_files + 1, sizeof(*files));

        if (!files)
                return NULL;
        config->files = files;
        files[config->n_files] = strdup(path);
        return files[config->n_files] ? files[config->n_files++] : NULL;
}

static struct device_config *find_device(const struct config *config, struct hal_name name,
                                         bool whole_kind) {
        LIST_FOREACH (struct device_config, device, &config->devices, link)
                if (device->name.kind == name.kind && device->whole_kind == whole_kind &&
                    (whole_kind || device->name.number == name.number))
                        return device;
        return NULL;
}

struct device_config *config_device_section(struct config *config, struct hal_name name,
                                            bool whole_kind) {
        struct device_config *device = find_device(config, name, whole_kind);

        if (device)
                return device;
        device = malloc(sizeof(*device));
        if (!device)
                return NULL;
        *device = (struct device_config){ .name = name, .whole_kind = whole_kind };
        list_add(&config->devices, &device->link);
        return device;
}

struct heap_config *config_find_heap(const struct config *config, const char *name) {
        LIST_FOREACH (struct heap_config, heap, &config->heaps, link)
                if (strcmp(heap->name, name) == 0)
                        return heap;
        return NULL;
}

struct heap_config *config_heap_section(struct config *config, const char *name,
                                        struct config_place place) {
        struct heap_config *heap = config_find_heap(config, name);

        if (heap)
                return heap;
        heap = malloc(sizeof(*heap));
        if (!heap)
                return NULL;
        *heap = (struct heap_config){ .path = place.path,
                                      .line = place.line,
                                      .settings = { .guard_sample = GUARD_SAMPLE_DEFAULT,
                                                    .uid = geteuid(),
                                                    .gid = getegid(),
                                                    .mode = 0600 } };
        text_copy(heap->name, sizeof(heap->name), name);
        list_add(&config->heaps, &heap->link);
        config->n_heaps++;
        return heap;
}

struct tenant_config *config_find_tenant(const struct config *config, const char *name) {
        LIST_FOREACH (struct tenant_config, tenant, &config->tenants, link)
                if (strcmp(tenant->name, name) == 0)
                        return tenant;
        return NULL;
}

struct tenant_config *config_tenant_section(struct config *config, const char *name,
                                            const char *path) {
        struct tenant_config *tenant = config_find_tenant(config, name);

        if (tenant || !(tenant = calloc(1, sizeof(*tenant))))
                return tenant;
        text_copy(tenant->name, sizeof(tenant->name), name);
        tenant->path = path;
        list_add(&config->tenants, &tenant->link);
        config->n_tenants++;
        return tenant;
}

struct set_config *config_find_set(const struct config *config, const char *name) {
        LIST_FOREACH (struct set_config, set, &config->sets, link)
                if (strcmp(set->name, name) == 0)
                        return set;
        return NULL;
}

struct set_config *config_set_section(struct config *config, const char *name,
                                      struct config_place place) {
        struct set_config *set = config_find_set(config, name);

        if (set)
                return set;
        set = calloc(1, sizeof(*set) + strlen(name) + 1);
        if (!set)
                return NULL;
        set->place = place;
        memcpy(set->name, name, strlen(name) + 1);
        list_add(&config->sets, &set->link);
        config->n_sets++;
        return set;
}

static void override(struct device_config *result, const struct device_config *section) {
        if (!section)
                return;
        if (section->capacity.unit != AMOUNT_UNSET)
                result->capacity = section->capacity;
        if (section->user_quota.unit != AMOUNT_UNSET)
                result->user_quota = section->user_quota;
        result->user_access = section->user_access ?: result->user_access;
        result->enable = section->enable ?: result->enable;
        result->node = section->node ?: result->node;
        for (size_t i = 0; i < HAL_KEYS_MAX; i++)
                if (section->settings.values[i])
                        result->settings.values[i] = section->settings.values[i];
}

struct device_config config_for_kind(const struct config *config, size_t kind) {
        struct amount share = { AMOUNT_PPM, kind == HAL_KIND_HOST ? PPM / 2 : PPM };
        struct device_config result = { .name.kind = kind,
                                        .user_quota = share,
                                        .user_access = USER_ACCESS_NODE };

        if (kind != HAL_KIND_HOST)
                result.capacity = share;
        override(&result, find_device(config, result.name, true));
        return result;
}

struct device_config config_for_device(const struct config *config, struct hal_name name) {
        struct device_config result = config_for_kind(config, name.kind);

        result.name = name;
        override(&result, find_device(config, name, false));
        return result;
}
