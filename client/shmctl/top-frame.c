/* SPDX-License-Identifier: MIT */

/* Lays out top's summary and its tables, within the screen's size. */

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "client/shmctl/channel-ends.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/top-frame.h"

#define SUMMARY_LINES 2
#define LINES_AROUND_TABLE 2 /* an empty one and the heading */

struct heap_change {
        const struct msg_heap *heap;
        uint64_t n_allocations, n_bytes, n_refusals;
};

struct frame {
        const struct top *top;
        uint64_t usec; /* between the two snapshots; 0 if their counters cannot be compared */
        ARRAY_OF(const struct msg_device *) devices;
        ARRAY_OF(struct heap_change) heaps;
        ARRAY_OF(const struct channel_copy *) channels;
        ARRAY_OF(const struct share *) holders;
};

/* One of the tables. */
struct panel {
        int (*add_row)(const struct frame *frame, size_t i, struct listing *listing);
        size_t n_rows, n_lines;
};

static void frame_done(struct frame *frame) {
        free(frame->devices.items);
        free(frame->heaps.items);
        free(frame->channels.items);
        free(frame->holders.items);
}

static uint64_t sum_refusals(const uint64_t n_refusals[PROTO_N_REFUSALS]) {
        uint64_t sum = 0;

        for (size_t i = 0; i < PROTO_N_REFUSALS; i++)
                sum += n_refusals[i];
        return sum;
}

/* A counter that fell belongs to a new heap of the same name. */
static uint64_t increase(uint64_t before, uint64_t now) {
        return now >= before ? now - before : now;
}

static struct word format_rate(const struct frame *frame, uint64_t n, bool of_bytes) {
        double rate = frame->usec > 0 ? (double)n * USEC_PER_SEC / (double)frame->usec : 0;

        if (frame->usec == 0)
                return format_word("-");
        if (of_bytes)
                return format_bytes(rate < (double)INT64_MAX ? (uint64_t)rate : INT64_MAX);
        /* A small rate must not be rounded to 0. */
        return n > 0 && rate < 10 ? format_word("%.1f", rate < 0.1 ? 0.1 : rate)
                                  : format_word("%.0f", rate);
}

static int compare_devices(const void *left, const void *right) {
        const struct msg_device *a = *(const struct msg_device *const *)left,
                                *b = *(const struct msg_device *const *)right;

        return compare_u64(b->reserved, a->reserved) ?: (a > b) - (a < b);
}

/* One that refuses comes first, so that a small screen shows it. */
static int compare_heaps(const void *left, const void *right) {
        const struct heap_change *a = left, *b = right;

        return (b->n_refusals > 0) - (a->n_refusals > 0) ?: compare_u64(b->heap->reserved, a->heap->reserved) ?: (a->heap > b->heap) - (a->heap < b->heap);
}

/* Likewise one that is held up. */
static int compare_channels(const void *left, const void *right) {
        const struct channel_copy *a = *(const struct channel_copy *const *)left,
                                  *b = *(const struct channel_copy *const *)right;
        int order = holds_up_sender(b, find_slowest(b)) - holds_up_sender(a, find_slowest(a));

        order = order ?: compare_u64(b->row.size, a->row.size);
        return order ?: (a > b) - (a < b);
}

static struct heap_change find_change(const struct frame *frame, const struct msg_heap *heap) {
        static const struct msg_heap new_heap;
        const struct msg_heap *old = frame->usec == 0 ? heap : snapshot_find_heap(&frame->top->before, heap->name) ?: &new_heap;

        return (struct heap_change){
                heap, increase(old->counters.n_allocations, heap->counters.n_allocations),
                increase(old->counters.n_allocated_bytes, heap->counters.n_allocated_bytes),
                increase(sum_refusals(old->counters.n_refusals),
                         sum_refusals(heap->counters.n_refusals))
        };
}

static struct frame gather(const struct top *top) {
        struct frame frame = { .top = top };
        const struct msg_status *before = &top->before.status, *now = &top->now.status;

        if (!top->problem.code && before->pid == now->pid && before->n_restarts == now->n_restarts)
                frame.usec = usec_until(now->uptime_usec, before->uptime_usec);
        ARRAY_FOREACH (device, &top->now.devices)
                ARRAY_APPEND(&frame.devices, device);
        ARRAY_FOREACH (heap, &top->now.heaps)
                ARRAY_APPEND(&frame.heaps, find_change(&frame, heap));
        ARRAY_FOREACH (channel, &top->now.channels)
                ARRAY_APPEND(&frame.channels, channel);
        ARRAY_FOREACH (share, &top->shares.list)
                if ((*share)->kind <= SHARE_MAPPING)
                        ARRAY_APPEND(&frame.holders, *share);
        ARRAY_SORT(&frame.devices, compare_devices);
        ARRAY_SORT(&frame.heaps, compare_heaps);
        ARRAY_SORT(&frame.channels, compare_channels);
        return frame;
}

static int add_device(const struct frame *frame, size_t i, struct listing *listing) {
        const struct msg_device *device = frame->devices.items[i];
        bool is_ready = device->state == PROTO_DEVICE_READY,
             has_figures = device_has_figures(device);

        return listing_add_row(
                listing, is_ready ? NULL : COLOR_BAD,
                ROW(WORD_CELL("DEVICE", device->name),
                    SIZE_CELL_IF(has_figures, "RESERVED", device->reserved),
                    SIZE_CELL_IF(has_figures, "CAPACITY", device->capacity),
                    WORD_CELL("USAGE",
                              has_figures ? format_bar(0, device->reserved, device->capacity).text
                                          : NULL),
                    SIZE_CELL_IF(has_figures, "FREE", device->free),
                    SIZE_CELL_IF(has_figures, "TOTAL", device->total),
                    EXTRA_CELL("MODEL",
                               is_ready ? device->model : device_state_name(device->state))));
}

static int add_heap(const struct frame *frame, size_t i, struct listing *listing) {
        const struct heap_change *change = &frame->heaps.items[i];
        const struct msg_heap *heap = change->heap;

        return listing_add_row(
                listing,
                change->n_refusals > 0      ? COLOR_BAD
                : heap_is_nearly_full(heap) ? COLOR_WARNING
                                            : NULL,
                ROW(NAME_CELL("HEAP", heap->name), SIZE_CELL("USED", heap->used),
                    SIZE_CELL("LIMIT", heap->max_size),
                    WORD_CELL("USAGE", format_bar(heap->used, heap->reserved, heap->max_size).text),
                    COUNT_CELL("BUFS", heap->n_buffers),
                    NUMBER_CELL("ALLOC/S", format_rate(frame, change->n_allocations, false).text),
                    NUMBER_CELL("BYTES/S", format_rate(frame, change->n_bytes, true).text),
                    COUNT_CELL("REFUSED", sum_refusals(heap->counters.n_refusals)),
                    NUMBER_CELL("REFUSED/S", format_rate(frame, change->n_refusals, false).text)));
}

static int add_channel(const struct frame *frame, size_t i, struct listing *listing) {
        const struct channel_copy *channel = frame->channels.items[i];
        const struct channel_copy *old =
                snapshot_find_channel(&frame->top->before, channel->row.id);
        const struct msg_end_row *sender = find_sender(channel), *slowest = find_slowest(channel);
        uint64_t n_sent = increase(old ? old->row.n_sent : 0, channel->row.n_sent);

        return listing_add_row(
                listing, holds_up_sender(channel, slowest) ? COLOR_WARNING : NULL,
                ROW(NAME_CELL("CHANNEL", channel->row.name), NAME_CELL("HEAP", channel->row.heap),
                    NUMBER_CELL("SLOTS", format_slots(channel).text),
                    NUMBER_CELL("FRAMES/S", format_rate(frame, n_sent, false).text),
                    NAME_CELL("SENDER", END_TEXT(sender, sender_state_name(channel))),
                    NAME_CELL("SLOWEST", END_TEXT(slowest, NULL)),
                    COUNT_CELL_IF(slowest, "KEEPS", count_kept_slots(channel, slowest))));
}

static int add_holder(const struct frame *frame, size_t i, struct listing *listing) {
        return share_add_to_listing(frame->holders.items[i], listing);
}

static void print_refusals(const struct snapshot *snapshot, FILE *file) {
        uint64_t n_damaged = 0;

        fputs("Refused: ", file);
        for (size_t i = 0; i < PROTO_N_REFUSALS; i++) {
                uint64_t in_heaps = 0;

                ARRAY_FOREACH (heap, &snapshot->heaps)
                        in_heaps += heap->counters.n_refusals[i];
                fprintf(file, "%s%" PRIu64 " %s", i > 0 ? ", " : "",
                        max_u64(in_heaps, snapshot->status.n_refusals[i]), refusal_name(i));
        }
        ARRAY_FOREACH (heap, &snapshot->heaps)
                n_damaged += heap->counters.n_damaged;
        fprintf(file, ". Guard violations: %" PRIu64 ".\n", n_damaged);
}

static void print_summary(const struct top *top, FILE *file) {
        const struct msg_status *status = &top->now.status;
        uint64_t holders_age = now_usec() - top->shares_found;

        fprintf(file, "shmd %s, up %s, %" PRIu64 " restart%s, %" PRIu64 " client%s.",
                status->version, format_duration(status->uptime_usec).text, status->n_restarts,
                plural(status->n_restarts), status->n_clients, plural(status->n_clients));
        if (holders_age > top->delay_usec + 2 * USEC_PER_SEC && !top->problem.code)
                fprintf(file, " Holders as of %s ago.", format_age(holders_age).text);
        fputs(terminal_is_capable() ? " q quits.\n" : "\n", file);

        if (top->problem.code)
                fprintf(file, "%sOut of date: %s%s\n", color(COLOR_BAD), top->problem.text,
                        color(COLOR_END));
        else
                print_refusals(&top->now, file);
}

/* Gives each table a line in turn, for as long as there are any. */
static void distribute_lines(struct panel panels[], size_t n_panels, size_t height) {
        size_t n_used = SUMMARY_LINES;

        for (bool wanted = true; wanted;) {
                wanted = false;
                for (struct panel *panel = panels; panel < panels + n_panels; panel++) {
                        size_t cost = 1 + (panel->n_lines == 0 ? LINES_AROUND_TABLE : 0);

                        if (panel->n_lines == panel->n_rows || n_used + cost > height)
                                continue;
                        panel->n_lines++;
                        n_used += cost;
                        wanted = true;
                }
        }
}

static int print_panel(const struct frame *frame, const struct panel *panel, FILE *file,
                       size_t width) {
        CLEANUP(listing_done) struct listing listing = listing_start(frame->top->ctl);
        size_t n_shown = panel->n_lines - (panel->n_lines > 1 && panel->n_lines < panel->n_rows);
        int r = 0;

        listing.table.file = file;
        listing.table.width = width;
        listing.table.crops = true;
        fputc('\n', file);
        for (size_t i = 0; r >= 0 && i < n_shown; i++)
                r = panel->add_row(frame, i, &listing);
        if (r >= 0)
                r = listing_finish(&listing, NULL);
        if (n_shown < panel->n_lines)
                fprintf(file, "and %zu more\n", panel->n_rows - n_shown);
        return r;
}

int top_print_frame(const struct top *top, FILE *file, struct terminal_size size) {
        CLEANUP(frame_done) struct frame frame = gather(top);
        struct panel panels[] = { { add_device, .n_rows = frame.devices.n },
                                  { add_heap, .n_rows = frame.heaps.n },
                                  { add_channel, .n_rows = frame.channels.n },
                                  { add_holder, .n_rows = frame.holders.n } };
        int r = 0;

        if (wants_legend(top->ctl))
                print_summary(top, file);
        distribute_lines(panels, ARRAY_SIZE(panels), size.height);
        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(panels); i++)
                if (panels[i].n_lines > 0)
                        r = print_panel(&frame, &panels[i], file, size.width);
        return r;
}
