/* SPDX-License-Identifier: MIT */

/* Imports each segment once for the whole process, and counts its holders. */

#include <search.h>
#include <string.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/import.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Never held over a driver call. */
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static void *table;

/* A process imports a VMM handle once for each device, but opens an IPC name once for all. */
static int import_compare(const void *first, const void *second) {
        const struct ascend_import *x = first, *y = second;
        const struct ascend_ticket *a = &x->ticket, *b = &y->ticket;
        int order = COMPARE(a->serial, b->serial)
                            ?: COMPARE(a->size, b->size)
                            ?: COMPARE(a->route, b->route)
                            ?: COMPARE(a->fabric, b->fabric)
                            ?: memcmp(a->shareable.bytes, b->shareable.bytes, sizeof(a->shareable));

        if (order != 0 || a->route == ASCEND_ROUTE_LEGACY)
                return order;
        return COMPARE(x->target.logical, y->target.logical);
}

static struct ascend_import *table_ref(const struct ascend_ticket *ticket,
                                       const struct ascend_ids *target) {
        CLEANUP_FREE struct ascend_import *fresh = malloc(sizeof(*fresh));
        struct ascend_import **slot, *import = NULL;

        if (!fresh)
                return NULL;
        *fresh = (struct ascend_import){
                .ticket = *ticket,
                .target = *target,
                .lock = PTHREAD_MUTEX_INITIALIZER,
        };

        pthread_mutex_lock(&table_lock);
        slot = tsearch(fresh, &table, import_compare);
        if (slot) {
                import = *slot == fresh ? TAKE(fresh) : *slot;
                import->n_references++;
        }
        pthread_mutex_unlock(&table_lock);
        return import;
}

static void table_unref(struct ascend_import *import) {
        pthread_mutex_lock(&table_lock);
        if (--import->n_references == 0) {
                tdelete(import, &table, import_compare);
                pthread_mutex_destroy(&import->lock);
                free(import);
        }
        pthread_mutex_unlock(&table_lock);
}

/* Drivers disagree on how they refuse an import, and most use one code for both reasons. */
static int check_import(const char *function, int32_t status, struct error *error) {
        int r = ascend_check(function, status, error);

        if (status == ASCEND_DRV_ERROR_INVALID_HANDLE || status == ASCEND_DRV_ERROR_PARA_ERROR)
                return fail(error, -ESTALE,
                            "%s: the segment is gone, or was not shared with this process",
                            error->text);
        if (status == ASCEND_DRV_ERROR_IOCRL_FAIL)
                return fail(error, -EACCES,
                            "%s: most likely this process is not on the segment's whitelist, which "
                            "has the one that opened the connection",
                            error->text);
        return r;
}

#define IMPORT(error, function, ...) \
        check_import(#function, ascend_api()->function(__VA_ARGS__), error)

static int open_name(struct ascend_import *import, struct error *error) {
        const char *name = import->ticket.name;

        if (ascend_api()->halShmemOpenHandleByDevId)
                return IMPORT(error, halShmemOpenHandleByDevId, import->target.logical, name,
                              &import->address);
        if (!ascend_device_was_opened_last(&import->target))
                return fail(error, -EOPNOTSUPP,
                            "this driver lacks halShmemOpenHandleByDevId, so it maps only onto the "
                            "device that a process opened last, which is not ascend:%u; use one "
                            "device for each process, or update the driver",
                            import->target.physical);
        return IMPORT(error, halShmemOpenHandle, name, &import->address);
}

static int import_open(struct ascend_import *import, struct error *error) {
        struct ascend_ticket ticket = import->ticket; /* the driver does not promise to keep it */

        if (ticket.route == ASCEND_ROUTE_LEGACY)
                return open_name(import, error);
        if (ticket.route == ASCEND_ROUTE_VMM_V1)
                return IMPORT(error, halMemImportFromShareableHandle, ticket.token,
                              import->target.logical, &import->physical);
        return IMPORT(error, halMemImportFromShareableHandleV2,
                      ticket.fabric ? ASCEND_HANDLE_FABRIC : ASCEND_HANDLE_LOCAL, &ticket.shareable,
                      import->target.logical, &import->physical);
}

int ascend_import_get(const struct ascend_ticket *ticket, const struct ascend_ids *target,
                      struct ascend_import **ret, struct error *error) {
        struct ascend_import *import = table_ref(ticket, target);
        int r = 0;

        if (!import)
                return fail_oom(error);

        pthread_mutex_lock(&import->lock);
        if (import->target.logical != target->logical)
                r = fail(error, -EOPNOTSUPP,
                         "the segment is mapped on ascend:%u, and on the legacy route a process "
                         "cannot map it on ascend:%u as well",
                         import->target.physical, target->physical);
        else if (import->n_holders == 0)
                r = import_open(import, error);
        import->n_holders += r >= 0;
        pthread_mutex_unlock(&import->lock);

        if (r < 0) {
                table_unref(import);
                return r;
        }
        *ret = import;
        return 0;
}

void ascend_import_put(struct ascend_import *import) {
        pthread_mutex_lock(&import->lock);
        if (--import->n_holders == 0) {
                if (import->ticket.route == ASCEND_ROUTE_LEGACY)
                        ascend_api()->halShmemCloseHandle(import->address);
                else
                        ascend_api()->halMemRelease(import->physical);
        }
        pthread_mutex_unlock(&import->lock);
        table_unref(import);
}
