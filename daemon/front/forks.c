/* SPDX-License-Identifier: MIT */

/* Notices and requests about forked children. */

#include <sys/socket.h>

#include "daemon/common/process.h"
#include "daemon/front/handlers.h"
#include "daemon/front/lock-file.h"
#include "daemon/model/children.h"

/* A process may change its uid, and so its user, but never its tenant. */
static struct session *find_child(const struct model *model, const struct session *sender,
                                  uint64_t key) {
        struct session *child = child_find(model, key);

        return child && child->user->tenant == sender->user->tenant ? child : NULL;
}

/* It is repeated if it fails, and then only makes the child hold some things twice. */
int forks_apply_fork(struct client *client, struct wire *payload) {
        struct model *model = &client->server->model;
        const struct session *parent;
        struct msg_inherited item;
        struct session *child;
        struct msg_fork fork;
        int r = 0;

        wire_record(payload, msg_fork, &fork);
        parent = fork.parent_key ? find_child(model, client->session, fork.parent_key)
                                 : client->session;
        if (payload->error || !parent || fork.lock == 0 || fork.lock >= PROTO_LOCK_LIMIT)
                return 0;
        child = child_get(model, client->session, &fork);
        if (!child)
                return -ENOMEM;
        while (r >= 0 && wire_has_more(payload) && wire_record(payload, msg_inherited, &item) >= 0)
                r = child_inherit(model, child, parent, &item);
        lock_file_watch(client->server, child->user);
        return r;
}

static struct session *read_child(struct client *client, struct wire *payload) {
        struct msg_number key;

        wire_record(payload, msg_number, &key);
        return find_child(&client->server->model, client->session, key.value);
}

void forks_apply_release(struct client *client, struct wire *payload) {
        struct session *child = read_child(client, payload);
        struct msg_inherited item;

        while (child && wire_has_more(payload) && wire_record(payload, msg_inherited, &item) >= 0)
                child_release(&client->server->model, child, &item);
}

void forks_apply_pid(struct client *client, struct wire *payload) {
        struct session *child = read_child(client, payload);
        /* There is no room for descriptors, so none is received. */
        union {
                struct cmsghdr header;
                uint8_t bytes[CMSG_SPACE(sizeof(struct ucred))];
        } control = {};
        struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
        struct ucred sender;

        if (!child || recvmsg(client->lifeline, &message, MSG_PEEK | MSG_DONTWAIT) < 0 ||
            control.header.cmsg_type != SCM_CREDENTIALS)
                return;
        memcpy(&sender, control.bytes + CMSG_LEN(0), sizeof(sender));
        child->identity.pid = (uint32_t)sender.pid;
        model_mark(&client->server->model, OBJECT_SESSION, &child->node);
}

DEFINE_DECODER(msg_child);

/* Whether the child's earlier connection still has notices that must be handled first. */
static bool is_behind(const struct request *request) {
        const struct msg_child *message = request->arguments;
        const struct session *before =
                TREE_FIND(&request->model->sessions, message->session, struct session);

        return before && !before->ended && before->n_notices < message->n_notices;
}

static int apply_child(struct request *request, struct error *error) {
        const struct msg_child *message = request->arguments;
        struct model *model = request->model;
        struct session *child = find_child(model, request->session, message->key);

        if (child && !is_behind(request)) {
                child->child.connection = request->session->node.key;
                child->identity.pid = request->session->identity.pid;
                model_mark(model, OBJECT_SESSION, &child->node);
        }
        return 0;
}

static int reply_child(struct request *request, struct error *error) {
        wire_put(request_out(request), msg_number, !is_behind(request));
        return 0;
}

static void on_lock_file_stored(struct server *server, struct keeper_reply *reply) {
        struct request *request = request_take_answer(reply);
        struct error error;
        int fd;

        if (!request)
                return;
        fd = lock_file_open(server, request->user);
        if (fd < 0)
                process_fail(&error, fd, "cannot open the lock file");
        else
                request->reply->fds.fds[request->reply->fds.n_fds++] = fd;
        request_continue(request, fd < 0 ? &error : NULL);
}

/* The reply waits for an answer of the keeper, which holds the file by then even if it is new. */
static int reply_lock_file(struct request *request, struct error *error) {
        int r = lock_file_provide(request->server, request->user,
                                  request->connection->client->lifeline);

        if (r < 0)
                return process_fail(error, r, "cannot make a lock file");
        return request_ask_keeper(request, keeper_probe_packet(request->server),
                                  on_lock_file_stored, 0, error);
}

const struct request_type fork_requests[] = {
        { PACKET_CHILD, "take up a forked child", &msg_child_decoder, apply_child, reply_child,
          NO_RECEIPT },
        { PACKET_LOCK_FILE, "open the lock file", NULL, NULL, reply_lock_file, NO_RECEIPT },
        {},
};
