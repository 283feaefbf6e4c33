/* SPDX-License-Identifier: MIT */

/* The sections and keys of shmd.conf. */

#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/config/config.h"
#include "daemon/config/syntax.h"
#include "daemon/config/values.h"

enum section {
        SECTION_DAEMON,
        SECTION_LIMITS,
        SECTION_DEVICE,
        SECTION_HEAP,
        SECTION_TENANT,
        SECTION_SET,
        N_SECTIONS,
};

static const char *const section_kinds[N_SECTIONS + 1] = {
        [SECTION_DAEMON] = "Daemon", [SECTION_LIMITS] = "Limits", [SECTION_DEVICE] = "Device",
        [SECTION_HEAP] = "Heap",     [SECTION_SET] = "Set",       [SECTION_TENANT] = "Tenant",
};

struct parser {
        struct config *config;
        struct error *error;
        struct config_place place;

        enum section section; /* N_SECTIONS before a file's first */
        struct device_config *device;
        struct heap_config *heap;
        struct set_config *set;
        struct tenant_config *tenant;
};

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

static int set_default_device(struct parser *parser, const char *value) {
        return config_parse_device(value, &parser->config->default_device, NULL, parser->error);
}

static int set_admin_group(struct parser *parser, const char *value) {
        parser->config->admin_gid = NO_ID;
        return *value ? account_find_group(value, &parser->config->admin_gid, parser->error) : 0;
}

static int set_guard_sample(struct parser *parser, const char *value) {
        return config_parse_count(value, 0, &parser->config->guard_sample, parser->error);
}

static int set_bookkeeping(struct parser *parser, const char *value) {
        int r = config_parse_amount(value, &parser->config->bookkeeping, parser->error);

        if (r >= 0 && parser->config->bookkeeping.value == 0)
                return fail(parser->error, -EINVAL,
                            "with 0, shmd could keep no buffer: leave the key out for the default");
        return r;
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

static int set_capacity(struct parser *parser, const char *value) {
        return config_parse_amount(value, &parser->device->capacity, parser->error);
}

static int set_user_quota(struct parser *parser, const char *value) {
        return config_parse_amount(value, &parser->device->user_quota, parser->error);
}

static int set_node(struct parser *parser, const char *value) {
        return set_path(&parser->device->node, value, parser->error);
}

static int set_user_access(struct parser *parser, const char *value) {
        int r = config_parse_choice(value, (const char *[]){ "node", "all", NULL }, parser->error);

        parser->device->user_access = r == 0 ? USER_ACCESS_NODE : USER_ACCESS_ALL;
        return r;
}

static int set_enable(struct parser *parser, const char *value) {
        int r = config_parse_switch(value, parser->error);

        if (r == 0 && parser->device->name.kind == HAL_KIND_HOST)
                return fail(parser->error, -EINVAL,
                            "only a card can be left out; UserQuota=0 turns own heaps off");
        parser->device->enable = r > 0 ? SWITCH_ON : SWITCH_OFF;
        return r;
}

static int set_heap_device(struct parser *parser, const char *value) {
        parser->heap->has_device = true;
        parser->heap->path = parser->place.path;
        parser->heap->line = parser->place.line;
        return config_parse_device(value, &parser->heap->device, NULL, parser->error);
}

static int set_max_size(struct parser *parser, const char *value) {
        int r = parse_size(value, &parser->heap->settings.max_size, parser->error);

        if (r >= 0 && parser->heap->settings.max_size == 0)
                return fail(parser->error, -EINVAL,
                            "a heap of size 0 could hold nothing: leave the key out for the "
                            "device's capacity");
        return r;
}

static int set_min_size(struct parser *parser, const char *value) {
        int r = parse_size(value, &parser->heap->min_size, parser->error);

        parser->heap->min_size_place = parser->place;
        if (r >= 0 && parser->heap->min_size > PROTO_SEGMENT_SIZE_MAX)
                return fail(parser->error, -ERANGE, "%.64s is more than any device has", value);
        return r;
}

static int set_owner(struct parser *parser, const char *value) {
        struct heap_settings *settings = &parser->heap->settings;
        const char *tenant = account_as_tenant(value);
        int r;

        text_copy(settings->tenant, sizeof(settings->tenant), tenant ?: "");
        settings->uid = NO_ID;
        if (tenant)
                return tenant_name_check(tenant, parser->error);
        r = account_find_user(value, &settings->uid, parser->error);
        if (r >= 0)
                names_add(&parser->config->names.users, parser->heap->settings.uid, value);
        return r;
}

static int set_group(struct parser *parser, const char *value) {
        int r = account_find_group(value, &parser->heap->settings.gid, parser->error);

        if (r >= 0)
                names_add(&parser->config->names.groups, parser->heap->settings.gid, value);
        return r;
}

static int set_readers(struct parser *parser, const char *value) {
        parser->heap->mode_place = parser->place;
        if (!*value)
                *parser->heap->settings.readers = '\0';
        return readers_add(parser->heap->settings.readers, value, true, parser->error);
}

static int set_mode(struct parser *parser, const char *value) {
        uint64_t mode = 0;
        int r = parse_mode(value, &mode, parser->error);

        parser->heap->mode_place = parser->place;
        parser->heap->settings.mode = (uint32_t)mode;
        return r;
}

static int set_flag(struct parser *parser, bool *flag, const char *value) {
        int r = config_parse_switch(value, parser->error);

        *flag = r > 0;
        return r;
}

static int set_guard(struct parser *parser, const char *value) {
        return set_flag(parser, &parser->heap->settings.flags.guard, value);
}

static int set_heap_sample(struct parser *parser, const char *value) {
        return config_parse_count(value, 0, &parser->heap->settings.guard_sample, parser->error);
}

static int set_park(struct parser *parser, const char *value) {
        parser->heap->park_place = parser->place;
        return set_flag(parser, &parser->heap->settings.flags.park, value);
}

static int set_trust_readers(struct parser *parser, const char *value) {
        return set_flag(parser, &parser->heap->settings.flags.trust_readers, value);
}

static int set_fabric(struct parser *parser, const char *value) {
        parser->heap->fabric_place = parser->place;
        return set_flag(parser, &parser->heap->settings.flags.fabric, value);
}

static int set_quota(struct parser *parser, const char *value) {
        if (!*value)
                parser->tenant->settings.n_quotas = 0;
        return quotas_parse(value, &parser->tenant->settings, parser->error);
}

static int set_keep_idle(struct parser *parser, const char *value) {
        return parse_time_or_never(value, &parser->tenant->settings.keep_idle_usec, parser->error);
}

static int set_model_path(struct parser *parser, const char *value) {
        return set_path(&parser->set->path, value, parser->error);
}

static int set_variant(struct parser *parser, const char *value) {
        return set_string(&parser->set->variant, value, parser->error);
}

static int set_model_heap(struct parser *parser, const char *value) {
        struct set_config *set = parser->set;

        set->heap_place = parser->place;
        set->has_device = *value == '@';
        text_copy(set->heap, sizeof(set->heap), set->has_device ? "" : value);
        return set->has_device ? config_parse_device(value + 1, &set->device, NULL, parser->error)
                               : heap_name_check(value, parser->error);
}

#define FIXED_KEYS_MAX 16

/* Beside these, [Limits] has the keys in limit_infos, and [Device] those of its kind in hal/. */
static const struct key {
        const char *name;
        int (*set)(struct parser *parser, const char *value);
} fixed_keys[N_SECTIONS][FIXED_KEYS_MAX + 1] = {
        [SECTION_DAEMON] = { { "DefaultDevice", set_default_device },
                             { "AdminGroup", set_admin_group },
                             { "GuardSample", set_guard_sample },
                             { "Bookkeeping", set_bookkeeping } },
        [SECTION_DEVICE] = { { "Capacity", set_capacity },
                             { "UserQuota", set_user_quota },
                             { "DeviceNode", set_node },
                             { "UserAccess", set_user_access },
                             { "Enable", set_enable } },
        [SECTION_HEAP] = { { "Device", set_heap_device },
                           { "MaxSize", set_max_size },
                           { "MinSize", set_min_size },
                           { "Owner", set_owner },
                           { "Group", set_group },
                           { "Mode", set_mode },
                           { "Readers", set_readers },
                           { "Guard", set_guard },
                           { "GuardSample", set_heap_sample },
                           { "TrustReaders", set_trust_readers },
                           { "Park", set_park },
                           { "Fabric", set_fabric } },
        [SECTION_TENANT] = { { "Quota", set_quota }, { "KeepIdle", set_keep_idle } },
        [SECTION_SET] = { { "Path", set_model_path },
                          { "Heap", set_model_heap },
                          { "Variant", set_variant } },
};

struct keys {
        const char *names[FIXED_KEYS_MAX + N_LIMITS + HAL_KEYS_MAX + 1]; /* ends with NULL */
        int n_fixed;                                                     /* these come first */
};

/* @kind matters only for a device. */
static struct keys keys_of(enum section section, size_t kind) {
        struct keys keys = {};

        for (const struct key *key = fixed_keys[section]; key->name; key++)
                keys.names[keys.n_fixed++] = key->name;
        for (size_t i = 0; section == SECTION_LIMITS && i < N_LIMITS; i++)
                keys.names[i] = limit_infos[i].key;
        for (size_t i = 0; section == SECTION_DEVICE && i < hal_owner(kind)->n_keys; i++)
                keys.names[keys.n_fixed + i] = hal_owner(kind)->keys[i].name;
        return keys;
}

/* Adds to @error the section that @key belongs in, if there is one. */
static int name_right_section(const char *key, struct error *error) {
        for (enum section section = 0; section < N_SECTIONS; section++)
                for (size_t kind = 0; kind < HAL_N_KINDS; kind++) {
                        struct keys keys = keys_of(section, kind);
                        int position = config_find_word(key, keys.names);
                        const char *name = section >= SECTION_DEVICE ? "NAME" : "";

                        if (position < 0)
                                continue;
                        if (section == SECTION_DEVICE && position >= keys.n_fixed)
                                name = hal_kind_name(kind);
                        return fail(error, -EINVAL, "%s; %s= belongs in [%s%s%s]", error->text,
                                    keys.names[position], section_kinds[section], *name ? " " : "",
                                    name);
                }
        return -EINVAL;
}

static int assign(struct parser *parser, const char *name, const char *value) {
        struct error *error = parser->error;
        struct keys keys;
        int r;

        if (parser->section == N_SECTIONS) {
                fail(error, -EINVAL, "%.64s= stands before any [section]", name);
                return name_right_section(name, error);
        }

        keys = keys_of(parser->section,
                       parser->section == SECTION_DEVICE ? parser->device->name.kind : 0);
        r = config_find_word(name, keys.names);
        if (r < 0) {
                fail(error, -EINVAL, "this section has no key %.64s=", name);
                config_suggest(name, keys.names, "=", error);
                return name_right_section(name, error);
        }
        if (r < keys.n_fixed)
                r = fixed_keys[parser->section][r].set(parser, value);
        else if (parser->section == SECTION_DEVICE)
                r = set_driver_key(parser->device, r - keys.n_fixed, value, error);
        else
                r = set_limit_key(parser, r, value);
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

static int open_tenant_section(struct parser *parser, const char *argument) {
        int r = tenant_name_check(argument, parser->error);

        if (r < 0)
                return r;
        parser->tenant = config_tenant_section(parser->config, argument, parser->place.path);
        if (!parser->tenant)
                return fail_oom(parser->error);
        if (parser->config->n_tenants > TENANTS_MAX)
                return fail(parser->error, -E2BIG, "there can be at most %d tenants", TENANTS_MAX);
        return 0;
}

static int open_set_section(struct parser *parser, const char *argument) {
        int r = proto_check_set_text(argument, "set's name", parser->error);

        if (r < 0)
                return r;
        parser->set = config_set_section(parser->config, argument, parser->place);
        if (!parser->set)
                return fail_oom(parser->error);
        if (parser->config->n_sets > RESIDENT_SETS_MAX)
                return fail(parser->error, -E2BIG, "there can be at most %d [Set] sections",
                            RESIDENT_SETS_MAX);
        return 0;
}

static int open_section(struct parser *parser, const char *kind, const char *argument) {
        static const struct {
                const char *example;
                int (*open)(struct parser *parser, const char *argument);
        } named[N_SECTIONS] = { [SECTION_DEVICE] = { "host", open_device_section },
                                [SECTION_HEAP] = { "weights", open_heap_section },
                                [SECTION_TENANT] = { "research", open_tenant_section },
                                [SECTION_SET] = { "llama", open_set_section } };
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
                return fail(parser->error, -EINVAL, "[%s] needs a name, as in [%s %s]",
                            section_kinds[section], section_kinds[section], named[section].example);
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): each from there on has one */
        return named[section].open(parser, argument);
}

int config_parse(struct config *config, FILE *file, const char *path, struct error *error) {
        struct parser parser = { .config = config,
                                 .error = error,
                                 .place.path = config_add_file(config, path),
                                 .section = N_SECTIONS };
        struct config_line line = {};
        int r;

        if (!parser.place.path)
                return fail_oom(error);
        while ((r = config_next_line(file, &line, error)) > 0) {
                parser.place.line = line.number;
                r = (line.is_header ? open_section : assign)(&parser, line.name, line.value);
                if (r < 0)
                        break;
        }
        return r < 0 ? fail(error, r, "%s:%u: %s", path, line.number, error->text) : 0;
}
