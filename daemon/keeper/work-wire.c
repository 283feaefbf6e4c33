/* SPDX-License-Identifier: MIT */

/* Carries work to a driver process, and outcomes back. */

#include <poll.h>

#include "daemon/common/process.h"
#include "daemon/keeper/link.h"
#include "daemon/keeper/work.h"

#define PAYLOAD_MAX (64 * KIB) /* the settings may hold paths */

void work_fields(struct wire *wire, struct work *work) {
        wire_u32(wire, &work->type);
        wire_u32(wire, &work->number);
        wire_string(wire, &work->identity);
        for (size_t i = 0; i < HAL_KEYS_MAX; i++) {
                const char *value = work->settings.values[i];

                wire_string(wire, &value);
                if (!wire->writing)
                        work->settings.values[i] = *value ? value : NULL;
        }
        wire_u64(wire, &work->device);
        wire_u64(wire, &work->segment);
        wire_u64(wire, &work->segment_size);
        wire_record(wire, keeper_canary, &work->canary);
        wire_u64(wire, &work->offset);
        wire_u64(wire, &work->size);
        wire_u64(wire, &work->spare);
        wire_i32(wire, &work->peer.pid);
        wire_bool(wire, &work->peer.writable);
        wire_bool(wire, &work->wants_handle);
        wire_bool(wire, &work->fabric);
        wire_bool(wire, &work->sealable);
        wire_bool(wire, &work->in_use);
        wire_u64(wire, &work->staging);
        wire_bool(wire, &work->to_card);
        wire_bool(wire, &work->is_last);
        wire_u64(wire, &work->place);
}

void work_outcome_fields(struct wire *wire, struct work_outcome *outcome) {
        struct keeper_device device = { .info = outcome->info };

        wire_i32(wire, &outcome->error.code);
        wire_chars(wire, outcome->error.text, sizeof(outcome->error.text));
        wire_bool(wire, &outcome->is_fatal);
        wire_u64(wire, &outcome->made);
        wire_u64(wire, &outcome->size);
        wire_u64(wire, &outcome->staging);
        wire_record(wire, keeper_handle, &outcome->handle);
        wire_record(wire, keeper_handle, &outcome->fabric_handle);
        wire_record(wire, keeper_damage, &outcome->damage);
        wire_record(wire, keeper_device, &device);
        outcome->info = device.info;
        wire_chars(wire, outcome->info.node, sizeof(outcome->info.node));

        wire_u32(wire, &outcome->n_cards);
        if (outcome->n_cards > (outcome->cards ? HAL_DEVICES_MAX : 0))
                wire_fail(wire, -EBADMSG);
        for (uint32_t i = 0; outcome->cards && i < outcome->n_cards && !wire->error; i++) {
                struct hal_card *card = &outcome->cards[i];

                wire_u32(wire, &card->number);
                wire_u64(wire, &card->place);
                wire_chars(wire, card->identity, sizeof(card->identity));
        }
        wire_u64(wire, &outcome->place);
}

/* Returns 0 when it is worth trying again after the result @r. */
static int wait_for(const struct stream *stream, short event, int r) {
        if (stream_error_passes(r))
                usleep(LINK_RETRY_USEC);
        else if (r < 0)
                return r;
        else
                poll(&(struct pollfd){ .fd = stream->fd, .events = event }, 1, -1);
        return 0;
}

static int send_packet(struct stream *stream, struct packet *packet, int fd) {
        int r;

        if (fd >= 0)
                packet->fds.fds[packet->fds.n_fds++] = fd;
        r = packet_seal(packet);
        if (r < 0) {
                packet_free(packet);
                return r;
        }
        stream_queue(stream, packet);
        do
                r = stream_flush(stream, SIZE_MAX);
        while (stream_has_output(stream) && (r = wait_for(stream, POLLOUT, r)) == 0);
        return r < 0 ? r : 0;
}

static int receive_packet(struct stream *stream, struct received *ret) {
        int r;

        while ((r = stream_next(stream, ret)) == 0)
                if ((r = stream_fill(stream)) <= 0 && (r = wait_for(stream, POLLIN, r)) < 0)
                        break;
        return r;
}

int work_send(struct stream *stream, const struct work *work, int fd) {
        struct packet *packet = packet_new_waiting(0, 0, PAYLOAD_MAX);
        struct work copy = *work;

        wire_record(&packet->wire, work, &copy);
        return send_packet(stream, packet, fd);
}

int work_receive(struct stream *stream, struct work *ret) {
        CLEANUP(received_deinit) struct received packet = {};
        int r = receive_packet(stream, &packet);

        *ret = (struct work){ .fd = packet_fds_take(&packet.fds, 0) };
        return r < 0 ? r : wire_record(&packet.payload, work, ret);
}

int work_outcome_send(struct stream *stream, struct work_outcome *outcome) {
        struct packet *packet = packet_new_waiting(0, 0, PAYLOAD_MAX);

        wire_record(&packet->wire, work_outcome, outcome);
        return send_packet(stream, packet,
                           outcome->handle.has_fd ? take_fd(&outcome->handle.handle.fd) : -1);
}

int work_outcome_receive(struct stream *stream, struct work_outcome *ret) {
        CLEANUP(received_deinit) struct received packet = {};
        int r = receive_packet(stream, &packet);

        if (r >= 0)
                r = wire_record(&packet.payload, work_outcome, ret);
        if (r >= 0 && ret->handle.has_fd)
                ret->handle.handle.fd = packet_fds_take(&packet.fds, 0);
        if (r >= 0 && (!ret->handle.has_fd || ret->handle.handle.fd >= 0))
                return 0;

        ret->handle = (struct keeper_handle){};
        /* A new segment can do without its handle. */
        if (r >= 0 && !ret->made)
                process_fail_fd_limit(&ret->error);
        return r;
}
