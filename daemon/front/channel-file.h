/* SPDX-License-Identifier: MIT */

/*
 * The descriptors of channels, in the pairs in which the keeper holds them:
 *
 *   id                     first             second
 *   the channel's          the roster        the receivers' bell
 *   the one after that     the sender's area the sender's bell
 *   a seat's               its area          none
 *   the sender's           its mailbox       the mailbox's far end
 *
 * No client hears of one before the keeper has it. So one that is missing after a restart is simply
 * made anew.
 */

#pragma once

#include "daemon/front/server.h"
#include "daemon/model/channel.h"

struct channel_file {
        struct tree_node node;
        struct server *server;
        struct channel *channel; /* NULL until it is claimed after a restart, and once removed */
        int fds[2];
        void *area; /* the first, mapped; NULL for a mailbox */
        size_t size;
        bool is_stored, is_withdrawn;
        struct timer timer;
        int failure;         /* of storing it */
        struct list waiters; /* requests that wait for either */

        /* mailbox.c */
        struct watch watch;
        uint64_t n_unread;
        struct {
                struct charge descriptors, memory, count;
        } charges;
        bool is_behind;
};

static inline struct channel_file *channel_file_find(const struct server *server, uint64_t id) {
        return TREE_FIND(&server->channel_files, id, struct channel_file);
}

/* NULL if there is no such file, or it is no area. */
static inline void *channel_area(const struct server *server, uint64_t id) {
        const struct channel_file *file = channel_file_find(server, id);

        return file ? file->area : NULL;
}

enum channel_file_kind {
        FILE_AREA,
        FILE_AREA_AND_BELL,
        FILE_MAILBOX
};

/* Sees to it that @channel has that file, with an area of @size. Returns 1 if it is new. */
int channel_file_provide(struct server *server, struct channel *channel, uint64_t id,
                         enum channel_file_kind kind, size_t size, struct channel_file **ret);
/* Takes over @fds, which the keeper held. */
int channel_file_adopt(struct server *server, uint64_t id, struct packet_fds *fds);
/* A descriptor through which its area cannot be written. */
int channel_file_open_read_only(const struct channel_file *file);
/* Calls @retry with its timer shortly, after a lack of memory or descriptors. */
void channel_file_retry(struct channel_file *file, void (*retry)(struct model *, struct timer *));
/* Has the keeper close it, and frees it. A mailbox that still counts as an end needs a second call.
 */
void channel_file_remove(struct channel_file *file);
/* Leaves it with the keeper. */
void channel_file_free(struct channel_file *file);
