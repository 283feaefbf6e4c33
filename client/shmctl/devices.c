/* SPDX-License-Identifier: MIT */

/* A table of the devices, and below it what would not fit: drivers, promises and failures. */

#include <stdio.h>
#include <string.h>

#include "client/shmctl/listing.h"

static const struct promise {
        uint64_t feature;
        const char *key, *name, *kept, *not_kept;
} promises[] = {
        { HAL_ADMITS_PROCESSES, "pid_whitelist", "access", "by the driver's pid whitelist",
          "by descriptor" },
        { HAL_ENFORCES_READ_ONLY, "enforces_read_only", "read-only", "enforced", "not enforced" },
        { HAL_GUARDS_FAULT, "guards_fault", "guards", "fault and canary", "canary only" },
        { HAL_KEEPS_ADDRESSES, "keeps_addresses", "addresses", "stay reserved when unmapped",
          "are lost when unmapped" },
        { HAL_FABRIC, "fabric", "across servers", "by fabric tokens", "no" },
};

struct devices {
        struct listing listing;
        /* Cards are mostly alike, so a run of devices with the same details shares a paragraph. */
        FILE *notes;
        char *notes_text;
        size_t notes_size;
        char details[2 * ERROR_TEXT_MAX];
        size_t heading_width;
};

static void devices_done(struct devices *devices) {
        listing_done(&devices->listing);
        if (devices->notes)
                fclose(devices->notes);
        free(devices->notes_text);
}

static const char *state_name(const struct msg_device *device) {
        return device->state == PROTO_DEVICE_READY     ? "ready"
               : device->state == PROTO_DEVICE_OPENING ? "opening"
                                                       : "failed";
}

static int add_object(const struct msg_device *device, void *userdata) {
        struct devices *devices = userdata;
        struct member members[ARRAY_SIZE(promises) + 1] = {};

        for (size_t i = 0; i < ARRAY_SIZE(promises); i++)
                members[i] = (struct member)BOOLEAN(promises[i].key,
                                                    device->features & promises[i].feature);

        return listing_add_object(
                &devices->listing,
                OBJECT(TEXT("name", device->name), TEXT("state", state_name(device)),
                       TEXT("problem", device->problem), TEXT("model", device->model),
                       TEXT("driver", device->driver), TEXT("route", device->route),
                       NUMBER("total", device->total), NUMBER("free", device->free),
                       NUMBER("capacity", device->capacity), NUMBER("reserved", device->reserved),
                       NUMBER("granularity", device->granularity),
                       { "promises", object_from_members(members) }));
}

static void append_detail(char *text, size_t size, const char *name, const char *value) {
        size_t length = strlen(text);

        if (!text_is_empty(value))
                snprintf(text + length, size - length, "  %s: %s\n", name, value);
}

static void end_paragraph(struct devices *devices) {
        if (devices->heading_width > 0)
                fprintf(devices->notes, "\n%s", devices->details);
        devices->heading_width = 0;
}

static void add_to_heading(struct devices *devices, const char *name) {
        size_t width = strlen(name) + strlen(", ");
        bool continues = devices->heading_width > 0 && devices->heading_width + width <= 80;

        fprintf(devices->notes, "%s%s",
                continues                ? ", "
                : devices->heading_width ? ",\n"
                                         : "\n",
                name);
        devices->heading_width = (continues ? devices->heading_width : 0) + width;
}

static void add_details(struct devices *devices, const struct msg_device *device) {
        char details[sizeof(devices->details)] = "";

        append_detail(details, sizeof(details), "driver", device->driver);
        append_detail(details, sizeof(details), "failed", device->problem);
        for (size_t i = 0; device->state == PROTO_DEVICE_READY && i < ARRAY_SIZE(promises); i++)
                append_detail(details, sizeof(details), promises[i].name,
                              device->features & promises[i].feature ? promises[i].kept
                                                                     : promises[i].not_kept);

        if (strcmp(details, devices->details) != 0) {
                end_paragraph(devices);
                text_copy(devices->details, sizeof(devices->details), details);
        }
        add_to_heading(devices, device->name);
}

static int add_row(const struct msg_device *device, void *userdata) {
        struct devices *devices = userdata;
        bool ready = device->state == PROTO_DEVICE_READY;

        add_details(devices, device);
        return listing_add_row(
                &devices->listing, device->state == PROTO_DEVICE_FAILED ? COLOR_BAD : NULL,
                (const char *[]){ device->name, state_name(device), device->model, device->route,
                                  ready ? format_bytes(device->reserved).text : NULL,
                                  ready ? format_bytes(device->capacity).text : NULL,
                                  ready ? format_bytes(device->free).text : NULL,
                                  ready ? format_bytes(device->total).text : NULL });
}

int verb_devices(struct shmctl *ctl) {
        static const struct column columns[] = {
                { "DEVICE", 0 },
                { "STATE", 0 },
                { "MODEL", COLUMN_WRAPS },
                { "ROUTE", 0 },
                { "RESERVED", COLUMN_NUMBER },
                { "CAPACITY", COLUMN_NUMBER },
                { "FREE", COLUMN_NUMBER },
                { "TOTAL", COLUMN_NUMBER },
                {},
        };
        CLEANUP(devices_done) struct devices devices = {};
        int r;

        r = listing_init(&devices.listing, ctl, columns);
        if (r < 0)
                return r;
        devices.notes = open_memstream(&devices.notes_text, &devices.notes_size);
        if (!devices.notes)
                return fail_oom(&ctl->error);

        r = inspect_devices(ctl->connection, ctl->json ? add_object : add_row, &devices);
        if (r < 0)
                return from_library(ctl, r);
        end_paragraph(&devices);
        if (fflush(devices.notes) != 0)
                return fail_oom(&ctl->error);

        r = listing_finish(&devices.listing, "device");
        if (r >= 0 && wants_legend(ctl))
                fputs(devices.notes_text, stdout);
        return r;
}
