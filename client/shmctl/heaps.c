/* SPDX-License-Identifier: MIT */

/* The verbs heaps, create-heap and remove-heap. */

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/shmctl/listing.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/verbs.h"

static int add_object(const struct msg_heap *heap, void *listing) {
        return listing_add_object(listing, heap_to_json(heap));
}

/* The group is named only where the mode sets it apart from everybody else. */
static struct word format_owner(const struct msg_heap *heap) {
        if (heap->uid == NO_ID)
                return format_word("another tenant");
        if ((heap->mode & S_IRWXG) >> 3 == (heap->mode & S_IRWXO))
                return format_user(heap->uid);
        return format_word("%s:%s", format_user(heap->uid).text, format_group(heap->gid).text);
}

static struct word format_flags(const struct msg_heap *heap) {
        uint64_t flags = heap->flags;
        struct word list = format_word("%s%s%s%s%s", heap->min_size ? "min=" : "",
                                       heap->min_size ? format_bytes(heap->min_size).text : "",
                                       flags & SHMC_GUARD ? ",guard" : "",
                                       flags & SHMC_TRUST_READERS ? ",trust" : "",
                                       flags & SHMC_FABRIC ? ",fabric" : "");

        return format_word("%s", list.text + strspn(list.text, ","));
}

static int add_row(const struct msg_heap *heap, void *listing) {
        return listing_add_row(
                listing, heap_is_nearly_full(heap) ? COLOR_WARNING : NULL,
                ROW(NAME_CELL("HEAP", heap->name), WORD_CELL("DEVICE", heap->device),
                    NAME_CELL("OWNER", *heap->tenant ? SENTENCE(TENANT_PREFIX "%s", heap->tenant)
                                                     : format_owner(heap).text),
                    WORD_CELL("MODE", format_word("%04o", (unsigned)heap->mode).text),
                    COUNT_CELL("BUFS", heap->n_buffers), SIZE_CELL("USED", heap->used),
                    SIZE_CELL("RESERVED", heap->reserved), SIZE_CELL("LIMIT", heap->max_size),
                    WORD_CELL("USAGE", format_bar(heap->used, heap->reserved, heap->max_size).text),
                    EXTRA_CELL("FLAGS", format_flags(heap).text)));
}

int verb_heaps(struct shmctl *ctl) {
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        int r = inspect_heaps(ctl->connection, ctl->json ? add_object : add_row, &listing);

        r = r < 0 ? from_library(ctl, r) : listing_finish(&listing, "heap");
        if (r >= 0 && wants_legend(ctl) && listing.n_rows > 0)
                printf("Bars: %s\n", format_bar_key().text);
        return r;
}

static int print_heap(const struct msg_heap *heap, void *ctl) {
        return print_object(ctl, heap_to_json(heap));
}

int verb_create_heap(struct shmctl *ctl) {
        uint64_t flags = (ctl->guard ? SHMC_GUARD : 0) | (ctl->fabric ? SHMC_FABRIC : 0) |
                         (ctl->trust_readers ? SHMC_TRUST_READERS : 0);
        int r = shmc_heap_create(ctl->connection, ctl->operands[0],
                                 SHMC_OPTIONS(heap, .flags = flags, .device = ctl->device,
                                              .max_size = ctl->max_size, .mode = ctl->mode,
                                              .owner = ctl->owner, .group = ctl->group,
                                              .readers = ctl->readers));

        if (r >= 0 && ctl->json)
                r = inspect_heap(ctl->connection, ctl->operands[0], print_heap, ctl);
        return r < 0 ? from_library(ctl, r) : EXIT_SUCCESS;
}

int verb_remove_heap(struct shmctl *ctl) {
        int r = shmc_heap_remove(ctl->connection, ctl->operands[0]);

        if (r < 0)
                return from_library(ctl, r);
        return print_object(ctl, OBJECT(TEXT("name", ctl->operands[0])));
}
