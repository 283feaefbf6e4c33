/* SPDX-License-Identifier: MIT */

/* The verbs status and reload. */

#include <inttypes.h>
#include <stdio.h>

#include "client/shmctl/listing.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/snapshot.h"
#include "client/shmctl/users.h"
#include "client/shmctl/verbs.h"
#include "client/shmctl/width.h"

#define FIELD "%12s: "
#define FIELD_WIDTH 14

static int print_device(const struct msg_device *device, void *userdata) {
        printf(FIELD, device->name);
        if (device->state == PROTO_DEVICE_READY)
                printf("%s %s of %s reserved%s\n",
                       format_bar(0, device->reserved, device->capacity).text,
                       SIZE_TEXT(device->reserved), SIZE_TEXT(device->capacity),
                       device->driver_is_old ? "; its driver process is old" : "");
        else if (device->state == PROTO_DEVICE_OPENING)
                puts("being opened");
        else
                printf("%s; 'shmctl devices' says why\n", device_state_name(device->state));
        return 0;
}

static int name_tenant(const struct msg_tenant *tenant, void *name) {
        format_into(name, sizeof(struct user_text), TENANT_PREFIX "%s", tenant->name);
        return 0;
}

/* The only tenant that anybody but an administrator is shown is the caller. */
static struct user_text format_caller(struct shmctl *ctl, const struct msg_status *status) {
        struct user_text name;

        text_copy(name.text, sizeof(name.text), format_user(geteuid()).text);
        if (!status->is_administrator)
                inspect_tenants(ctl->connection, name_tenant, name.text);
        return name;
}

static int print_resident(const struct msg_resident *set, void *userdata) {
        printf(FIELD, "Set");
        print_wrapped(FIELD_WIDTH, FIELD_WIDTH,
                      SENTENCE("%.200s in %s, %s%s%s", set->name, set->heap,
                               resident_state_name(set->state), *set->reason ? ": " : "",
                               set->reason));
        return 0;
}

static int add_resident(const struct msg_resident *set, void *array) {
        return json_array_append_new(array, OBJECT(TEXT("name", set->name), TEXT("heap", set->heap),
                                                   TEXT("path", set->path),
                                                   TEXT("state", resident_state_name(set->state)),
                                                   TEXT("reason", set->reason),
                                                   NUMBER("version", set->version)));
}

static int print_for_people(const struct msg_status *status, void *userdata) {
        struct shmctl *ctl = userdata;

        printf("%s%s%s shmd %s\n", color(COLOR_GOOD), terminal_has_unicode() ? "●" : "*",
               color(COLOR_END), status->version);
        printf(FIELD "%s\n", "Socket", SENTENCE("%s", inspect_address(ctl->connection)));
        printf(FIELD "pid %" PRIu32 ", up for %s, restarted %" PRIu64 " time%s\n", "Front end",
               status->pid, format_duration(status->uptime_usec).text, status->n_restarts,
               plural(status->n_restarts));
        printf(FIELD "pid %" PRIu32 ", version %s, with %s of saved state\n", "Keeper",
               status->keeper_pid, status->keeper_version, SIZE_TEXT(status->state_size));
        if (*status->keeper_problem) {
                printf(FIELD, "Note");
                print_wrapped(FIELD_WIDTH, FIELD_WIDTH, status->keeper_problem);
        }
        printf(FIELD "%s, %s\n", "You", format_caller(ctl, status).text,
               status->is_administrator ? "an administrator" : "seeing only heaps that admit you");
        printf(FIELD "%" PRIu64 "\n", "Clients", status->n_clients);
        printf(FIELD "%" PRIu64 ", with %s reserved\n", "Heaps", status->n_heaps,
               SIZE_TEXT(status->reserved));
        printf(FIELD "%" PRIu64 ", with %s used\n", "Buffers", status->n_buffers,
               SIZE_TEXT(status->used));
        printf(FIELD "%s\n\n", "Default", status->default_device);
        return from_library(ctl,
                            inspect_devices(ctl->connection, print_device, NULL)
                                    ?: inspect_residents(ctl->connection, print_resident, NULL));
}

static int print_as_json(const struct msg_status *status, void *userdata) {
        struct shmctl *ctl = userdata;
        json_auto_t *sets = json_array();
        int r = inspect_residents(ctl->connection, add_resident, sets);

        if (r < 0)
                return r;
        return print_object(
                ctl,
                OBJECT(TEXT("version", status->version), NUMBER("pid", status->pid),
                       NUMBER("keeper_pid", status->keeper_pid),
                       TEXT("keeper_version", status->keeper_version),
                       TEXT("keeper_problem", status->keeper_problem),
                       NUMBER("uptime_usec", status->uptime_usec),
                       NUMBER("n_restarts", status->n_restarts),
                       NUMBER("n_keeper_restarts", status->n_keeper_restarts),
                       NUMBER("state_size", status->state_size),
                       TEXT("default_device", status->default_device),
                       BOOLEAN("administrator", status->is_administrator),
                       NUMBER("n_clients", status->n_clients), NUMBER("n_heaps", status->n_heaps),
                       NUMBER("n_buffers", status->n_buffers), NUMBER("reserved", status->reserved),
                       NUMBER("used", status->used), { "configured_sets", json_incref(sets) }));
}

int verb_status(struct shmctl *ctl) {
        return from_library(ctl, inspect_status(ctl->connection,
                                                ctl->json ? print_as_json : print_for_people, ctl));
}

int verb_reload(struct shmctl *ctl) {
        int r = inspect_reload(ctl->connection);

        return r < 0 ? from_library(ctl, r) : print_object(ctl, json_object());
}
