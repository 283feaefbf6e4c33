/* SPDX-License-Identifier: MIT */

/* Packets with the 8-byte header of Arm's MIPE protocol; see shmd-protocol(7). */

#pragma once

#include "base/list.h"
#include "proto/wire.h"

#define PACKET_HEADER_SIZE 8
#define PACKET_PAYLOAD_MAX MIB
#define PACKET_FDS_MAX 3

/* The upper 16 bits of the header's first word. */
#define PACKET_TYPE(family, id) ((family) << 10 | (id))
#define PACKET_FAMILY(type) ((unsigned)(type) >> 10)
#define PACKET_ID(type) ((unsigned)(type)&0x3ff)

struct packet_header {
        uint16_t tag;
        uint16_t type;
        uint32_t length;
};

void packet_header_fields(struct wire *wire, struct packet_header *header);

/* The descriptors that travel with one packet, which owns them. */
struct packet_fds {
        int fds[PACKET_FDS_MAX];
        unsigned n_fds;
        bool lost; /* some were sent, but this process had no room for them */
};

void packet_fds_deinit(struct packet_fds *fds);
/* The caller owns the result, which is -1 if there is none at @index. */
int packet_fds_take(struct packet_fds *fds, unsigned index);

/* A packet that has arrived. Its payload lies in the reader's buffer. */
struct received {
        struct packet_header header;
        struct wire payload;
        struct packet_fds fds;
};

void received_deinit(struct received *received);

/* Keeps a descriptor open for the packets that carry it, which spares each a duplicate. */
struct shared_fd {
        int fd;
        size_t n_users;
};

/* Takes over @fd unless it returns NULL. The caller is the first user. */
struct shared_fd *shared_fd_new(int fd);
/* The last user closes the descriptor. Accepts NULL. */
void shared_fd_unref(struct shared_fd *shared);

/* A packet to be sent: write its payload to @wire, then seal it. */
struct packet {
        struct list link;
        struct wire wire;
        struct packet_fds fds;
        struct shared_fd *shared; /* its descriptor, if that is not its own */
        size_t n_sent;
        uint8_t storage[]; /* enough for most */
};

struct packet *packet_new(uint16_t type, uint16_t tag);
struct packet *packet_free(struct packet *packet);
DEFINE_CLEANUP(struct packet *, packet_free)

/* Attaches a duplicate of @fd. */
int packet_add_fd(struct packet *packet, int fd);
/* Attaches it to a packet that gets no other. */
void packet_share_fd(struct packet *packet, struct shared_fd *shared);
void packet_drop_fds(struct packet *packet);
/* Fills in the length. Returns what went wrong while writing, if anything did. */
int packet_seal(struct packet *packet);
