/* SPDX-License-Identifier: MIT */

/* Matches devices and processes against the options that select rows. */

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/process.h"
#include "client/shmctl/selection.h"
#include "client/shmctl/snapshot.h"
#include "client/shmctl/users.h"

bool selects_device(const struct shmctl *ctl, const char *device) {
        return !ctl->device || strcmp(ctl->device, device) == 0;
}

int selection_check(struct shmctl *ctl) {
        CLEANUP(snapshot_done) struct snapshot snapshot = {};
        int r = ctl->device ? snapshot_take(&snapshot, ctl, SNAPSHOT_DEVICES) : 0;
        bool has_device = !ctl->device;

        ARRAY_FOREACH (device, &snapshot.devices)
                has_device |= selects_device(ctl, device->name);
        if (r >= 0 && !has_device)
                return fail(&ctl->error, -ENODEV,
                            "there is no device %.64s: 'shmctl devices' lists them", ctl->device);
        if (r >= 0 && ctl->unit && !processes_are_visible(ctl))
                return fail(&ctl->error, -ESRCH,
                            "--unit needs to see the clients in /proc: run shmctl in the daemon's "
                            "pid namespace");
        return r;
}

/* As for systemctl, the suffix may be left out. */
static bool unit_matches(const char *unit, const char *pattern) {
        char stem[UNIT_NAME_SIZE], *suffix;

        text_copy(stem, sizeof(stem), unit);
        suffix = strrchr(stem, '.');
        if (!suffix)
                return false;
        *suffix = '\0';
        return fnmatch(pattern, unit, FNM_NOESCAPE) == 0 ||
               fnmatch(pattern, stem, FNM_NOESCAPE) == 0;
}

static bool selects_user(struct shmctl *ctl, uint32_t uid) {
        const char *tenant = account_as_tenant(ctl->user);

        return tenant ? strcmp(tenant_of(ctl, uid) ?: "", tenant) == 0 : ctl->uid == uid;
}

bool selects_process(struct shmctl *ctl, uint32_t pid, uint32_t uid) {
        return (ctl->pid == 0 || ctl->pid == pid) && (!ctl->user || selects_user(ctl, uid)) &&
               (!ctl->unit || unit_matches(process_get(ctl, pid)->unit, ctl->unit));
}
