/* SPDX-License-Identifier: MIT */

/* Reads and writes channels' areas in the front end. Whatever an end can write is used only as a
 * number: never as an index, or to decide how long a loop runs. */

#include <poll.h>

#include "daemon/front/mailbox.h"
#include "daemon/front/roster.h"
#include "proto/areas.h"

static struct sender_area *sender_area(const struct server *server, const struct channel *channel) {
        return channel_area(server, channel->node.key + 1);
}

uint64_t roster_n_sent(const struct server *server, const struct channel *channel) {
        const struct sender_area *area = sender_area(server, channel);

        return area ? ring_head(area, channel->n_slots, 0) : 0;
}

static uint64_t member_bit(const struct end *end) {
        return UINT64_C(1) << end->member;
}

static int provide_seat(struct server *server, const struct end *end) {
        struct channel *channel = end->channel;
        const struct roster *roster = channel_area(server, channel->node.key);
        uint64_t n_sent = roster_n_sent(server, channel);
        struct channel_file *file;
        struct seat_area *seat;
        int r;

        /* The keeper refused it, and later ones have been listed. Its open will fail. */
        if (end->seat <= roster->last_seat && !channel_file_find(server, end->seat))
                return 0;
        r = channel_file_provide(server, channel, end->seat, FILE_AREA,
                                 seat_area_size(channel->n_slots), &file);
        if (r <= 0)
                return r;
        seat = file->area;
        seat->cursor = min_u64(end->start, sub_saturating(n_sent, end->flags.latest));
        seat->active = member_bit(end);
        return 0;
}

int roster_provide(struct server *server, const struct end *end) {
        struct channel *channel = end->channel;
        struct channel_file *file;
        int r;

        r = channel_file_provide(server, channel, channel->node.key, FILE_AREA_AND_BELL,
                                 sizeof(struct roster), &file);
        if (r >= 0)
                r = channel_file_provide(server, channel, channel->node.key + 1, FILE_AREA_AND_BELL,
                                         sender_area_size(channel->n_slots), &file);
        if (r >= 0)
                r = end->flags.send ? mailbox_provide(server, end) : provide_seat(server, end);
        return r < 0 ? r : 0;
}

void roster_admit(struct server *server, const struct end *end) {
        struct seat_area *seat = channel_area(server, end->seat);

        if (!end->has_left)
                seat->active |= member_bit(end);
        channel_note_change(&server->model, end->channel);
}

/* One end for each seat that the keeper has, in the order of the seats' ids. */
static size_t find_seats(const struct server *server, const struct channel *channel,
                         const struct end *ret[PROTO_RECEIVERS_MAX]) {
        size_t n = 0;

        LIST_FOREACH (struct end, end, &channel->ends, channel_link) {
                const struct channel_file *file =
                        end->flags.send ? NULL : channel_file_find(server, end->seat);
                size_t place = 0;

                while (place < n && ret[place]->seat < end->seat)
                        place++;
                if (!file || !file->is_stored || (place < n && ret[place]->seat == end->seat))
                        continue;
                for (size_t i = n++; i > place; i--)
                        ret[i] = ret[i - 1];
                ret[place] = end;
        }
        return n;
}

/* Each keeps its place, so that a sender that reads meanwhile misses none. */
static void list_seats(struct roster *roster, size_t n, const struct end *const seats[]) {
        uint64_t listed = 0;

        for (size_t place = 0; place < PROTO_RECEIVERS_MAX; place++) {
                size_t i = 0;

                while (i < n && seats[i]->seat != roster->seats[place])
                        i++;
                if (i < n)
                        listed |= UINT64_C(1) << i;
                else
                        roster->seats[place] = 0;
        }
        for (size_t place = 0, i = 0; i < n; i++) {
                while (place < PROTO_RECEIVERS_MAX && roster->seats[place] != 0)
                        place++;
                if (place < PROTO_RECEIVERS_MAX && !(listed >> i & 1))
                        roster->seats[place] = seats[i]->seat;
        }
        if (n > 0)
                roster->last_seat = max_u64(roster->last_seat, seats[n - 1]->seat);
}

static void ring(const struct server *server, uint64_t id) {
        const struct channel_file *file = channel_file_find(server, id);

        if (file)
                bell_ring(file->fds[1]);
}

static void publish(struct server *server, struct channel *channel) {
        struct roster *roster = channel_area(server, channel->node.key);
        const struct end *seats[PROTO_RECEIVERS_MAX];
        size_t n = find_seats(server, channel, seats);
        bool has_ending = roster->n_ended != channel->n_ended;

        if (channel->sender)
                channel->must_wake_sender |= mailbox_introduce(server, channel->sender, n, seats);
        list_seats(roster, n, seats);
        roster->died = channel->died;
        roster->n_ended = channel->n_ended;
        roster->version++;

        if (has_ending)
                ring(server, channel->node.key);
        if (channel->must_wake_sender)
                ring(server, channel->node.key + 1);
        channel->must_wake_sender = false;
}

void rosters_publish(struct server *server) {
        LIST_FOREACH (struct channel, channel, &server->model.changed_channels, changed_link) {
                list_remove(&channel->changed_link);
                publish(server, channel);
        }
}

static uint64_t count_held(const struct seat_area *seat, const struct end *end) {
        uint64_t n = 0;

        if (end->flags.latest)
                return (seat->pins[0] != 0) + (seat->pins[1] != 0);
        for (uint32_t i = 0; i < end->channel->n_slots; i++)
                n += hold_word_holder(seat->holds[i]) == end->member + 1;
        return n;
}

void roster_describe(const struct server *server, const struct end *end, struct msg_end_row *row) {
        const struct seat_area *seat = end->flags.send ? NULL : channel_area(server, end->seat);

        if (!seat)
                return;
        row->held = count_held(seat, end);
        if (seat->active & member_bit(end))
                row->behind = sub_saturating(roster_n_sent(server, end->channel), seat->cursor);
}

static bool has_hung_up(const struct session *session) {
        const struct client *client = session->front;

        return client && poll(&(struct pollfd){ .fd = client->lifeline }, 1, 0) > 0;
}

void roster_examine_end(struct model *model, const struct end *end, struct end_report *ret) {
        const struct server *server = server_of(model);
        const struct sender_area *sender = sender_area(server, end->channel);
        const struct seat_area *seat = end->flags.send ? NULL : channel_area(server, end->seat);
        uint64_t ordinal = end->channel->n_ended + 1;

        /* The lifeline first: if that has hung up, what is read below no longer changes. */
        *ret = (struct end_report){ .is_gone = has_hung_up(end->session), .cursor = end->start };
        if (end->flags.send && sender) {
                ret->is_gone |= sender->gone == ordinal;
                ret->has_started = sender->started != ordinal - 1;
                ret->has_closed = sender->closed == ordinal;
        } else if (seat) {
                ret->is_gone |= seat->members[end->member].is_gone != 0;
                ret->left_at = seat->members[end->member].left_at;
                ret->cursor = seat->cursor;
                /* Such a sender goes on alone, and the next receiver is to start with new frames.
                 */
                if (sender->is_latest &&
                    ret->cursor >= (ret->left_at ? seat->members[end->member].head
                                                 : roster_n_sent(server, end->channel)))
                        ret->cursor = NO_CURSOR;
        }
}

void roster_tell_loss(struct model *model, const struct channel *channel) {
        const struct server *server = server_of(model);
        struct roster *roster = channel_area(server, channel->node.key);

        if (roster)
                roster->is_stale = true;
        ring(server, channel->node.key);
        ring(server, channel->node.key + 1);
}

static void remove_file(struct server *server, uint64_t id) {
        struct channel_file *file = channel_file_find(server, id);

        if (file)
                channel_file_remove(file);
}

/* Does what a member that has died left undone, and leaves its place fit for another. */
static void clear_member(struct seat_area *seat, const struct end *end) {
        for (uint32_t i = 0; i < end->channel->n_slots; i++) {
                uint64_t word = seat->holds[i];

                if (hold_word_holder(word) == end->member + 1)
                        atomic_compare_exchange_strong(&seat->holds[i], &word,
                                                       hold_word(hold_word_sequence(word), 0));
        }
        seat->members[end->member].left_at = 0;
        seat->members[end->member].is_gone = 0;
}

/* What it wrote must not be taken for its successor's. */
static void clear_sender(struct sender_area *area, const struct channel *channel) {
        if (!area)
                return;
        area->started = area->gone = channel->n_ended;
        if (area->closed != channel->n_ended)
                area->closed = 0;
}

void roster_forget_end(struct model *model, const struct end *end) {
        struct server *server = server_of(model);
        struct channel *channel = end->channel;
        struct seat_area *seat = end->flags.send ? NULL : channel_area(server, end->seat);

        if (end->flags.send) {
                mailbox_remove(server, end);
                clear_sender(sender_area(server, channel), channel);
        }
        if (!seat)
                return;
        channel->must_wake_sender |= !seat->members[end->member].is_gone;
        seat->active &= ~member_bit(end);
        LIST_FOREACH (struct end, other, &channel->ends, channel_link)
                if (other != end && other->seat == end->seat) {
                        clear_member(seat, end);
                        return;
                }
        remove_file(server, end->seat);
}

void roster_forget_channel(struct model *model, const struct channel *channel) {
        remove_file(server_of(model), channel->node.key);
        remove_file(server_of(model), channel->node.key + 1);
}

int rosters_restore(struct server *server) {
        TREE_FOREACH (struct end, end, &server->model.ends) {
                int r = roster_provide(server, end);

                if (r < 0)
                        return r;
        }
        TREE_FOREACH (struct channel_file, file, &server->channel_files)
                if (!file->channel)
                        remove_file(server, file->node.key);

        /* The last front end may have died between a change and its wake-up. */
        TREE_FOREACH (struct channel, channel, &server->model.channels) {
                channel->must_wake_sender = true;
                ring(server, channel->node.key);
                channel_free_if_unused(&server->model, channel);
        }
        return 0;
}

void rosters_free(struct server *server) {
        TREE_FOREACH (struct channel, channel, &server->model.channels) {
                struct roster *roster = channel_area(server, channel->node.key);

                if (roster && server->keeper.lost)
                        roster->is_stale = true;
        }
        TREE_FOREACH (struct channel_file, file, &server->channel_files)
                channel_file_free(file);
}
