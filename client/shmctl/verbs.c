/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "client/shmctl/doctor/doctor.h"
#include "client/shmctl/verbs.h"

const struct option_description options[N_OPTIONS] = {
        [OPTION_HELP] = { "help", NULL, .help = "Show help, on a verb if one is given",
                          .letter = 'h' },
        [OPTION_VERSION] = { "version", NULL, .help = "Show the version" },
        [OPTION_SOCKET] = { "socket", "ADDRESS", .help = "The daemon's path or @abstract-name" },
        [OPTION_JSON] = { "json", NULL, .help = "Print JSON, with sizes in bytes" },
        [OPTION_NO_LEGEND] = { "no-legend", NULL, .help = "Leave out headings and footers" },
        [OPTION_HEAP] = { "heap", "HEAP", .help = "A heap's name, or @DEVICE for your own there" },
        [OPTION_LABEL] = { "label", "TEXT", .help = "The buffer's label (default: the file's name)",
                           .filter_help = "Only labels that match this shell pattern" },
        [OPTION_OUTPUT] = { "output", "FILE", .help = "Write to FILE, not to standard output",
                            .letter = 'o' },
        [OPTION_FORCE] = { "force", NULL,
                           .help = "Publish a new version even if nothing has changed" },
        [OPTION_VARIANT] = { "variant", "VARIANT",
                             .help = "Take the files of this variant, such as fp16" },
        [OPTION_UNCLAIMED] = { "unclaimed", NULL,
                               .help = "No ID: the heap's one-time tokens not yet imported" },
        [OPTION_DEVICE] = { "device", "DEVICE",
                            .help = "host or KIND:N (default: the daemon's choice)",
                            .filter_help = "Only this device: host or KIND:N" },
        [OPTION_MAX_SIZE] = { "max-size", "SIZE",
                              .help = "As in 512M (default: the device's capacity)" },
        [OPTION_MODE] = { "mode", "MODE", .help = "Octal, as for a file (default: 0600)" },
        [OPTION_OWNER] = { "owner", "USER", .help = "A name or a number (default: you)" },
        [OPTION_GROUP] = { "group", "GROUP", .help = "A name or a number (default: yours)" },
        [OPTION_GUARD] = { "guard", NULL, .help = "Guard every buffer against stray accesses" },
        [OPTION_TRUST_READERS] = { "trust-readers", NULL,
                                   .help = "Admit readers whom the device cannot keep from "
                                           "writing" },
        [OPTION_FABRIC] = { "fabric", NULL, .help = "Allow tokens that work on other servers" },
        [OPTION_CONFIG] = { "config", "FILE",
                            .help = "The daemon's configuration (default: the one in use)" },
        [OPTION_PID] = { "pid", "PID", .help = "Only what this process holds" },
        [OPTION_USER] = { "user", "USER", .help = "Only what this user's processes hold" },
        [OPTION_UNIT] = { "unit", "UNIT", .help = "Only what units that match this pattern hold" },
        [OPTION_KEPT_BY] = { "kept-by", "KIND", .help = "Only what is kept by" },
        [OPTION_MIN_SIZE] = { "min-size", "SIZE",
                              .help = "Only those of at least this size, as in 512M" },
        [OPTION_MIN_AGE] = { "min-age", "TIME",
                             .help = "Only those at least this old, as in 90s, 5min or 2d" },
        [OPTION_SORT] = { "sort", "KEY", .help = "Sort by" },
        [OPTION_REVERSE] = { "reverse", NULL, .help = "Reverse the order", .letter = 'r' },
        [OPTION_DELAY] = { "delay", "TIME", .help = "Between updates, as in 500ms (default: 1s)",
                           .letter = 'd' },
        [OPTION_ITERATIONS] = { "iterations", "N", .help = "Stop after N updates", .letter = 'n' },
};

#define SELECTING                                                                            \
        (WITH(PID) | WITH(USER) | WITH(UNIT) | WITH(MIN_SIZE) | WITH(MIN_AGE) | WITH(SORT) | \
         WITH(REVERSE))
#define BY(key) BIT(SORT_##key)

const struct verb verbs[] = {
        { "status", verb_status, .help = "Show an overview (the default)" },
        { "usage", verb_usage, "Show what keeps each byte of memory reserved",
          .options = WITH(HEAP) | WITH(DEVICE), .filters = true },
        { "top", verb_top, "Watch devices, heaps and the largest holders",
          .options = WITH(DELAY) | WITH(ITERATIONS), .offline = true, .lacks_json = true },
        { "devices", verb_devices, .help = "List devices and what they can promise" },
        { "heaps", verb_heaps, .help = "List heaps and how full they are" },
        { "heap", verb_heap, "Draw a heap's segments and their free space",
          .operands = { "HEAP" } },
        { "buffers", verb_buffers, "List buffers and what keeps each alive",
          .options = SELECTING | WITH(HEAP) | WITH(DEVICE) | WITH(LABEL) | WITH(KEPT_BY),
          .sort_keys = BY(ID) | BY(SIZE) | BY(AGE) | BY(PID) | BY(UNIT) | BY(HEAP) | BY(LABEL),
          .filters = true },
        { "clients", verb_clients, "List connections and their processes", .options = SELECTING,
          .sort_keys = BY(SIZE) | BY(AGE) | BY(BUFFERS) | BY(PID) | BY(UNIT) | BY(USER) | BY(NAME),
          .filters = true },
        { "metrics", verb_metrics, "Print metrics for Prometheus", .options = WITH(OUTPUT),
          .lacks_json = true },
        { "doctor", verb_doctor, "Check the set-up, and say how to mend it",
          .options = WITH(CONFIG), .offline = true },
        { "check", verb_check, "Check guarded buffers; fail if one is damaged",
          .options = WITH(HEAP) },
        { "create-heap", verb_create_heap, "Create a named heap", .operands = { "NAME" },
          .options = WITH(DEVICE) | WITH(MAX_SIZE) | WITH(MODE) | WITH(OWNER) | WITH(GROUP) |
                     WITH(GUARD) | WITH(TRUST_READERS) | WITH(FABRIC) },
        { "remove-heap", verb_remove_heap, "Remove an empty heap", .operands = { "HEAP" } },
        { "reload", verb_reload, .help = "Have the daemon read its configuration again" },
        { "put", verb_put, "Copy a file, or -, into a buffer; print its token",
          .operands = { "FILE" }, .options = WITH(HEAP) | WITH(LABEL) },
        { "get", verb_get, "Write out a buffer's contents", .operands = { "TOKEN" },
          .options = WITH(OUTPUT) },
        { "revoke", verb_revoke, "Revoke one token", .operands = { "TOKEN" } },
        { "drop", verb_drop, "Revoke a buffer's tokens, or a heap's unclaimed ones",
          .operands = { "ID" }, .options = WITH(HEAP) | WITH(UNCLAIMED) },
        { "load", verb_load, "Publish a model's file, index or folder as a set",
          .operands = { "NAME", "PATH" }, .options = WITH(HEAP) | WITH(FORCE) | WITH(VARIANT),
          .offline = true },
        { "sets", verb_sets, "List sets, their old versions and who holds them",
          .options = WITH(HEAP) },
        { "show", verb_show, "List a set's entries", .operands = { "NAME" },
          .options = WITH(HEAP) },
        { "cat", verb_cat, "Write out one entry of a set", .operands = { "NAME", "KEY" },
          .options = WITH(HEAP) | WITH(OUTPUT) },
        { "unlink", verb_unlink, "Remove a set; its readers keep their version",
          .operands = { "NAME" }, .options = WITH(HEAP) },
        {},
};

#define CHOICES_MAX N_SORT_KEYS

/* NULL if the option has no choice with that number, or none for this verb. */
static const char *choice_name(const struct verb *verb, enum option_id id, int choice) {
        static const char *const sort_keys[CHOICES_MAX] = {
                [SORT_ID] = "id",           [SORT_SIZE] = "size", [SORT_AGE] = "age",
                [SORT_BUFFERS] = "buffers", [SORT_PID] = "pid",   [SORT_UNIT] = "unit",
                [SORT_USER] = "user",       [SORT_NAME] = "name", [SORT_HEAP] = "heap",
                [SORT_LABEL] = "label",
        };
        static const char *const keepers[CHOICES_MAX] = {
                [KEPT_BY_CLIENT] = "client",
                [KEPT_BY_TOKEN] = "token",
                [KEPT_BY_SET] = "set",
        };

        if (id == OPTION_SORT && verb->sort_keys & BIT(choice))
                return sort_keys[choice];
        return id == OPTION_KEPT_BY ? keepers[choice] : NULL;
}

struct word list_choices(const struct verb *verb, enum option_id id) {
        struct word list = {};

        for (int choice = 0; choice < CHOICES_MAX; choice++)
                if (choice_name(verb, id, choice))
                        list = format_word("%s%s%s", list.text, *list.text ? ", " : "",
                                           choice_name(verb, id, choice));
        return list;
}

int find_choice(const struct verb *verb, enum option_id id, const char *text) {
        for (int choice = 0; choice < CHOICES_MAX; choice++) {
                const char *name = choice_name(verb, id, choice);

                if (name && strcmp(name, text) == 0)
                        return choice;
        }
        return -EINVAL;
}
