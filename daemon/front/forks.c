/* SPDX-License-Identifier: MIT */

/* Notices and requests about forked children. */

#include <sys/socket.h>

#include "daemon/common/process.h"
#include "daemon/front/lock-file.h"
#include "daemon/front/request.h"
#include "daemon/model/children.h"

/* It is repeated if it fails, and then only makes the child hold some things twice. */
int forks_apply_fork(struct client *client, struct wire *payload) {
        struct model *model = &client->server->model;
        const struct session *parent;
        struct msg_inherited item;
        struct session *child;
        struct msg_fork fork;
        int r = 0;

        wire_record(payload, msg_fork, &fork);
        parent = fork.parent_key ? child_find(model, fork.parent_key) : client->session;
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
        return child_find(&client->server->model, key.value);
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

int handle_child(struct request *request, struct error *error) {
        struct model *model = &request->server->model;
        const struct session *before;
        struct msg_child message;
        struct session *child;
        bool is_behind;

        if (wire_record(&request->in, msg_child, &message) < 0)
                return request_fail_malformed(error);
        before = TREE_FIND(&model->sessions, message.session, struct session);
        is_behind = before && !before->ended && before->n_notices < message.n_notices;
        child = child_find(model, message.key);
        if (child && !is_behind) {
                child->child.connection = request->session->node.key;
                child->identity.pid = request->session->identity.pid;
                model_mark(model, OBJECT_SESSION, &child->node);
        }
        wire_put(request_out(request), msg_number, !is_behind);
        return 0;
}

static void on_lock_file_stored(struct server *server, struct keeper_reply *reply) {
        struct request *request = reply->pointer;
        struct packet_fds *fds = &request->reply->fds;
        struct error error;
        int fd;

        if (!request_resume(request))
                return;
        fd = lock_file_open(server, request->user);
        if (fd < 0)
                process_fail(&error, fd, "cannot open the lock file");
        else
                fds->fds[fds->n_fds++] = fd;
        request_finish(request, fd < 0 ? &error : NULL);
}

/* The reply waits for a word from the keeper, which holds the file by then even if it is new. */
int handle_lock_file(struct request *request, struct error *error) {
        int r = lock_file_provide(request->server, request->user,
                                  request->connection->client->lifeline);

        if (r < 0)
                return process_fail(error, r, "cannot make a lock file");
        return request_ask_keeper(request, keeper_probe_packet(request->server),
                                  on_lock_file_stored, 0, error);
}
