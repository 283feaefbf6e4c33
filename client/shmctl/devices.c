/* SPDX-License-Identifier: MIT */

/* The verb devices: a table, and below it their drivers, promises and failures. */

#include <stdio.h>
#include <string.h>

#include "client/shmctl/listing.h"
#include "client/shmctl/snapshot.h"
#include "client/shmctl/verbs.h"
#include "client/shmctl/width.h"
#include "hal/user.h"

static const struct promise {
        uint64_t features; /* any of them */
        const char *key, *name, *kept, *not_kept;
} promises[] = {
        { HAL_ADMITS_PROCESSES, "pid_whitelist", "access", "by the driver's pid whitelist",
          "by descriptor" },
        { HAL_ENFORCES_READ_ONLY, "enforces_read_only", "read-only", "enforced", "not enforced" },
        { HAL_ENFORCES_READ_ONLY | HAL_MAPS_READ_ONLY, "read_only_faults", "a reader's stray write",
          "faults", "goes through" },
        { HAL_GUARDS_FAULT, "guards_fault", "guards", "fault and canary", "canary only" },
        { HAL_KEEPS_ADDRESSES, "keeps_addresses", "addresses", "stay reserved when unmapped",
          "are lost when unmapped" },
        { HAL_FABRIC, "fabric", "across servers", "by fabric tokens", "no" },
};

#define INDENT ((size_t)2)

static int add_object(struct listing *listing, const struct msg_device *device) {
        struct member members[ARRAY_SIZE(promises) + 1] = {};

        for (size_t i = 0; i < ARRAY_SIZE(promises); i++)
                members[i] = (struct member)BOOLEAN(promises[i].key,
                                                    device->features & promises[i].features);

        return listing_add_object(
                listing,
                OBJECT(TEXT("name", device->name), TEXT("state", device_state_name(device->state)),
                       TEXT("reason", device->problem),
                       TEXT("problem", device->state == PROTO_DEVICE_FAILED ? device->problem : ""),
                       TEXT("model", device->model), TEXT("identity", device->identity),
                       TEXT("driver", device->driver), TEXT("route", device->route),
                       NUMBER("total", device->total), NUMBER("free", device->free),
                       NUMBER("capacity", device->capacity), NUMBER("set_aside", device->set_aside),
                       NUMBER("reserved", device->reserved), NUMBER("dying", device->dying),
                       NUMBER("granularity", device->granularity),
                       NUMBER("driver_pid", device->driver_pid),
                       BOOLEAN("driver_old", device->driver_is_old),
                       NUMBER("n_restarts", device->n_restarts),
                       { "promises", object_from_members(members) }));
}

static const char *word_for(const struct promise *promise, const struct msg_device *device) {
        int kind = hal_kind_of(device->name);
        const struct hal_needs *needs = kind < 0 ? NULL : hal_user((size_t)kind)->needs;

        if (device->features & promise->features)
                return promise->kept;
        if (promise->features == HAL_ADMITS_PROCESSES && needs && needs->open_access)
                return needs->open_access;
        return promise->not_kept;
}

/* One line for each detail. */
static char *describe(const struct msg_device *device) {
        char *details = or_exit(strdup(""));

        if (*device->driver)
                text_append(&details, "\n", SENTENCE("driver: %s", device->driver));
        if (*device->problem)
                text_append(&details, "\n",
                            SENTENCE("%s: %s", device_state_name(device->state), device->problem));
        for (size_t i = 0; device->state == PROTO_DEVICE_READY && i < ARRAY_SIZE(promises); i++)
                text_append(&details, "\n",
                            SENTENCE("%s: %s", promises[i].name, word_for(&promises[i], device)));
        return details;
}

/* Cards are mostly alike, so a run of devices with the same details shares a paragraph. Returns how
 * many of the @n it covers. */
static size_t print_paragraph(const struct msg_device devices[], size_t n) {
        CLEANUP_FREE char *details = describe(&devices[0]);
        size_t n_alike = 0, width = 0;

        for (; n_alike < n; n_alike++) {
                size_t added = strlen(devices[n_alike].name) + strlen(", ");
                CLEANUP_FREE char *other = describe(&devices[n_alike]);

                if (strcmp(details, other) != 0)
                        break;
                if (width + added > 80)
                        width = 0;
                printf("%s%s",
                       width > 0     ? ", "
                       : n_alike > 0 ? ",\n"
                                     : "\n",
                       devices[n_alike].name);
                width += added;
        }
        putchar('\n');
        for (char *rest = details, *line; (line = strsep(&rest, "\n")) && *line;) {
                printf("%*s", (int)INDENT, "");
                print_wrapped(INDENT, 2 * INDENT, line);
        }
        for (size_t i = 0; i < n_alike; i++)
                if (*devices[i].identity)
                        printf("  identity of %s: %s\n", devices[i].name, devices[i].identity);
        for (size_t i = 0; i < n_alike; i++)
                if (devices[i].driver_pid != 0)
                        printf("  driver process of %s: pid %u%s\n", devices[i].name,
                               devices[i].driver_pid, devices[i].driver_is_old ? ", old" : "");
        return n_alike;
}

static int add_row(struct listing *listing, const struct msg_device *device) {
        bool has_figures = device_has_figures(device);

        return listing_add_row(listing, device->state == PROTO_DEVICE_FAILED ? COLOR_BAD : NULL,
                               ROW(WORD_CELL("DEVICE", device->name),
                                   WORD_CELL("STATE", device_state_name(device->state)),
                                   NAME_CELL("MODEL", device->model),
                                   WORD_CELL("ROUTE", device->route),
                                   SIZE_CELL_IF(has_figures, "RESERVED", device->reserved),
                                   SIZE_CELL_IF(has_figures, "CAPACITY", device->capacity),
                                   SIZE_CELL_IF(has_figures, "FREE", device->free),
                                   SIZE_CELL_IF(has_figures, "TOTAL", device->total)));
}

int verb_devices(struct shmctl *ctl) {
        CLEANUP(snapshot_done) struct snapshot snapshot = {};
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = snapshot_take(&snapshot, ctl, SNAPSHOT_DEVICES);

        ARRAY_FOREACH (device, &snapshot.devices)
                if (r >= 0)
                        r = (ctl->json ? add_object : add_row)(&listing, device);
        if (r >= 0)
                r = listing_finish(&listing, "device");
        for (size_t i = 0; r >= 0 && wants_legend(ctl) && i < snapshot.devices.n;)
                i += print_paragraph(&snapshot.devices.items[i], snapshot.devices.n - i);
        return r;
}
