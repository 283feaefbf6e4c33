/* SPDX-License-Identifier: MIT */

/* Accepts a front end, sends it the inventory, and carries out the requests that need no device. */

#include <poll.h>

#include "base/clock.h"
#include "base/socket.h"
#include "daemon/common/log.h"
#include "daemon/common/process.h"
#include "daemon/keeper/kinds.h"
#include "daemon/keeper/requests.h"
#include "daemon/keeper/segments.h"
#include "daemon/keeper/upgrade.h"

#define UPGRADE_WAIT_USEC (3 * USEC_PER_SEC) /* for the calls that are under way */

static void detach(struct keeper *keeper) {
        link_close(&keeper->link);
        keeper->upgrade_by = 0;
        if (keeper->is_private)
                sd_event_exit(keeper->event, 0);
}

static struct packet *make_greeting(int code, const struct error *error) {
        return proto_greeting(KEEPER_MAGIC, KEEPER_VERSION, code, error);
}

static void refuse(int fd, const struct error *error) {
        log_message(LOG_WARNING, MESSAGE_ATTACH_REFUSED, "Refused a front end: %s.", error->text);
        stream_send_last(fd, make_greeting(error->code, error));
}

static int greet(struct keeper *keeper, struct received *packet) {
        struct packet *reply;
        struct error error;
        int r;

        r = proto_check_greeting(packet, KEEPER_MAGIC, KEEPER_VERSION, "shmd's keeper", &error);
        if (r < 0) {
                refuse(keeper->link.stream.fd, &error);
                return r;
        }

        reply = make_greeting(0, NULL);
        if (!reply || (keeper->state_fd >= 0 && packet_add_fd(reply, keeper->state_fd) < 0)) {
                packet_free(reply);
                return -ENOMEM;
        }
        link_send(&keeper->link, reply);
        keeper->link.phase = LINK_SENDING_INVENTORY;
        keeper->next_client = 0;
        kept_kinds_announce(keeper);
        segments_announce(keeper);
        return 0;
}

/* One that attaches again after a keeper's death has not restarted. */
static void put_ready(struct keeper *keeper, struct wire *out) {
        struct lasting *lasting = keeper->lasting;
        struct ucred peer = {};

        socket_peer(keeper->link.stream.fd, &peer);
        lasting->n_front_ends += peer.pid == 0 || peer.pid != lasting->front_end;
        lasting->front_end = peer.pid;
        wire_put(out, keeper_ready, sub_saturating(lasting->n_front_ends, 1),
                 sub_saturating(lasting->n_keepers, 1), PACKAGE_VERSION, keeper->is_old);
}

/* Clients go out one by one as the socket drains, so that few descriptors are duplicated. */
static void continue_inventory(struct keeper *keeper) {
        struct kept_client *client =
                TREE_FROM(&keeper->clients, keeper->next_client, struct kept_client);
        struct packet *packet = link_event(&keeper->link, client ? KEEPER_CLIENT : KEEPER_READY);

        if (!client) {
                keeper->link.phase = LINK_ATTACHED;
                if (packet)
                        put_ready(keeper, &packet->wire);
        } else if (packet) {
                keeper->next_client = client->node.key + 1;
                wire_put(&packet->wire, msg_number, client->node.key);
                if (packet_add_fd(packet, client->lifeline) < 0 ||
                    (client->pidfd >= 0 && packet_add_fd(packet, client->pidfd) < 0))
                        keeper->link.broken = true;
        }
        link_send(&keeper->link, packet);
}

static int store_state(struct keeper *keeper, struct received *packet, struct error *error) {
        if (packet->fds.n_fds != 1)
                return process_fail_fd_limit(error);
        closep(&keeper->state_fd);
        keeper->state_fd = packet_fds_take(&packet->fds, 0);
        return 0;
}

static int add_client(struct keeper *keeper, struct received *packet, struct error *error) {
        struct kept_client *client;
        struct msg_number id;
        struct ucred peer;

        if (packet->fds.lost)
                return process_fail_fd_limit(error);
        if (wire_record(&packet->payload, msg_number, &id) < 0 || packet->fds.n_fds < 2 ||
            tree_find(&keeper->clients, id.value) || socket_peer(packet->fds.fds[0], &peer) < 0)
                return fail(error, -EINVAL, "the keeper was given a malformed client");

        client = malloc(sizeof(*client));
        if (!client)
                return fail_oom(error);
        *client = (struct kept_client){ .node.key = id.value,
                                        .pid = peer.pid,
                                        .lifeline = packet_fds_take(&packet->fds, 1),
                                        .pidfd = packet_fds_take(&packet->fds, 2) };
        tree_insert(&keeper->clients, &client->node);
        return 0;
}

static int remove_client(struct keeper *keeper, struct received *packet) {
        struct kept_client *client;
        struct msg_number id;

        wire_record(&packet->payload, msg_number, &id);
        client = TREE_FIND(&keeper->clients, id.value, struct kept_client);
        if (client) {
                tree_remove(&keeper->clients, &client->node);
                closep(&client->lifeline);
                closep(&client->pidfd);
                free(client);
        }
        return 0;
}

static int switch_device(struct keeper *keeper, struct received *packet, struct error *error) {
        struct keeper_switch request;
        struct kept_device *device;
        struct hal_name name;

        wire_record(&packet->payload, keeper_switch, &request);
        if (hal_name_parse(request.device, &name, error) < 0)
                return error->code;
        if (name.kind == HAL_KIND_HOST)
                return fail(error, -EINVAL, "host is no card, and is always in use");
        device = kept_device_find(keeper, request.device);
        /* The card may be new, or another than before. */
        if (request.is_on)
                kept_kind_retry(kept_kind_find(keeper, name.kind), device);
        if (!device)
                return fail(error, -ENODEV, "there is no device %s: shmctl devices lists them%s",
                            request.device, request.is_on ? ", and will show a new one soon" : "");

        if (request.by_configuration)
                device->is_disabled = !request.is_on;
        else
                device->card->is_drained = !request.is_on;
        if (request.is_on)
                kept_device_retry(device);
        kept_device_announce(device);
        return 0;
}

static void handle_request(struct keeper *keeper, struct received *packet) {
        struct ticket ticket = { .generation = keeper->link.generation,
                                 .type = packet->header.type,
                                 .tag = packet->header.tag };
        struct keeper_request request = {};
        struct error error;
        int r;

        wire_record(&packet->payload, keeper_request, &request);
        ticket.serial = request.serial;
        ticket.uid = request.uid;

        if (ticket.type == KEEPER_STORE_STATE) {
                r = store_state(keeper, packet, &error);
        } else if (ticket.type == KEEPER_ADD_CLIENT) {
                r = add_client(keeper, packet, &error);
        } else if (ticket.type == KEEPER_REMOVE_CLIENT) {
                r = remove_client(keeper, packet);
        } else if (ticket.type == KEEPER_SWITCH) {
                r = switch_device(keeper, packet, &error);
        } else {
                r = segments_request(keeper, &ticket, &packet->payload, &error);
                if (r >= 0)
                        return;
        }
        link_send(&keeper->link, link_reply(&keeper->link, &ticket, r, &error));
}

static int handle_packets(struct keeper *keeper) {
        for (;;) {
                CLEANUP(received_deinit) struct received packet = {};
                int r = stream_next(&keeper->link.stream, &packet);

                if (r <= 0)
                        return r;
                if (keeper->link.phase != LINK_GREETING)
                        handle_request(keeper, &packet);
                else if ((r = greet(keeper, &packet)) < 0)
                        return r;
        }
}

static int on_front_end(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        struct keeper *keeper = userdata;
        int r = stream_fill(&keeper->link.stream);

        if (r > 0 ? handle_packets(keeper) < 0 : r < 0 && !stream_error_passes(r))
                detach(keeper);
        return 0;
}

uint64_t keeper_write(struct keeper *keeper) {
        struct stream *stream = &keeper->link.stream;
        int r = 0;

        if (!keeper->link.source)
                return NEVER;
        while (!keeper->link.broken && (r = stream_flush(stream, SIZE_MAX)) >= 0 &&
               keeper->link.phase == LINK_SENDING_INVENTORY && !stream_has_output(stream))
                continue_inventory(keeper);

        if (keeper->link.broken)
                log_message(LOG_ERR, MESSAGE_OUT_OF_RESOURCES,
                            "Dropping the front end for lack of descriptors or memory.");
        if (keeper->link.broken || (r < 0 && !stream_error_passes(r))) {
                detach(keeper);
                return NEVER;
        }
        sd_event_source_set_io_events(keeper->link.source,
                                      EPOLLIN |
                                              (r >= 0 && stream_has_output(stream) ? EPOLLOUT : 0));
        return r < 0 ? LINK_RETRY_USEC : NEVER;
}

int keeper_serve(struct keeper *keeper, int fd) {
        int r = sd_event_add_io(keeper->event, &keeper->link.source, fd, EPOLLIN, on_front_end,
                                keeper);

        if (r < 0)
                close(fd);
        else
                stream_init(&keeper->link.stream, fd, true);
        return r;
}

/* A successor may connect before the loop has noticed that its predecessor died. What that one
 * left unread can be dropped: it told no client of anything that the keeper had not confirmed. */
static bool is_taken(struct keeper *keeper) {
        struct pollfd old = { .fd = keeper->link.stream.fd };

        if (old.fd >= 0 && poll(&old, 1, 0) > 0)
                detach(keeper);
        return keeper->link.stream.fd >= 0;
}

void keeper_accept(int fd, void *userdata) {
        struct keeper *keeper = userdata;
        struct error error;
        struct ucred peer;
        int r;

        r = socket_peer(fd, &peer);
        if (r < 0 || (peer.uid != 0 && peer.uid != geteuid()))
                r = fail(&error, -EACCES, "only root and the keeper's own user may attach");
        else if (is_taken(keeper))
                r = fail(&error, -EBUSY, "the keeper already serves another front end");

        if (r < 0) {
                refuse(fd, &error);
                close(fd);
        } else if (upgrade_is_available(keeper)) {
                stream_init(&keeper->link.stream, fd, true);
                keeper->upgrade_by = now_usec() + UPGRADE_WAIT_USEC;
        } else {
                keeper->is_old = false;
                keeper_serve(keeper, fd);
        }
}

uint64_t keeper_upgrade(struct keeper *keeper) {
        struct error error;

        if (keeper->upgrade_by == 0)
                return NEVER;
        if (upgrade_may_start(keeper))
                upgrade_run(keeper, &error);
        else if (now_usec() < keeper->upgrade_by)
                return keeper->upgrade_by;
        else
                fail(&error, -EBUSY, "a call to a device has not returned");

        log_message(LOG_WARNING, MESSAGE_KEEPER_OLD,
                    "Not changing to the new %s, because %s. Restarting shmd tries again.",
                    keeper->program_path, error.text);
        keeper->upgrade_by = 0;
        keeper->is_old = true;
        keeper_serve(keeper, take_fd(&keeper->link.stream.fd));
        return NEVER;
}
