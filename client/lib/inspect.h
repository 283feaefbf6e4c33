/* SPDX-License-Identifier: MIT */

/*
 * The library's calls for shmctl alone. They are not exported, so they may change with it. Failures
 * are reported as everywhere else, through shmc_last_error().
 *
 * A callback's record, strings included, lasts until it returns. It may call into the library. A
 * negative result ends the listing and is handed back. Strings are printable UTF-8.
 */
#pragma once

#include "client/shmclient.h"
#include "proto/channels.h"
#include "proto/listings.h"
#include "proto/tenants.h"

/* The address that @c is connected to. */
const char *inspect_address(const shmc *c);

int inspect_status(shmc *c, int (*each)(const struct msg_status *, void *), void *userdata);
int inspect_devices(shmc *c, int (*each)(const struct msg_device *, void *), void *userdata);
int inspect_heaps(shmc *c, int (*each)(const struct msg_heap *, void *), void *userdata);
/* That heap alone, or all for NULL. */
int inspect_heap(shmc *c, const char *heap, int (*each)(const struct msg_heap *, void *),
                 void *userdata);
int inspect_clients(shmc *c, int (*each)(const struct msg_client *, void *), void *userdata);
/* In the order of their ids; those of every heap that admits the caller if @heap is NULL. */
int inspect_buffers(shmc *c, const char *heap,
                    int (*each)(const struct msg_buffer_row *, const struct msg_holder[], void *),
                    void *userdata);

/* Every version and draft, the oldest first. */
int inspect_sets(shmc *c, const char *heap,
                 int (*each)(const struct msg_set_row *, const struct msg_holder[], void *),
                 void *userdata);
/* In the order of their ids. The state is below PROTO_N_SEGMENT_STATES. */
int inspect_segments(shmc *c, const char *heap,
                     int (*each)(const struct msg_segment_row *, const struct msg_holder[], void *),
                     void *userdata);
/* The oldest first, and so are their ends. The state is one of PROTO_SENDER_*. */
int inspect_channels(shmc *c, const char *heap,
                     int (*each)(const struct msg_channel_row *, const struct msg_end_row[],
                                 void *),
                     void *userdata);

/* All for an administrator, and itself for a tenant. */
int inspect_tenants(shmc *c, int (*each)(const struct msg_tenant *, void *), void *userdata);
/* Makes it or changes its settings, and then gives its row. */
int inspect_create_tenant(shmc *c, const struct msg_tenant_create *wanted,
                          int (*each)(const struct msg_tenant *, void *), void *userdata);
int inspect_remove_tenant(shmc *c, const char *name);

/* The sets that shmd.conf names. The state is below PROTO_N_RESIDENT_STATES. */
int inspect_residents(shmc *c, int (*each)(const struct msg_resident *, void *), void *userdata);
/* Calls @each with the next one that is due, whose path may be any bytes. If there is none, gives a
 * descriptor that hangs up when it is time to ask again. */
int inspect_next_load(shmc *c, int (*each)(const struct msg_load *, void *), void *userdata,
                      int *ret_fd);
int inspect_finish_load(shmc *c, const struct msg_load_result *result);

/* Returns when the daemon has read its configuration again, and fails unless that is in force. */
int inspect_reload(shmc *c);

/* Returns once the newest version is in host memory. */
int inspect_park(shmc *c, const char *heap, const char *name, uint64_t *ret_version);
/* Drains or enables a card, and gives its name as the listings have it. */
int inspect_switch_card(shmc *c, const char *device, bool is_on, char *name, size_t size);

/* Checks a guarded buffer's canary. Damage is no failure. -ESTALE if the buffer is gone. */
int inspect_check(shmc *c, uint64_t id, int (*each)(const struct msg_damage *, void *),
                  void *userdata);
/* Revokes all of a buffer's tokens, and returns how many there were. */
int inspect_drop(shmc *c, uint64_t id);
/* Revokes a heap's one-time tokens that nobody has imported, as far as the caller may. */
int inspect_drop_unclaimed(shmc *c, const char *heap, struct msg_dropped *ret);

/* Opens the memfd behind a draft's host buffer, which starts at the file's first byte. Returns the
 * descriptor or a negative errno, and leaves shmc_last_error() alone. */
int inspect_open_backing(shmc_buffer *buffer);

/* Host memory with which copies to and from a mapped @buffer's card are quicker. NULL if there is
 * none to be had, which leaves shmc_last_error() alone. */
void *inspect_alloc_pinned(shmc_buffer *buffer, size_t size);
void inspect_free_pinned(shmc_buffer *buffer, void *address);

/* All of a set's buffers in their order: the first for NULL, and NULL after the last. */
shmc_buffer *inspect_next_buffer(shmc_set *set, shmc_buffer *previous);

/* From now on @draft waits this long for room, however long its open waited for the name. */
void inspect_limit_wait(shmc_set *draft, uint64_t wait_usec);
