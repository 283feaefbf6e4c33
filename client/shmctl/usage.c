/* SPDX-License-Identifier: MIT */

/* The verb usage: what keeps each byte of memory reserved. */

#include <stdio.h>
#include <string.h>

#include "client/shmctl/selection.h"
#include "client/shmctl/shares.h"
#include "client/shmctl/verbs.h"

static void print_total(const struct msg_device *device) {
        struct word ours = format_word("%s: shmd has %s and may have %s;", device->name,
                                       format_bytes(device->reserved + device->dying).text,
                                       format_bytes(device->capacity).text);
        struct word rest =
                format_word("%s of the device's %s is free.", format_bytes(device->free).text,
                            format_bytes(device->total).text);

        printf("%s%s%s\n", ours.text,
               strlen(ours.text) + strlen(rest.text) < terminal_width() ? " " : "\n  ", rest.text);
        if (device->set_aside > 0)
                printf("  MinSize= keeps another %s for the heaps that 'shmctl heaps' marks.\n",
                       format_bytes(device->set_aside).text);
}

static void print_totals(const struct shmctl *ctl, const struct snapshot *snapshot) {
        putchar('\n');
        ARRAY_FOREACH (device, &snapshot->devices)
                if (device_has_figures(device) && selects_device(ctl, device->name))
                        print_total(device);
}

int verb_usage(struct shmctl *ctl) {
        CLEANUP(shares_done) struct shares shares = {};
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = selection_check(ctl) ?: shares_find(&shares, ctl);

        ARRAY_FOREACH (device, &shares.snapshot.devices)
                ARRAY_FOREACH (share, &shares.list)
                        if (r >= 0 && selects_device(ctl, device->name) &&
                            strcmp((*share)->device, device->name) == 0)
                                r = share_add_to_listing(*share, &listing);
        if (r >= 0)
                r = listing_finish(&listing, NULL);
        if (r < 0 || !wants_legend(ctl))
                return r;

        if (listing.n_rows == 0)
                puts("Nothing is reserved.");
        if (!ctl->heap)
                print_totals(ctl, &shares.snapshot);
        return EXIT_SUCCESS;
}
