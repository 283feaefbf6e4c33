/* SPDX-License-Identifier: MIT */

/* Sums up, for usage and top, which holders keep how many bytes of each heap. */

#include <inttypes.h>
#include <string.h>

#include "client/shmctl/channel-ends.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/shares.h"

/* The same holders give the same key, in whatever order. */
static uint64_t key_of(const struct share *share) {
        uint64_t id = share->version   ? share->version->id
                      : share->channel ? share->channel->row.id
                                       : 0;
        uint64_t key = scramble(id ?: share->holders.n_clients);

        for (size_t i = 0; id == 0 && i < share->holders.n_listed; i++)
                key += scramble(~share->holders.listed[i].client);
        return text_hash(share->device,
                         text_hash(share->heap, key + 2 * share->kind + share->heap_removed));
}

/* Adds @part to the share with the same heap, kind and holders. */
static void add_part(struct shares *shares, struct share part) {
        struct share *share;

        part.node.key = key_of(&part);
        share = TREE_FIND(&shares->by_key, part.node.key, struct share);
        if (share) {
                share->size += part.size;
                share->n_buffers += part.n_buffers;
                share->holders.n_tokens += part.holders.n_tokens;
                return;
        }

        part.holders.listed = snapshot_keep_holders(&shares->snapshot, part.holders.listed,
                                                    part.holders.n_listed);
        share = or_exit(malloc(sizeof(*share)));
        *share = part;
        ARRAY_APPEND(&shares->list, share);
        tree_insert(&shares->by_key, &share->node);
}

/* Takes no more than is left: during the listing, a new buffer may have replaced a listed one. */
static struct share take_from(struct segment_copy *segment, uint64_t size) {
        size = min_u64(size, segment->row.size - segment->taken);
        segment->taken += size;
        return (struct share){ .device = segment->row.device,
                               .heap = segment->row.heap,
                               .heap_removed = segment->row.heap_removed,
                               .size = size };
}

static int add_buffer(const struct msg_buffer_row *buffer, const struct msg_holder listed[],
                      void *userdata) {
        struct shares *shares = userdata;
        struct segment_copy *segment = snapshot_find_segment(&shares->snapshot, buffer->segment);
        struct share part;

        if (!segment)
                return 0;
        part = take_from(segment, buffer->footprint);
        if (buffer->flags & PROTO_SLOTS)
                return 0; /* its channel's row has it */
        part.n_buffers = 1;
        part.kind = buffer->version                ? SHARE_SET
                    : buffer->n_holders > 0        ? SHARE_CLIENT
                    : buffer->n_holding_tokens > 0 ? SHARE_TOKEN
                                                   : SHARE_DYING;
        part.version = snapshot_find_version(&shares->snapshot, buffer->version);
        if (part.version)
                part.holders = (struct holders){ part.version->holders, part.version->row.n_listed,
                                                 .n_clients = part.version->row.n_holders };
        else if (part.kind != SHARE_SET)
                part.holders = (struct holders){ listed, buffer->n_listed, buffer->n_holders,
                                                 .n_tokens = buffer->n_holding_tokens };
        add_part(shares, part);
        return 0;
}

static void add_channel(struct shares *shares, const struct channel_copy *channel) {
        CLEANUP_FREE struct msg_holder *clients =
                or_exit(calloc(channel->ends.n + 1, sizeof(*clients)));
        uint32_t n = 0;

        ARRAY_FOREACH (end, &channel->ends) {
                struct msg_holder *client = clients;

                while (client < clients + n && client->client != end->client)
                        client++;
                if (client == clients + n)
                        clients[n++] = (struct msg_holder){ end->pid, end->uid, end->name,
                                                            .client = end->client };
                ++*(is_sender(end) ? &client->n_writable : &client->n_read_only);
        }
        add_part(shares, (struct share){ .kind = SHARE_CHANNEL,
                                         .device = channel->row.device,
                                         .heap = channel->row.heap,
                                         .size = channel->row.size,
                                         .channel = channel,
                                         .holders = { clients, n, .n_clients = n } });
}

static void add_unused(struct shares *shares, struct segment_copy *segment) {
        static const enum share_kind by_state[PROTO_N_SEGMENT_STATES] = {
                [PROTO_SEGMENT_CREATING] = SHARE_CREATING,
                [PROTO_SEGMENT_USED] = SHARE_CREATING, /* its buffers are still being prepared */
                [PROTO_SEGMENT_CACHED] = SHARE_MAPPING,
                [PROTO_SEGMENT_IDLE] = SHARE_IDLE,
                [PROTO_SEGMENT_DYING] = SHARE_DYING,
        };
        enum share_kind kind = segment->taken > 0 ? SHARE_SLACK : by_state[segment->row.state];
        struct share part = take_from(segment, UINT64_MAX);

        part.kind = kind;
        if (kind == SHARE_MAPPING)
                part.holders = holders_of_segment(segment);
        if (part.size > 0)
                add_part(shares, part);
}

static void add_excess(struct shares *shares, const struct msg_device *device, enum share_kind kind,
                       uint64_t whole, uint64_t known) {
        struct share part = {
                .kind = kind, .device = device->name, .heap = "", .size = whole - known
        };

        if (whole > known)
                add_part(shares, part);
}

static void add_device(struct shares *shares, const struct msg_device *device) {
        uint64_t ours = device->reserved + device->dying, seen = 0;

        ARRAY_FOREACH (segment, &shares->snapshot.segments)
                if (strcmp(segment->row.device, device->name) == 0)
                        seen += segment->row.size;
        if (!shares->snapshot.status.is_administrator)
                add_excess(shares, device, SHARE_HIDDEN, ours, seen);

        /* Host memory is taken only when it is touched, so the same sum would be wrong there. */
        if (device_has_figures(device) && strcmp(device->name, "host") != 0)
                add_excess(shares, device, SHARE_OUTSIDE, device->total,
                           device->free + max_u64(ours, seen));
}

static int compare_shares(const void *left, const void *right) {
        const struct share *a = *(struct share *const *)left, *b = *(struct share *const *)right;

        return compare_u64(b->size, a->size) ?: compare_u64(a->node.key, b->node.key);
}

int shares_find(struct shares *shares, struct shmctl *ctl) {
        int r;

        r = snapshot_take(&shares->snapshot, ctl,
                          SNAPSHOT_STATUS | SNAPSHOT_DEVICES | SNAPSHOT_SEGMENTS |
                                  SNAPSHOT_VERSIONS | SNAPSHOT_CHANNELS);
        if (r >= 0)
                r = from_library(ctl,
                                 inspect_buffers(ctl->connection, ctl->heap, add_buffer, shares));
        ARRAY_FOREACH (channel, &shares->snapshot.channels)
                add_channel(shares, channel);
        ARRAY_FOREACH (segment, &shares->snapshot.segments)
                add_unused(shares, segment);
        ARRAY_FOREACH (device, &shares->snapshot.devices)
                if (!ctl->heap)
                        add_device(shares, device);
        ARRAY_SORT(&shares->list, compare_shares);
        return r;
}

void shares_done(struct shares *shares) {
        tree_free(&shares->by_key);
        free(shares->list.items);
        snapshot_done(&shares->snapshot);
        *shares = (struct shares){};
}

static const struct {
        const char *name, *explanation;
} kinds[] = {
        [SHARE_SET] = { "set", "a version that is new just now" },
        [SHARE_CHANNEL] = { "channel", "" },
        [SHARE_CLIENT] = { "client", "" },
        [SHARE_TOKEN] = { "token", "" },
        [SHARE_MAPPING] = { "mapping", "empty, but mapped by " },
        [SHARE_SLACK] = { "slack", "free space between buffers" },
        [SHARE_IDLE] = { "idle", "empty, and kept for a moment" },
        [SHARE_CREATING] = { "creating", "being allocated" },
        [SHARE_DYING] = { "dying", "being given back" },
        [SHARE_HIDDEN] = { "hidden", "heaps that do not admit you" },
        [SHARE_OUTSIDE] = { "outside", "the driver and other programs" },
};

json_t *share_to_json(const struct share *share, struct shmctl *ctl) {
        const struct msg_set_row *set = share->version ? &share->version->row : NULL;

        return OBJECT(
                TEXT("device", share->device), TEXT("heap", share->heap),
                BOOLEAN("heap_removed", share->heap_removed), TEXT("kind", kinds[share->kind].name),
                NUMBER("size", share->size), NUMBER("n_buffers", share->n_buffers),
                { "set", set ? OBJECT(TEXT("name", set->name), NUMBER("version", set->version),
                                      TEXT("state", version_state_name(set->state)),
                                      BOOLEAN("parked", set_row_is_parked(set)))
                             : json_null() },
                { "channel",
                  share->channel ? OBJECT(TEXT("name", share->channel->row.name)) : json_null() },
                { "holders", holders_to_json(ctl, share->holders) });
}

static char *describe(const struct share *share) {
        const struct msg_set_row *set = share->version ? &share->version->row : NULL;
        CLEANUP_FREE char *holders = holders_to_text(share->holders);

        if (share->channel)
                return xasprintf("%s, open in %s", share->channel->row.name, holders ?: "nothing");
        if (!set)
                return xasprintf("%s%s", kinds[share->kind].explanation, holders ?: "");
        return xasprintf("%s v%" PRIu64 "%s%s%s%s", set->name, set->version,
                         set->state == PROTO_VERSION_OLD ? " (old)" : "",
                         set_row_is_parked(set) ? " (parked)" : "", holders ? ", open in " : "",
                         holders ?: "");
}

int share_add_to_listing(const struct share *share, struct listing *listing) {
        bool is_old = share->version && share->version->row.state == PROTO_VERSION_OLD;
        CLEANUP_FREE char *kept_by = describe(share),
                          *units = holders_to_units(listing->ctl, share->holders);

        if (listing->ctl->json)
                return listing_add_object(listing, share_to_json(share, listing->ctl));
        return listing_add_row(
                listing, is_old ? COLOR_WARNING : NULL,
                ROW(WORD_CELL("DEVICE", share->device),
                    NAME_CELL("HEAP", SENTENCE("%s%s", share->heap,
                                               share->heap_removed ? " (removed)" : "")),
                    SIZE_CELL("SIZE", share->size),
                    COUNT_CELL_IF(share->n_buffers > 0, "BUFS", share->n_buffers),
                    WORD_CELL("KIND", kinds[share->kind].name), NAME_CELL("KEPT BY", kept_by),
                    EXTRA_CELL("UNIT", units)));
}
