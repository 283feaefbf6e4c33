/* SPDX-License-Identifier: MIT */

/* Reading shmd.conf. */

#include <ini.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/config.h"

#define BLANKS " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LINE_LENGTH_MAX 4096

struct parser {
        FILE *file;
        struct config *config;
        struct error *error;
        int result;
        unsigned line;
        char text[LINE_LENGTH_MAX]; /* of that line */
        bool awaits_key;            /* inih has the line, and has not called back */

        /* Returns -ENOKEY, with no sentence, for a key that the section does not have. */
        int (*set)(struct parser *parser, const char *key, const char *value);
        struct device_config *device;
        struct heap_config *heap;
};

static bool is(const char *key, const char *name) {
        return strcasecmp(key, name) == 0;
}

static char *trim(char *text) {
        size_t length;

        text += strspn(text, BLANKS);
        for (length = strlen(text); length > 0 && strchr(BLANKS, text[length - 1]); length--)
                text[length - 1] = '\0';
        return text;
}

/* A comment starts at '#' or ';', first on the line or after a blank, outside quotes. */
static void cut_comment(char *text) {
        char quote = 0;

        for (char *p = text; *p; p++)
                if (quote) {
                        if (*p == quote)
                                quote = '\0';
                } else if (strchr("\"'", *p)) {
                        quote = *p;
                } else if (strchr("#;", *p) && (p == text || strchr(BLANKS, p[-1]))) {
                        *p = '\0';
                        return;
                }
}

static char *unquote(char *text) {
        size_t length = strlen(text);

        if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
                return text;
        text[length - 1] = '\0';
        return text + 1;
}

static int parse_count(const char *value, uint64_t least, uint64_t *ret, struct error *error) {
        uint64_t n;

        if (parse_u64(value, &n) < 0 || n < least || n > INT64_MAX)
                return fail(error, -EINVAL, "\"%.64s\" is not a whole number of at least %" PRIu64,
                            value, least);
        *ret = n;
        return 0;
}

static int parse_amount(const char *value, struct amount *ret, struct error *error) {
        char *end;
        double percent;

        if (!strchr(value, '%')) {
                ret->unit = AMOUNT_BYTES;
                return parse_size(value, &ret->value, error);
        }
        percent = strtod(value, &end);
        if (end == value || (size_t)(end - value) != strspn(value, "0123456789.") ||
            percent > 100 || strcmp(end + strspn(end, BLANKS), "%") != 0)
                return fail(error, -EINVAL, "\"%.64s\" is not a percentage from 0%% to 100%%",
                            value);
        *ret = (struct amount){ AMOUNT_PPM, (uint64_t)(percent * 100000 + 5) / 10 };
        return 0;
}

static int parse_switch(const char *value, struct error *error) {
        int r = parse_boolean(value);

        return r < 0 ? fail(error, r, "\"%.64s\" is neither yes nor no", value) : r;
}

static int set_flag(uint64_t *flags, uint64_t flag, const char *value, struct error *error) {
        int r = parse_switch(value, error);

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

/* Returns the position of @value in @choices. */
static int parse_choice(const char *value, const char *const choices[], struct error *error) {
        fail(error, -EINVAL, "\"%.64s\" is not one of:", value);
        for (int i = 0; choices[i]; i++) {
                if (is(value, choices[i]))
                        return i;
                fail(error, -EINVAL, "%s %s", error->text, choices[i]);
        }
        return -EINVAL;
}

static int set_daemon_key(struct parser *parser, const char *key, const char *value) {
        struct config *config = parser->config;

        if (is(key, "DefaultDevice"))
                return hal_name_parse(value, &config->default_device, parser->error);
        if (is(key, "AdminGroup")) {
                config->admin_gid = NO_ID;
                return *value ? account_find_group(value, &config->admin_gid, parser->error) : 0;
        }
        if (is(key, "GuardSample"))
                return parse_count(value, 0, &config->guard_sample, parser->error);
        return -ENOKEY;
}

static int set_limit_key(struct parser *parser, const char *key, const char *value) {
        for (size_t i = 0; i < N_LIMITS; i++) {
                uint64_t *limit = &parser->config->limits[i];

                if (!is(key, limit_infos[i].key))
                        continue;
                if (limit_infos[i].is_size)
                        return parse_size(value, limit, parser->error);
                return parse_count(value, i == LIMIT_DESCRIPTORS || i == LIMIT_LOG_LINES ? 0 : 1,
                                   limit, parser->error);
        }
        return -ENOKEY;
}

static int set_driver_key(struct parser *parser, const struct hal_key *key, const char *value,
                          const char **place) {
        struct error *error = parser->error;
        int r;

        if (key->whole_kind && !parser->device->whole_kind)
                return fail(error, -EINVAL,
                            "it covers all devices of a kind: put it in [Device %s]",
                            hal_kind_name(parser->device->name.kind));
        if (key->type == HAL_KEY_PATH)
                return set_path(place, value, error);
        if (key->type == HAL_KEY_BOOLEAN) {
                r = parse_switch(value, error);
                return r < 0 ? r : set_string(place, r ? "yes" : "no", error);
        }
        r = parse_choice(value, key->choices, error);
        return r < 0 ? r : set_string(place, key->choices[r], error);
}

static int set_device_key(struct parser *parser, const char *key, const char *value) {
        struct device_config *device = parser->device;
        const struct hal_owner *owner = hal_owner(device->name.kind);

        if (is(key, "Capacity"))
                return parse_amount(value, &device->capacity, parser->error);
        if (is(key, "UserQuota"))
                return parse_amount(value, &device->user_quota, parser->error);
        if (is(key, "DeviceNode"))
                return set_path(&device->node, value, parser->error);
        if (is(key, "UserAccess")) {
                int r = parse_choice(value, (const char *[]){ "node", "all", NULL }, parser->error);

                device->user_access = r == 0 ? USER_ACCESS_NODE : USER_ACCESS_ALL;
                return r;
        }
        for (size_t i = 0; i < owner->n_keys; i++)
                if (is(key, owner->keys[i].name))
                        return set_driver_key(parser, &owner->keys[i], value,
                                              &device->settings.values[i]);
        return -ENOKEY;
}

static int set_heap_key(struct parser *parser, const char *key, const char *value) {
        struct heap_settings *settings = &parser->heap->settings;
        struct error *error = parser->error;
        int r;

        if (is(key, "Device")) {
                parser->heap->has_device = true;
                return hal_name_parse(value, &parser->heap->device, error);
        }
        if (is(key, "MaxSize")) {
                r = parse_size(value, &settings->max_size, error);
                if (r >= 0 && settings->max_size == 0)
                        return fail(error, -EINVAL,
                                    "a heap of size 0 could hold nothing: leave "
                                    "the key out for the device's capacity");
                return r;
        }
        if (is(key, "Mode")) {
                uint64_t mode = 0;

                r = parse_mode(value, &mode, error);
                settings->mode = (uint32_t)mode;
                return r;
        }
        if (is(key, "Owner"))
                return account_find_user(value, &settings->uid, error);
        if (is(key, "Group"))
                return account_find_group(value, &settings->gid, error);
        if (is(key, "GuardSample"))
                return parse_count(value, 0, &settings->guard_sample, error);
        if (is(key, "Guard"))
                return set_flag(&settings->flags, PROTO_GUARD, value, error);
        if (is(key, "TrustReaders"))
                return set_flag(&settings->flags, PROTO_TRUST_READERS, value, error);
        if (is(key, "Fabric"))
                return set_flag(&settings->flags, PROTO_FABRIC, value, error);
        return -ENOKEY;
}

static int open_device_section(struct parser *parser, const char *argument) {
        int r, kind = hal_kind_find(argument, strlen(argument));
        struct hal_name name = { .kind = (size_t)kind };

        if (kind < 0) {
                r = hal_name_parse(argument, &name, parser->error);
                if (r < 0)
                        return r;
        }
        parser->set = set_device_key;
        parser->device = config_device_section(parser->config, name, kind >= 0);
        return parser->device ? 0 : fail_oom(parser->error);
}

static int open_heap_section(struct parser *parser, const char *argument) {
        int r = heap_name_check(argument, parser->error);

        if (r < 0)
                return r;
        parser->set = set_heap_key;
        parser->heap = config_heap_section(parser->config, argument);
        if (!parser->heap)
                return fail_oom(parser->error);
        if (parser->config->n_heaps > NAMED_HEAPS_MAX)
                return fail(parser->error, -E2BIG, "there can be at most %d named heaps",
                            NAMED_HEAPS_MAX);
        parser->heap->line = parser->heap->line ?: parser->line;
        return 0;
}

static int open_section(struct parser *parser, char *header) {
        size_t length = strlen(header);
        char *kind, *argument;

        if (header[length - 1] != ']')
                return fail(parser->error, -EINVAL, "\"%.80s\" lacks its closing ']'", header);
        header[length - 1] = '\0';
        kind = trim(header + 1);
        argument = kind + strcspn(kind, BLANKS);
        if (*argument)
                *argument++ = '\0';
        argument = unquote(trim(argument));

        if (is(kind, "Device"))
                return open_device_section(parser, argument);
        if (is(kind, "Heap"))
                return open_heap_section(parser, argument);
        if (*argument || !(is(kind, "Daemon") || is(kind, "Limits")))
                return fail(parser->error, -EINVAL,
                            "unknown section [%.40s%s%.40s]: there are [Daemon], [Limits], "
                            "[Device NAME] and [Heap NAME]",
                            kind, *argument ? " " : "", argument);
        parser->set = is(kind, "Daemon") ? set_daemon_key : set_limit_key;
        return 0;
}

static int on_key(void *userdata, const char *section, const char *key, const char *raw) {
        struct parser *parser = userdata;
        char value[LINE_LENGTH_MAX];
        int r;

        parser->awaits_key = false;
        text_copy(value, sizeof(value), raw);
        if (!parser->set)
                r = fail(parser->error, -EINVAL, "it stands before any [section]");
        else
                r = parser->set(parser, key, unquote(value));

        if (r == -ENOKEY)
                parser->result = fail(parser->error, -EINVAL,
                                      "this section has no key %.64s=: see shmd.conf(5)", key);
        else if (r < 0)
                parser->result = fail(parser->error, r, "%.64s=: %s", key, parser->error->text);
        return r >= 0;
}

/* Returns 0 at the end of the file. */
static int read_line(struct parser *parser) {
        size_t length = 0;
        int c;

        parser->line++;
        while ((c = getc(parser->file)) != EOF && c != '\n') {
                if (c == '\0')
                        return fail(parser->error, -EINVAL,
                                    "there is a NUL byte: save the file as UTF-8, not UTF-16");
                if (length == sizeof(parser->text) - 1)
                        return fail(parser->error, -EINVAL, "the line is too long");
                parser->text[length++] = (char)c;
                /* Otherwise a file with bare carriage returns could pass as one long comment. */
                if (c == '\r') {
                        c = getc(parser->file);
                        if (c != '\n')
                                ungetc(c, parser->file);
                        break;
                }
        }
        if (ferror(parser->file))
                return fail_errno(parser->error, "cannot read it: %m");
        parser->text[length] = '\0';
        return c != EOF || length > 0;
}

/* Returns 1 with a line for inih. Headers are dealt with here, because inih shortens long ones and
 * does not report a section without keys; so is indentation, which it takes for continuation. */
static int next_assignment(struct parser *parser, char *ret, size_t size) {
        int r;

        if (parser->awaits_key)
                return fail(parser->error, -EINVAL,
                            "\"%.80s\" is neither Key=value nor a [section]", trim(parser->text));

        while ((r = read_line(parser)) > 0) {
                char *text = parser->text;

                if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
                        text += strlen(BYTE_ORDER_MARK);
                cut_comment(text);
                text = trim(text);
                if (*text == '[') {
                        r = open_section(parser, text);
                        if (r < 0)
                                return r;
                } else if (*text) {
                        if (!text_copy(ret, size - 2, text))
                                return fail(parser->error, -EINVAL,
                                            "\"%.40s...\" is longer than %zu bytes", text,
                                            size - 3);
                        parser->awaits_key = true;
                        return 1;
                }
        }
        return r;
}

static char *feed_inih(char *line, int size, void *userdata) {
        struct parser *parser = userdata;

        if (parser->result >= 0)
                parser->result = next_assignment(parser, line, (size_t)size);
        return parser->result > 0 ? line : NULL;
}

int config_read(FILE *file, const char *path, struct config **ret, struct error *error) {
        CLEANUP(config_freep) struct config *config = config_new(path);
        struct parser parser = { .file = file, .config = config, .error = error };
        int r;

        if (!config)
                return fail_oom(error);

        r = file ? ini_parse_stream(feed_inih, &parser, on_key, &parser) : 0;
        if (parser.result < 0)
                return fail(error, parser.result, "%s:%u: %s", path, parser.line, error->text);
        if (r != 0)
                return fail_oom(error);

        LIST_FOREACH (struct heap_config, heap, &config->heaps, link) {
                if (!heap->has_device)
                        heap->device = config->default_device;
                /* Whether an accelerator has a fabric is known only once it is open. */
                r = heap_settings_check(&heap->settings, heap->device,
                                        heap->device.kind != HAL_KIND_HOST, error);
                if (r < 0)
                        return fail(error, r, "%s:%u: [Heap %s] %s", path, heap->line, heap->name,
                                    error->text);
        }
        *ret = TAKE(config);
        return 0;
}

int config_load(const char *path, struct config **ret, struct error *error) {
        const char *name = path ?: DEFAULT_CONFIG;
        FILE *file = fopen(name, "re");
        int r;

        if (!file && (path || errno != ENOENT))
                return fail_errno(error, "cannot open %s: %m", name);
        r = config_read(file, name, ret, error);
        if (file)
                fclose(file);
        return r;
}
