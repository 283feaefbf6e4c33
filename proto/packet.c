/* SPDX-License-Identifier: MIT */

/* Builds packets, and looks after the descriptors that they carry. */

#include <assert.h>
#include <endian.h>
#include <fcntl.h>
#include <string.h>

#include "proto/packet.h"

#define STORAGE_SIZE 256

void packet_header_fields(struct wire *restrict wire, struct packet_header *header) {
        wire_u16(wire, &header->tag);
        wire_u16(wire, &header->type);
        wire_u32(wire, &header->length);
}

void packet_fds_deinit(struct packet_fds *fds) {
        for (unsigned i = 0; i < fds->n_fds; i++)
                closep(&fds->fds[i]);
        *fds = (struct packet_fds){};
}

int packet_fds_take(struct packet_fds *fds, unsigned index) {
        return index < fds->n_fds ? take_fd(&fds->fds[index]) : -1;
}

void received_deinit(struct received *received) {
        packet_fds_deinit(&received->fds);
}

struct shared_fd *shared_fd_new(int fd) {
        struct shared_fd *shared = malloc(sizeof(*shared));

        if (shared)
                *shared = (struct shared_fd){ .fd = fd, .n_users = 1 };
        return shared;
}

void shared_fd_unref(struct shared_fd *shared) {
        if (shared && --shared->n_users == 0) {
                close(shared->fd);
                free(shared);
        }
}

struct packet *packet_new(uint16_t type, uint16_t tag) {
        struct packet *packet = malloc(sizeof(*packet) + STORAGE_SIZE);

        if (!packet)
                return NULL;
        *packet = (struct packet){ .wire = wire_writer(packet->storage, STORAGE_SIZE) };
        list_init(&packet->link);
        packet_header_fields(&packet->wire, &(struct packet_header){ .tag = tag, .type = type });
        return packet;
}

struct packet *packet_free(struct packet *packet) {
        if (packet) {
                list_remove(&packet->link);
                packet_drop_fds(packet);
                wire_deinit(&packet->wire);
                free(packet);
        }
        return NULL;
}

int packet_add_fd(struct packet *packet, int fd) {
        assert(packet->fds.n_fds < PACKET_FDS_MAX && !packet->shared);

        fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
        if (fd < 0)
                return negative_errno();
        packet->fds.fds[packet->fds.n_fds++] = fd;
        return 0;
}

void packet_share_fd(struct packet *packet, struct shared_fd *shared) {
        assert(packet->fds.n_fds == 0);

        packet->fds.fds[packet->fds.n_fds++] = shared->fd;
        packet->shared = shared;
        shared->n_users++;
}

void packet_drop_fds(struct packet *packet) {
        if (packet->shared) {
                packet->fds.n_fds = 0;
                shared_fd_unref(TAKE(packet->shared));
        }
        if (packet->fds.n_fds > 0)
                packet_fds_deinit(&packet->fds);
}

int packet_seal(struct packet *packet) {
        size_t length = packet->wire.position - PACKET_HEADER_SIZE;
        uint32_t field = htole32((uint32_t)length);

        if (packet->wire.error)
                return packet->wire.error;
        if (length > PACKET_PAYLOAD_MAX)
                return -E2BIG;
        memcpy(packet->wire.data + PACKET_HEADER_SIZE - sizeof(field), &field, sizeof(field));
        return 0;
}
