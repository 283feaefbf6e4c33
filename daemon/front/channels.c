/* SPDX-License-Identifier: MIT */

/* Requests about channels. */

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/common/process.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/handlers.h"
#include "daemon/front/roster.h"
#include "daemon/model/channel-rules.h"
#include "proto/areas.h"

DEFINE_DECODER(msg_channel_file);
DEFINE_DECODER(msg_channel_open);
DEFINE_DECODER(msg_number);

static int find_end(struct request *request, uint64_t id, const struct end **ret,
                    struct error *error) {
        *ret = end_find(request->session, id);
        if (!*ret)
                return fail(
                        error, -ESTALE,
                        "the channel is not open any more, because its card lost its memory, or "
                        "shmd was stopped or lost its keeper: open it again");
        text_copy(request->heap, sizeof(request->heap), (*ret)->channel->heap->name);
        return 0;
}

/* Of an open, which it checks first. */
static int find_heap(struct request *request, struct heap **ret, struct error *error) {
        const struct msg_channel_open *open = request->arguments;
        int r = proto_check_channel(open, error);

        return r < 0 ? r : request_resolve_heap(request, open->heap, ret, error);
}

static int open_end(struct request *request, struct heap *heap, struct error *error) {
        uint64_t buffers[PROTO_SLOTS_MAX];
        struct msg_number id;
        size_t n = 0;

        for (; wire_has_more(&request->in); n++) {
                if (n == ARRAY_SIZE(buffers) || wire_record(&request->in, msg_number, &id) < 0)
                        return request_fail_malformed(error);
                buffers[n] = id.value;
        }
        return channel_open(request->model, request->receipt, heap, request->arguments, n, buffers,
                            error);
}

static int apply_open(struct request *request, struct error *error) {
        const struct msg_channel_open *open = request->arguments;
        const struct end *end;
        struct heap *heap;
        int r;

        r = find_heap(request, &heap, error);
        if (r >= 0)
                r = descriptors_check_channel(request->server, request->session, error);
        if (r < 0)
                return r;
        r = open_end(request, heap, error);
        if (r == -ENOENT && now_usec() < request->deadline)
                return wait_for_name(request, heap, open->name, request->deadline);
        end = end_find(request->session, request->receipt->opened.buffer);
        if (!end)
                return r;

        r = roster_provide(request->server, end);
        if (r < 0)
                return process_fail(error, r, "cannot make a channel's queues");
        if (end->flags.send)
                wake_for_name(request->server, heap, open->name);
        return 0;
}

/* Tells a sender what to allocate. */
static int put_plan(struct request *request, struct error *error) {
        const struct msg_channel_open *open = request->arguments;
        struct heap *heap;
        int r = find_heap(request, &heap, error);

        if (r >= 0)
                wire_put(request_out(request), msg_end, .slot_size = open->slot_size,
                         .stride = channel_stride(heap->device, open->slot_size),
                         .n_slots = (uint32_t)open->n_slots,
                         .n_buffers = heap->settings.flags.guard ? (uint32_t)open->n_slots : 1);
        return r;
}

static int reply_open(struct request *request, struct error *error) {
        const struct channel *channel;
        const struct end *end;
        int r;

        if (request->receipt->opened.buffer == 0)
                return put_plan(request, error);
        r = find_end(request, request->receipt->opened.buffer, &end, error);
        if (r < 0)
                return r;
        channel = end->channel;
        wire_put(request_out(request), msg_end, .id = end->node.key,
                 .slot_size = channel->slot_size,
                 .stride = channel_stride(channel->heap->device, channel->slot_size),
                 .n_slots = channel->n_slots, .n_buffers = (uint32_t)channel->n_buffers,
                 .number = end->flags.send ? channel->n_ended + 1 : end->member);
        return 0;
}

static int apply_slots(struct request *request, struct error *error) {
        const struct msg_number *id = request->arguments;
        struct msg_number index;
        const struct end *end;
        int r = find_end(request, id->value, &end, error);

        /* A reload may have taken the right away since the open. */
        if (r >= 0)
                r = heap_check_access(request->model, end->channel->heap, request->session,
                                      end->flags.send ? MAY_WRITE : MAY_READ, "use channels in",
                                      error);
        for (size_t i = 0; r >= 0 && i < request->n_items; i++)
                r = wire_record(&request->in, msg_number, &index) < 0
                            ? request_fail_malformed(error)
                            : channel_import(request->model, request->receipt, end, index.value,
                                             error);
        return r;
}

static int reply_slots(struct request *request, struct error *error) {
        return put_allocated(request, 0, error);
}

static int put_file(struct request *request, const struct end *end, uint32_t which,
                    struct channel_file *const files[3]) {
        bool is_sender = end->flags.send;
        const struct channel_file *file = files[which / 2];
        CLEANUP_CLOSE int read_only = -1;

        if (which == PROTO_FILE_ROSTER || (which == PROTO_FILE_SENDER_AREA && !is_sender)) {
                read_only = channel_file_open_read_only(file);
                return read_only < 0 ? read_only : packet_add_fd(request->reply, read_only);
        }
        if (which == PROTO_FILE_OWN && !is_sender)
                roster_admit(request->server, end);
        return packet_add_fd(request->reply,
                             file->fds[which == PROTO_FILE_OWN ? is_sender : which % 2]);
}

static int reply_file(struct request *request, struct error *error) {
        const struct msg_channel_file *wanted = request->arguments;
        struct server *server = request->server;
        struct channel_file *files[3];
        const struct end *end;
        int r;

        r = wanted->file < PROTO_N_FILES ? find_end(request, wanted->end, &end, error)
                                         : request_fail_malformed(error);
        if (r < 0)
                return r;
        files[0] = channel_file_find(server, end->channel->node.key);
        files[1] = channel_file_find(server, end->channel->node.key + 1);
        files[2] = channel_file_find(server, end->flags.send ? end->node.key : end->seat);
        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(files); i++) {
                r = files[i] ? files[i]->failure : -EMFILE;
                if (r >= 0 && !files[i]->is_stored)
                        return request_wait(request, &files[i]->waiters, NEVER);
        }
        if (r >= 0)
                r = put_file(request, end, wanted->file, files);
        return r < 0 ? process_fail(error, r, "cannot hand over a channel's queues") : 0;
}

void put_channel(struct request *request, const struct channel *channel) {
        struct server *server = request->server;
        struct msg_channel_row row = {
                .id = channel->node.key,
                .name = channel->name,
                .heap = channel->heap->name,
                .device = channel->heap->device->name,
                .slot_size = channel->slot_size,
                .n_slots = channel->n_slots,
                .n_sent = roster_n_sent(server, channel) % MODEL_ID_LIMIT,
                .age_usec = model_id_age(channel->node.key),
                .state = channel->sender ? PROTO_SENDER_OPEN
                         : channel->died >> channel->n_ended % AREA_ENDINGS_KEPT & 1
                                 ? PROTO_SENDER_DIED
                                 : PROTO_SENDER_CLOSED,
                .n_ends = (uint32_t)channel->n_receivers + !!channel->sender,
        };

        for (size_t i = 0; i < channel->n_buffers; i++)
                row.size += channel->buffers[i]->segment->size;
        wire_record(request_out(request), msg_channel_row, &row);
        LIST_FOREACH (struct end, end, &channel->ends, channel_link) {
                struct msg_holder who = describe_client(request, end->session);
                struct msg_end_row end_row = { .pid = who.pid,
                                               .uid = who.uid,
                                               .name = who.name,
                                               .client = who.client,
                                               .flags = end_flags_encode(end->flags) };

                roster_describe(server, end, &end_row);
                wire_record(request_out(request), msg_end_row, &end_row);
        }
        turns_add_effort(&request->model->turns, (size_t)row.n_ends * channel->n_slots);
}

const struct request_type channel_requests[] = {
        { PACKET_CHANNEL_OPEN, "open a channel", &msg_channel_open_decoder, apply_open, reply_open,
          RECEIPT },
        { PACKET_CHANNEL_SLOTS, "open a channel", &msg_number_decoder, apply_slots, reply_slots,
          RECEIPT_PER_ITEM },
        { PACKET_CHANNEL_FILE, "open a channel", &msg_channel_file_decoder, NULL, reply_file,
          NO_RECEIPT },
        {},
};
