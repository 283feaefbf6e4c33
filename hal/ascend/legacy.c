/* SPDX-License-Identifier: MIT */

/*
 * The keeper's side of the legacy route: halMemAlloc(), shared under IPC names.
 *
 * Each name has a whitelist of its own, and an allocation can have several names. Importers do not
 * keep the memory alive: destroying a name takes their mappings away without notice.
 */

#include <string.h>

#include "hal/ascend/driver.h"
#include "hal/ascend/segment.h"

struct ascend_ipc_name {
        struct ascend_ipc_name *next;
        struct ascend_whitelist whitelist;
        char text[ASCEND_IPC_NAME_SIZE];
};

static int name_add(struct ascend_segment *segment, struct error *error) {
        CLEANUP_FREE struct ascend_ipc_name *name = calloc(1, sizeof(*name));
        int r;

        if (!name)
                return fail_oom(error);
        r = ASCEND_CALL(error, halShmemCreateHandle, (uintptr_t)segment->address,
                        segment->ticket.size, name->text, sizeof(name->text));
        if (r < 0)
                return r;
        name->next = segment->names;
        segment->names = TAKE(name);
        return 0;
}

static void name_forget(struct ascend_ipc_name **link) {
        struct ascend_ipc_name *name = *link;

        *link = name->next;
        ascend_whitelist_deinit(&name->whitelist);
        free(name);
}

/* Keeps names from piling up as workers come and go, and makes room where only one is allowed. */
static void names_destroy_unused(struct ascend_segment *segment) {
        for (struct ascend_ipc_name **link = &segment->names; *link;)
                if (ascend_whitelist_all_exited(&(*link)->whitelist) &&
                    ascend_api()->halShmemDestroyHandle((*link)->text) == 0)
                        name_forget(link);
                else
                        link = &(*link)->next;
}

static int legacy_allocate(struct ascend_segment *segment, struct error *error) {
        void *address = NULL;
        int r;

        r = ASCEND_CALL(error, halMemAlloc, &address, segment->ticket.size,
                        ASCEND_ALLOC_FLAGS | (segment->device->has_ddr ? 0 : ASCEND_ALLOC_HBM) |
                                segment->device->ids.logical);
        if (r < 0)
                return r;
        segment->address = address;
        return 0;
}

static int legacy_export(struct ascend_segment *segment, struct error *error) {
        int r;

        r = name_add(segment, error);
        if (r < 0)
                return r;
        memcpy(segment->ticket.name, segment->names->text, ASCEND_IPC_NAME_SIZE);

        if (!segment->device->no_whitelist)
                return 0;
        r = ascend_require(ASCEND_NEED_IPC_ATTRIBUTE, error);
        if (r < 0)
                return r;
        return ASCEND_CALL(error, halShmemSetAttribute, segment->names->text,
                           ASCEND_IPC_NO_WHITELIST, ASCEND_ATTRIBUTE_ON);
}

/* Adds @process to the newest name, starting another when that may be full. */
static int admit_new(struct ascend_segment *segment, const struct ascend_process *process,
                     struct error *error) {
        struct error naming = {};
        struct ascend_whitelist *whitelist;
        int r, pid = process->pid;
        int32_t status;

        if (!segment->names || segment->names->whitelist.n_admitted >= ASCEND_WHITELIST_MIN) {
                names_destroy_unused(segment);
                /* Without another name, the present list may yet prove longer. */
                r = name_add(segment, &naming);
                if (!segment->names)
                        return fail(error, r, "%s", naming.text);
        }

        whitelist = &segment->names->whitelist;
        r = ascend_whitelist_reserve(whitelist, error);
        if (r < 0)
                return r;

        status = ascend_api()->halShmemSetPidHandle(segment->names->text, &pid, 1);
        r = ascend_check("halShmemSetPidHandle", status, error);
        if (ascend_whitelist_overflowed(whitelist, status)) {
                error_format(error, r, "%s, and for a further name, %s", error->text, naming.text);
                return ascend_whitelist_fail_full(whitelist, error);
        }
        if (r >= 0)
                ascend_whitelist_add(whitelist, process);
        return r;
}

/* A process always gets the same name, which is how its library knows not to open it twice. */
static int legacy_admit(struct ascend_segment *segment, const struct ascend_process *process,
                        struct ascend_ticket *ticket, struct error *error) {
        struct ascend_ipc_name *name = segment->names;

        while (name && !ascend_whitelist_contains(&name->whitelist, process))
                name = name->next;
        if (!name) {
                int r = admit_new(segment, process, error);

                if (r < 0)
                        return r;
                name = segment->names;
        }
        memcpy(ticket->name, name->text, ASCEND_IPC_NAME_SIZE);
        return 0;
}

static bool legacy_is_needed(const struct ascend_segment *segment) {
        for (const struct ascend_ipc_name *name = segment->names; name; name = name->next)
                if (!ascend_whitelist_all_exited(&name->whitelist))
                        return true;
        return segment->device->no_whitelist; /* then nobody knows who has it */
}

/* Names first: the driver may cache a freed block, and leave it mapped in the importers. */
static int legacy_free(struct ascend_segment *segment, struct error *error) {
        int r = 0;

        while (segment->names) {
                ASCEND_CALL_ANYWAY(&r, error, halShmemDestroyHandle, segment->names->text);
                name_forget(&segment->names);
        }
        if (segment->address)
                ASCEND_CALL_ANYWAY(&r, error, halMemFree, segment->address);
        return r;
}

const struct ascend_exporter ascend_legacy_exporter = {
        .allocate = legacy_allocate,
        .export = legacy_export,
        .admit = legacy_admit,
        .is_needed = legacy_is_needed,
        .free = legacy_free,
};
