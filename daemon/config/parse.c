/* SPDX-License-Identifier: MIT */

/* The sections and keys of shmd.conf. */

#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/config/syntax.h"
#include "daemon/config/values.h"

enum section {
        SECTION_DAEMON,
        SECTION_LIMITS,
        SECTION_DEVICE,
        SECTION_HEAP,
        N_SECTIONS,
};

enum {
        DAEMON_DEFAULT_DEVICE,
        DAEMON_ADMIN_GROUP,
        DAEMON_GUARD_SAMPLE,
        DAEMON_BOOKKEEPING,
};

/* The kind's own keys follow these. */
enum {
        DEVICE_CAPACITY,
        DEVICE_USER_QUOTA,
        DEVICE_NODE,
        DEVICE_USER_ACCESS,
        N_DEVICE_KEYS,
};

enum {
        HEAP_DEVICE,
        HEAP_MAX_SIZE,
        HEAP_OWNER,
        HEAP_GROUP,
        HEAP_MODE,
        HEAP_GUARD,
        HEAP_GUARD_SAMPLE,
        HEAP_TRUST_READERS,
        HEAP_FABRIC,
};

#define KEYS_MAX (N_LIMITS + N_DEVICE_KEYS + HAL_KEYS_MAX) /* of one section, generously */

/* Ends with NULL. */
struct keys {
        const char *names[KEYS_MAX + 1];
};

static const char *const section_kinds[N_SECTIONS + 1] = {
        [SECTION_DAEMON] = "Daemon",
        [SECTION_LIMITS] = "Limits",
        [SECTION_DEVICE] = "Device",
        [SECTION_HEAP] = "Heap",
};

static const struct keys fixed_keys[N_SECTIONS] = {
        [SECTION_DAEMON].names = { [DAEMON_DEFAULT_DEVICE] = "DefaultDevice",
                                   [DAEMON_ADMIN_GROUP] = "AdminGroup",
                                   [DAEMON_GUARD_SAMPLE] = "GuardSample",
                                   [DAEMON_BOOKKEEPING] = "Bookkeeping" },
        [SECTION_DEVICE].names = { [DEVICE_CAPACITY] = "Capacity",
                                   [DEVICE_USER_QUOTA] = "UserQuota",
                                   [DEVICE_NODE] = "DeviceNode",
                                   [DEVICE_USER_ACCESS] = "UserAccess" },
        [SECTION_HEAP].names = { [HEAP_DEVICE] = "Device",
                                 [HEAP_MAX_SIZE] = "MaxSize",
                                 [HEAP_OWNER] = "Owner",
                                 [HEAP_GROUP] = "Group",
                                 [HEAP_MODE] = "Mode",
                                 [HEAP_GUARD] = "Guard",
                                 [HEAP_GUARD_SAMPLE] = "GuardSample",
                                 [HEAP_TRUST_READERS] = "TrustReaders",
                                 [HEAP_FABRIC] = "Fabric" },
};

struct parser {
        struct config *config;
        struct error *error;
        struct config_place place;

        enum section section; /* N_SECTIONS before a file's first */
        struct device_config *device;
        struct heap_config *heap;
};

/* @kind matters only for a device. */
static struct keys keys_of(enum section section, size_t kind) {
        struct keys keys = fixed_keys[section];

        for (size_t i = 0; section == SECTION_LIMITS && i < N_LIMITS; i++)
                keys.names[i] = limit_infos[i].key;
        for (size_t i = 0; section == SECTION_DEVICE && i < hal_owner(kind)->n_keys; i++)
                keys.names[N_DEVICE_KEYS + i] = hal_owner(kind)->keys[i].name;
        return keys;
}

static int set_flag(uint64_t *flags, uint64_t flag, const char *value, struct error *error) {
        int r = config_parse_switch(value, error);

        *flags = r > 0 ? *flags | flag : *flags & ~flag;
        return r;
}

static int set_string(const char **place, const char *value, struct error *error) {
        char *copy = strdup(value);

        if (!copy)
                return fail_oom(error);
        free((char *)*place);
        *place = copy;
        return 0;
}

static int set_path(const char **place, const char *value, struct error *error) {
        if (value[0] != '/')
                return fail(error, -EINVAL, "\"%.64s\" is not an absolute path", value);
        return set_string(place, value, error);
}

static int set_bookkeeping(struct config *config, const char *value, struct error *error) {
        int r = config_parse_amount(value, &config->bookkeeping, error);

        if (r >= 0 && config->bookkeeping.value == 0)
                return fail(error, -EINVAL,
                            "with 0, shmd could keep no buffer: leave the key out for the default");
        return r;
}

static int set_daemon_key(struct parser *parser, int key, const char *value) {
        struct config *config = parser->config;

        switch (key) {
        case DAEMON_DEFAULT_DEVICE:
                return config_parse_device(value, &config->default_device, NULL, parser->error);
        case DAEMON_ADMIN_GROUP:
                config->admin_gid = NO_ID;
                return *value ? account_find_group(value, &config->admin_gid, parser->error) : 0;
        case DAEMON_BOOKKEEPING:
                return set_bookkeeping(config, value, parser->error);
        default:
                return config_parse_count(value, 0, &config->guard_sample, parser->error);
        }
}

static int set_limit_key(struct parser *parser, int key, const char *value) {
        uint64_t *limit = &parser->config->limits[key];
        bool may_be_zero = key == LIMIT_DESCRIPTORS || key == LIMIT_LOG_LINES;

        if (limit_infos[key].is_size)
                return parse_size(value, limit, parser->error);
        return config_parse_count(value, may_be_zero ? 0 : 1, limit, parser->error);
}

static int set_driver_key(struct device_config *device, int position, const char *value,
                          struct error *error) {
        const struct hal_key *key = &hal_owner(device->name.kind)->keys[position];
        const char **place = &device->settings.values[position];
        int r;

        if (key->whole_kind && !device->whole_kind)
                return fail(error, -EINVAL,
                            "it covers all devices of a kind: put it in [Device %s]",
                            hal_kind_name(device->name.kind));
        if (key->type == HAL_KEY_PATH)
                return set_path(place, value, error);
        if (key->type == HAL_KEY_BOOLEAN) {
                r = config_parse_switch(value, error);
                return r < 0 ? r : set_string(place, r ? "yes" : "no", error);
        }
        r = config_parse_choice(value, key->choices, error);
        return r < 0 ? r : set_string(place, key->choices[r], error);
}

static int set_device_key(struct parser *parser, int key, const char *value) {
        struct device_config *device = parser->device;
        struct error *error = parser->error;
        int r;

        switch (key) {
        case DEVICE_CAPACITY:
                return config_parse_amount(value, &device->capacity, error);
        case DEVICE_USER_QUOTA:
                return config_parse_amount(value, &device->user_quota, error);
        case DEVICE_NODE:
                return set_path(&device->node, value, error);
        case DEVICE_USER_ACCESS:
                r = config_parse_choice(value, (const char *[]){ "node", "all", NULL }, error);
                device->user_access = r == 0 ? USER_ACCESS_NODE : USER_ACCESS_ALL;
                return r;
        default:
                return set_driver_key(device, key - N_DEVICE_KEYS, value, error);
        }
}

static int set_heap_key(struct parser *parser, int key, const char *value) {
        struct heap_config *heap = parser->heap;
        struct heap_settings *settings = &heap->settings;
        struct error *error = parser->error;
        uint64_t mode = 0;
        int r;

        switch (key) {
        case HEAP_DEVICE:
                heap->has_device = true;
                heap->path = parser->place.path;
                heap->line = parser->place.line;
                return config_parse_device(value, &heap->device, NULL, error);
        case HEAP_MAX_SIZE:
                r = parse_size(value, &settings->max_size, error);
                if (r >= 0 && settings->max_size == 0)
                        return fail(error, -EINVAL,
                                    "a heap of size 0 could hold nothing: leave "
                                    "the key out for the device's capacity");
                return r;
        case HEAP_OWNER:
                r = account_find_user(value, &settings->uid, error);
                if (r >= 0)
                        names_add(&parser->config->names.users, settings->uid, value);
                return r;
        case HEAP_GROUP:
                r = account_find_group(value, &settings->gid, error);
                if (r >= 0)
                        names_add(&parser->config->names.groups, settings->gid, value);
                return r;
        case HEAP_MODE:
                heap->mode_place = parser->place;
                r = parse_mode(value, &mode, error);
                settings->mode = (uint32_t)mode;
                return r;
        case HEAP_GUARD:
                return set_flag(&settings->flags, PROTO_GUARD, value, error);
        case HEAP_GUARD_SAMPLE:
                return config_parse_count(value, 0, &settings->guard_sample, error);
        case HEAP_TRUST_READERS:
                return set_flag(&settings->flags, PROTO_TRUST_READERS, value, error);
        default:
                heap->fabric_place = parser->place;
                return set_flag(&settings->flags, PROTO_FABRIC, value, error);
        }
}

/* Adds to @error where @key is at home, if that is anywhere. */
static void point_elsewhere(const char *key, struct error *error) {
        for (enum section section = 0; section < N_SECTIONS; section++)
                for (size_t kind = 0; kind < HAL_N_KINDS; kind++) {
                        struct keys keys = keys_of(section, kind);
                        int position = config_find_word(key, keys.names);
                        const char *name = section >= SECTION_DEVICE ? "NAME" : "";

                        if (position < 0)
                                continue;
                        if (section == SECTION_DEVICE && position >= N_DEVICE_KEYS)
                                name = hal_kind_name(kind);
                        error_format(error, error->code, "%s; %s= belongs in [%s%s%s]", error->text,
                                     keys.names[position], section_kinds[section], *name ? " " : "",
                                     name);
                        return;
                }
}

static int on_assignment(void *userdata, const char *name, const char *value) {
        static int (*const setters[N_SECTIONS])(struct parser *, int, const char *) = {
                [SECTION_DAEMON] = set_daemon_key,
                [SECTION_LIMITS] = set_limit_key,
                [SECTION_DEVICE] = set_device_key,
                [SECTION_HEAP] = set_heap_key,
        };
        struct parser *parser = userdata;
        struct error *error = parser->error;
        struct keys keys;
        int r;

        if (parser->section == N_SECTIONS) {
                fail(error, -EINVAL, "%.64s= stands before any [section]", name);
                point_elsewhere(name, error);
                return -EINVAL;
        }

        keys = keys_of(parser->section,
                       parser->section == SECTION_DEVICE ? parser->device->name.kind : 0);
        r = config_find_word(name, keys.names);
        if (r < 0) {
                fail(error, -EINVAL, "this section has no key %.64s=", name);
                config_suggest(name, keys.names, "=", error);
                point_elsewhere(name, error);
                return -EINVAL;
        }
        r = setters[parser->section](parser, r, value);
        return r < 0 ? fail(error, r, "%.64s=: %s", name, error->text) : 0;
}

static int open_device_section(struct parser *parser, const char *argument) {
        struct hal_name name;
        bool whole_kind;
        int r;

        r = config_parse_device(argument, &name, &whole_kind, parser->error);
        if (r < 0)
                return r;
        parser->device = config_device_section(parser->config, name, whole_kind);
        return parser->device ? 0 : fail_oom(parser->error);
}

static int open_heap_section(struct parser *parser, const char *argument) {
        int r = heap_name_check(argument, parser->error);

        if (r < 0)
                return r;
        parser->heap = config_heap_section(parser->config, argument, parser->place);
        if (!parser->heap)
                return fail_oom(parser->error);
        if (parser->config->n_heaps > NAMED_HEAPS_MAX)
                return fail(parser->error, -E2BIG, "there can be at most %d named heaps",
                            NAMED_HEAPS_MAX);
        return 0;
}

static int on_section(void *userdata, const char *kind, const char *argument) {
        struct parser *parser = userdata;
        int section = config_find_word(kind, section_kinds);

        if (section < 0) {
                fail(parser->error, -EINVAL, "there is no section [%.40s%s%.40s]", kind,
                     *argument ? " " : "", argument);
                return config_suggest(kind, section_kinds, "", parser->error);
        }
        parser->section = (enum section)section;
        if (section < SECTION_DEVICE)
                return *argument ? fail(parser->error, -EINVAL,
                                        "[%s] takes no name, but has \"%.40s\"",
                                        section_kinds[section], argument)
                                 : 0;
        if (!*argument)
                return fail(parser->error, -EINVAL, "[%s] needs a name, as in [%s]",
                            section_kinds[section],
                            section == SECTION_HEAP ? "Heap weights" : "Device host");
        return section == SECTION_HEAP ? open_heap_section(parser, argument)
                                       : open_device_section(parser, argument);
}

int config_parse(struct config *config, FILE *file, const char *path, struct error *error) {
        static const struct config_handlers handlers = { on_section, on_assignment };
        struct parser parser = { .config = config,
                                 .error = error,
                                 .place.path = config_add_file(config, path),
                                 .section = N_SECTIONS };
        int r;

        if (!parser.place.path)
                return fail_oom(error);
        r = config_scan(file, &handlers, &parser, &parser.place.line, error);
        return r < 0 ? fail(error, r, "%s:%u: %s", path, parser.place.line, error->text) : 0;
}
