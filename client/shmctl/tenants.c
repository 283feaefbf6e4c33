/* SPDX-License-Identifier: MIT */

/* The verbs tenants, create-tenant and remove-tenant. */

#include <stdio.h>
#include <string.h>

#include "client/shmctl/listing.h"
#include "client/shmctl/verbs.h"

/* Each device's bytes as a number, or its share as text. */
static json_t *quotas_to_json(const char *text) {
        CLEANUP_FREE char *copy = or_exit(strdup(text));
        json_t *quotas = json_object();
        char *rest = copy;

        for (char *size; (size = strsep(&rest, " "));) {
                const char *device = strsep(&size, "=");
                uint64_t bytes;

                if (size)
                        json_object_set_new(quotas, device,
                                            parse_u64(size, &bytes) < 0 ? text_to_json(size)
                                                                        : number_to_json(bytes));
        }
        return quotas;
}

static int add_object(const struct msg_tenant *tenant, void *listing) {
        json_t *keep_idle =
                tenant->keep_idle_usec > 0 ? number_to_json(tenant->keep_idle_usec) : json_null();

        return listing_add_object(
                listing,
                OBJECT(TEXT("name", tenant->name), TEXT("socket", tenant->socket),
                       NUMBER("uid", tenant->uid), BOOLEAN("configured", tenant->is_configured),
                       { "quotas", quotas_to_json(tenant->quotas) },
                       { "keep_idle_usec", keep_idle }, NUMBER("n_clients", tenant->n_clients),
                       NUMBER("reserved", tenant->reserved), NUMBER("used", tenant->used)));
}

/* As --quota takes them. */
static void format_quotas(const char *quotas, char *text, size_t size) {
        json_t *object = quotas_to_json(quotas), *value;
        const char *device;
        size_t length = 0;

        text_copy(text, size, "host");
        json_object_foreach (object, device, value) {
                struct word amount = json_is_string(value)
                                             ? format_word("%s", json_string_value(value))
                                             : format_bytes((uint64_t)json_integer_value(value));

                length += strlen(format_into(text + length, size - length, "%s%s=%s",
                                             length > 0 ? "," : "", device, amount.text));
        }
        json_decref(object);
}

static int add_row(const struct msg_tenant *tenant, void *listing) {
        struct word keep_idle = tenant->keep_idle_usec > 0 ? format_age(tenant->keep_idle_usec)
                                                           : format_word("never");
        char quotas[PATH_MAX];

        format_quotas(tenant->quotas, quotas, sizeof(quotas));
        return listing_add_row(
                listing, NULL,
                ROW(NAME_CELL("TENANT", tenant->name), COUNT_CELL("CLIENTS", tenant->n_clients),
                    SIZE_CELL("USED", tenant->used), SIZE_CELL("RESERVED", tenant->reserved),
                    NAME_CELL("QUOTAS", quotas), WORD_CELL("KEEP-IDLE", keep_idle.text),
                    EXTRA_CELL("SOCKET", tenant->socket)));
}

int verb_tenants(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = inspect_tenants(ctl->connection, ctl->json ? add_object : add_row, &listing);

        return r < 0 ? from_library(ctl, r) : listing_finish(&listing, "tenant");
}

static int print_created(const struct msg_tenant *tenant, void *userdata) {
        struct shmctl *ctl = userdata;

        if (tenant->is_configured && (ctl->quotas || ctl->keep_idle_usec > 0))
                fprintf(stderr, "shmctl: tenant %s keeps the settings that shmd.conf gives it.\n",
                        tenant->name);
        if (!ctl->json)
                puts(tenant->socket);
        return print_object(ctl,
                            OBJECT(TEXT("name", tenant->name), TEXT("socket", tenant->socket)));
}

int verb_create_tenant(struct shmctl *ctl) {
        struct msg_tenant_create wanted = { ctl->operands[0], ctl->quotas, ctl->keep_idle_usec };

        return from_library(ctl,
                            inspect_create_tenant(ctl->connection, &wanted, print_created, ctl));
}

int verb_remove_tenant(struct shmctl *ctl) {
        int r = inspect_remove_tenant(ctl->connection, ctl->operands[0]);

        if (r < 0)
                return from_library(ctl, r);
        return print_object(ctl, OBJECT(TEXT("name", ctl->operands[0])));
}
