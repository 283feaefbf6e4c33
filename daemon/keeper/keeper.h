/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * The keeper holds everything that has to outlive the front end: segments, the clients' lifelines
 * and the saved state. It has no policy and reads nothing that a client wrote.
 *
 * It lives as long as its process. Threads may be stuck in a driver when that ends, so nothing here
 * is ever freed as a whole.
 */

#include "base/tree.h"
#include "daemon/common/worker.h"
#include "daemon/config/config.h"
#include "daemon/keeper/protocol.h"
#include "proto/stream.h"

/* A device has a worker for each, so that quick work never queues behind slow work. */
enum lane {
        LANE_ADMIT,
        LANE_SMALL,
        LANE_LARGE,
        LANE_QUERY,
        LANE_BACK,
        N_LANES
};

struct kept_device {
        struct list link;
        struct keeper *keeper;
        const struct hal_owner *owner;
        char name[HAL_NAME_MAX];
        struct device_config config;
        uint32_t state; /* PROTO_DEVICE_* */
        struct worker workers[N_LANES];

        struct {
                struct tree waiting; /* tasks, by uid and then by serial */
                struct task *running;
                uint32_t last_uid, serial;
        } backing;

        /* The opening job's until the state changes. */
        struct job opening;
        int result;
        struct error error;
        struct hal_device *hal;
        struct hal_device_info info;
};

struct kept_kind {
        struct keeper *keeper;
        struct device_config config;
        bool settled;
        struct worker worker;

        /* The enumerating job's until it has settled. */
        struct job enumerating;
        int result;
        struct error error;
        unsigned numbers[HAL_DEVICES_MAX];
};

struct kept_client {
        struct tree_node node;
        pid_t pid;
        int lifeline, pidfd;
};

struct keeper {
        const struct config *config;
        sd_event *event;
        struct workshop workshop;
        bool is_private; /* ends with its front end */

        struct kept_kind kinds[HAL_N_KINDS];
        struct list devices;
        struct tree segments, clients;
        int state_fd;

        struct stream stream; /* to the front end; its fd is -1 if there is none */
        sd_event_source *source;
        uint64_t generation;   /* counts front ends, so that none gets another's replies */
        uint64_t n_front_ends; /* that got as far as attaching */
        enum {
                FRONT_GREETING,
                FRONT_TAKING_INVENTORY,
                FRONT_ATTACHED
        } phase;
        uint64_t next_client; /* in the inventory */
        bool broken;          /* a packet for the front end could not be made */
};

/* Identifies a request until it is answered. */
struct ticket {
        uint64_t generation, serial;
        uint32_t uid;
        uint16_t type, tag;
};

/* keeper.c. These return the exit status. */
int keeper_main(const struct config *config, const char *socket_path);
int keeper_main_private(const struct config *config, int fd);

/* link.c: the connection to the front end */
void link_accept(int fd, void *userdata);
/* Returns -errno if the connection cannot be served. Takes over @fd either way. */
int link_adopt(struct keeper *keeper, int fd);
/* Returns for how long the loop may sleep. */
uint64_t link_flush(struct keeper *keeper);
/* Both return a packet with this much room, or NULL if there is nobody to tell. */
#define LINK_PAYLOAD_MAX (2 * KIB)
struct packet *link_event(struct keeper *keeper, uint16_t type);
struct packet *link_reply(struct keeper *keeper, const struct ticket *ticket, int code,
                          const struct error *error);
/* Takes over @packet, which may be NULL. */
void link_send(struct keeper *keeper, struct packet *packet);

/* devices.c */
int devices_discover(struct keeper *keeper, struct error *error);
void devices_announce(struct keeper *keeper);
/* Tells the front end how @device is now. */
void device_announce(struct kept_device *device);
int devices_find_ready(struct keeper *keeper, const char *name, struct kept_device **ret,
                       struct error *error);

/* segments.c */
/* Starts on a request of family 33, and answers it later unless this fails. */
int segments_request(struct keeper *keeper, const struct ticket *ticket, struct wire *payload,
                     struct error *error);
void segments_announce(struct keeper *keeper);
/* Gives everything back to the drivers, waiting for them until @deadline at most. */
void segments_destroy_all(struct keeper *keeper, uint64_t deadline);
