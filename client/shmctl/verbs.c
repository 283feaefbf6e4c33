/* SPDX-License-Identifier: MIT */

/* The options and the verbs that shmctl has. */

#include <string.h>

#include "client/shmctl/verbs.h"

static int parse_count(const char *text, uint64_t *ret, struct error *error) {
        if (parse_u64(text, ret) < 0)
                return fail(error, -EINVAL, "\"%.32s\" is not a number", text);
        return 0;
}

#define IN(member) offsetof(struct shmctl, member)
/* The library would take 0 to mean the default, which is far from what was asked for. */
#define USELESS_HEAP "would make a heap that nobody can use"

const struct option_description options[OPTIONS_MAX] = {
        { "help", IN(help), .help = "Show help, on a verb if one is given", .letter = 'h' },
        { "version", IN(version), .help = "Show the version" },
        { "socket", IN(socket), "ADDRESS", .help = "The daemon's path or @abstract-name" },
        { "json", IN(json), .help = "Print JSON, with sizes in bytes" },
        { "no-legend", IN(no_legend), .help = "Leave out headings and footers" },
        { "heap", IN(heap), "HEAP", .help = "A heap's name, or @DEVICE for your own there" },
        { "label", IN(label), "TEXT", "The buffer's label (default: the file's name)",
          .filter_help = "Only labels that match this shell pattern" },
        { "output", IN(output), "FILE", "Write to FILE, not to standard output", .letter = 'o' },
        { "force", IN(force), .help = "Publish a new version even if nothing has changed" },
        { "variant", IN(variant), "VARIANT",
          .help = "Take the files of this variant, such as fp16" },
        { "unclaimed", IN(unclaimed),
          .help = "No ID: the heap's one-time tokens not yet imported" },
        { "device", IN(device), "DEVICE", "host or KIND:N (default: the daemon's choice)",
          .filter_help = "Only this device: host or KIND:N" },
        { "max-size", IN(max_size), "SIZE", "As in 512M (default: the device's capacity)",
          .parse = parse_size, .against_zero = USELESS_HEAP },
        { "mode", IN(mode), "MODE", "Octal, as for a file (default: 0600)", .parse = parse_mode,
          .against_zero = USELESS_HEAP },
        { "owner", IN(owner), "USER", .help = "A name, a number or tenant:NAME (default: you)" },
        { "group", IN(group), "GROUP", .help = "A name or a number (default: yours)" },
        { "readers", IN(readers), "USERS", "Who else may read, as in alice,tenant:a",
          .repeats = true },
        { "guard", IN(guard), .help = "Guard every buffer against stray accesses" },
        { "trust-readers", IN(trust_readers),
          .help = "Admit readers whom the device cannot keep from writing" },
        { "fabric", IN(fabric), .help = "Allow tokens that work on other servers" },
        { "quota", IN(quotas), "DEVICE=SIZE", "Once for each device (default: host alone)",
          .repeats = true },
        { "keep-idle", IN(keep_idle_usec), "TIME", "Unlink its sets after so long without a client",
          .parse = parse_time_or_never },
        { "config", IN(config), "FILE",
          .help = "The daemon's configuration (default: the one in use)" },
        { "pid", IN(pid), "PID", "Only what this process holds", .parse = parse_count,
          .against_zero = "is no process" },
        { "user", IN(user), "USER", .help = "Only what this user's processes hold" },
        { "unit", IN(unit), "UNIT", .help = "Only what units that match this pattern hold" },
        { "kept-by", IN(kept_by), "KIND", .help = "Only what is kept by" },
        { "min-size", IN(min_size), "SIZE", "Only those of at least this size, as in 512M",
          .parse = parse_size },
        { "min-age", IN(min_age_usec), "TIME",
          "Only those at least this old, as in 90s, 5min or 2d", .parse = parse_time },
        { "sort", IN(sort), "KEY", .help = "Sort by" },
        { "reverse", IN(reverse), .help = "Reverse the order", .letter = 'r' },
        { "delay", IN(delay_usec), "TIME", "Between updates, as in 500ms (default: 1s)",
          .letter = 'd', .parse = parse_time, .against_zero = "would keep the daemon busy" },
        { "iterations", IN(n_iterations), "N", "Stop after N updates", .letter = 'n',
          .parse = parse_count, .against_zero = "would show nothing" },
};

#define SELECTING "pid, user, unit, min-size, min-age, sort, reverse"

const struct verb verbs[] = {
        { "status", verb_status, .help = "Show an overview (the default)" },
        { "usage", verb_usage, "Show what keeps each byte of memory reserved",
          .options = "heap, device", .filters = true },
        { "top", verb_top, "Watch devices, heaps, channels and the largest holders",
          .options = "delay, iterations", .offline = true, .lacks_json = true },
        { "devices", verb_devices, .help = "List devices and what they can promise" },
        { "heaps", verb_heaps, .help = "List heaps and how full they are" },
        { "heap", verb_heap, "Draw a heap's segments and their free space",
          .operands = { "HEAP" } },
        { "buffers", verb_buffers, "List buffers and what keeps each alive",
          .options = SELECTING ", heap, device, label, kept-by",
          .sort_keys = "id, size, age, pid, unit, heap, label", .filters = true },
        { "clients", verb_clients, "List connections and their processes", .options = SELECTING,
          .sort_keys = "size, age, buffers, pid, unit, user, name", .filters = true },
        { "channels", verb_channels, "List channels, and how far their receivers are behind",
          .options = SELECTING ", heap, device", .sort_keys = "size, age, name, heap",
          .filters = true },
        { "metrics", verb_metrics, "Print metrics for Prometheus", .options = "output",
          .lacks_json = true },
        { "doctor", verb_doctor, "Check the set-up, and say how to mend it", .options = "config",
          .offline = true },
        { "check", verb_check, "Check guarded buffers; fail if one is damaged", .options = "heap" },
        { "create-heap", verb_create_heap, "Create a named heap", .operands = { "NAME" },
          .options =
                  "device, max-size, mode, owner, group, readers, guard, trust-readers, fabric" },
        { "remove-heap", verb_remove_heap, "Remove an empty heap", .operands = { "HEAP" } },
        { "tenants", verb_tenants, .help = "List tenants, their quotas and their sockets" },
        { "create-tenant", verb_create_tenant, "Create a tenant, or replace its settings",
          .operands = { "NAME" }, .options = "quota, keep-idle" },
        { "remove-tenant", verb_remove_tenant, "Remove a tenant without clients, and its memory",
          .operands = { "TENANT" } },
        { "reload", verb_reload, .help = "Have the daemon read its configuration again" },
        { "drain", verb_drain, "Take a card out of use; list what is still on it",
          .operands = { "DEVICE" } },
        { "enable", verb_enable, "Take a card into use again", .operands = { "DEVICE" } },
        { "put", verb_put, "Copy a file, or -, into a buffer; print its token",
          .operands = { "FILE" }, .options = "heap, label" },
        { "get", verb_get, "Write out a buffer's contents", .operands = { "TOKEN" },
          .options = "output" },
        { "revoke", verb_revoke, "Revoke one token", .operands = { "TOKEN" } },
        { "drop", verb_drop, "Revoke a buffer's tokens, or a heap's unclaimed ones",
          .operands = { "ID" }, .options = "heap, unclaimed" },
        { "load", verb_load, "Publish a model's file, index or folder as a set",
          .operands = { "NAME", "PATH" }, .options = "heap, force, variant", .offline = true },
        { "load-configured", verb_load_configured,
          "Keep running, and load the sets that shmd.conf names", .offline = true,
          .lacks_json = true },
        { "save", verb_save, "Write a set as a safetensors file", .operands = { "NAME", "FILE" },
          .options = "heap" },
        { "sets", verb_sets, "List sets, their old versions and who holds them",
          .options = "heap" },
        { "show", verb_show, "List a set's entries", .operands = { "NAME" }, .options = "heap" },
        { "cat", verb_cat, "Write out one entry of a set", .operands = { "NAME", "KEY" },
          .options = "heap, output" },
        { "park", verb_park, "Move an idle set to host memory, until it is opened",
          .operands = { "NAME" }, .options = "heap" },
        { "unlink", verb_unlink, "Remove a set; its readers keep their version",
          .operands = { "NAME" }, .options = "heap" },
        {},
};

const char *common_options(const struct verb *verb) {
        return verb && verb->lacks_json ? "help, version, socket, no-legend"
                                        : "help, version, socket, no-legend, json";
}

const char *option_choices(const struct verb *verb, const struct option_description *option) {
        if (option->member == IN(sort))
                return verb->sort_keys;
        return option->member == IN(kept_by) ? "client, token, set" : NULL;
}

bool list_has(const char *list, const char *word) {
        for (size_t length; !text_is_empty(list); list += length + strspn(list + length, ", ")) {
                length = strcspn(list, ",");
                if (length == strlen(word) && strncmp(list, word, length) == 0)
                        return true;
        }
        return false;
}
