/* SPDX-License-Identifier: MIT */

/* Makes a descriptor for each watch on a set, and keeps it readable while there is a newer one. */

#include "daemon/front/watches.h"
#include "base/level.h"
#include "daemon/common/process.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/handlers.h"
#include "daemon/model/set-rules.h"

DEFINE_DECODER(msg_watch);

/* What watch->front points to. */
struct level {
        struct set_watch *watch;
        int fd;
        uint64_t topic;
        struct list link; /* among those of its topic, or those to be looked at */
};

static struct list *levels_for(struct server *server, uint64_t topic) {
        return &server->levels.by_topic[topic % ARRAY_SIZE(server->levels.by_topic)];
}

int watch_adopt(struct server *server, struct set_watch *watch, int fd) {
        struct level *level = malloc(sizeof(*level));

        if (!level) {
                close(fd);
                return -ENOMEM;
        }
        *level = (struct level){ .watch = watch,
                                 .fd = fd,
                                 .topic = set_topic(server, watch->heap, watch->name) };
        list_add(&server->levels.changed, &level->link);
        watch->front = level;
        return 0;
}

static void watch_free(struct server *server, struct set_watch *watch) {
        struct level *level = watch->front;

        if (level) {
                list_remove(&level->link);
                close(level->fd);
                free(level);
        }
        set_watch_free(&server->model, watch);
}

int watch_end(struct server *server, struct session *session, uint64_t own_id) {
        struct set_watch *watch = set_watch_find(session, own_id);
        int r = watch ? keeper_stop_holding(server, WATCH_ID + watch->node.key) : 0;

        if (watch && r >= 0)
                watch_free(server, watch);
        return r;
}

int watches_end(struct server *server, struct session *session) {
        int r = 0;

        while (r >= 0 && session->watches.root) {
                turns_add_effort(&server->model.turns, EFFORT_STEP);
                r = watch_end(server, session, session->watches.root->key);
        }
        return r;
}

void watches_free(struct server *server) {
        TREE_FOREACH (struct set_watch, watch, &server->model.watches)
                watch_free(server, watch);
}

void watches_note_change(struct server *server, uint64_t topic) {
        LIST_FOREACH (struct level, level, levels_for(server, topic), link)
                if (level->topic == topic)
                        list_append(&server->levels.changed, &level->link);
}

void watches_signal(struct server *server) {
        LIST_FOREACH (struct level, level, &server->levels.changed, link) {
                level_set(level->fd, set_has_newer(&server->model, level->watch));
                list_append(levels_for(server, level->topic), &level->link);
        }
}

static void on_stored(struct server *server, struct keeper_reply *reply) {
        struct set_watch *watch = TREE_FIND(&server->model.watches, reply->id, struct set_watch);
        struct request *request;

        if (watch && reply->error)
                watch_free(server, watch);
        request = request_take_answer(reply);
        if (request)
                request_wake(request);
}

static int store(struct request *request, const struct set_watch *watch, struct error *error) {
        const struct level *level = watch->front;
        struct packet *packet;
        int r = keeper_hold_packet(request->server, WATCH_ID + watch->node.key,
                                   request->connection->stream.fd, level->fd, -1, &packet);

        return r < 0 ? process_fail(error, r, "cannot watch a set")
                     : request_ask_keeper(request, packet, on_stored, watch->node.key, error);
}

static int start_watch(struct request *request, const struct msg_watch *wanted,
                       struct error *error) {
        struct set_watch *watch;
        int r;

        r = set_watch_check(wanted, error)
                    ?: user_check(request->model, request->user, LIMIT_WATCHES, 1, error)
                    ?: descriptors_check_watch(request->server, request->session, error)
                    ?: request_keep_payload(request, error);
        if (r < 0)
                return r;
        watch = set_watch_new(request->model, model_new_id(request->model), request->session,
                              wanted);
        if (!watch)
                return fail_oom(error);

        r = level_new();
        r = r < 0 ? negative_errno() : watch_adopt(request->server, watch, r);
        r = r < 0 ? process_fail(error, r, "cannot watch a set") : store(request, watch, error);
        if (r < 0)
                watch_free(request->server, watch);
        return r;
}

static int apply_watch(struct request *request, struct error *error) {
        const struct msg_watch *wanted = request->arguments;
        struct set_watch *watch = set_watch_find(request->session, wanted->id);
        struct level *level;
        int r;

        if (!watch)
                return request->keeper_has_answered
                               ? fail(error, -ECANCELED, "the watch was ended meanwhile")
                               : start_watch(request, wanted, error);

        level = watch->front;
        watch->number = wanted->number;
        model_mark(request->model, OBJECT_WATCH, &watch->node);
        list_append(&request->server->levels.changed, &level->link);
        r = wanted->wants_fd ? packet_add_fd(request->reply, level->fd) : 0;
        return r < 0 ? process_fail(error, r, "cannot watch a set") : 0;
}

const struct request_type watch_requests[] = {
        { PACKET_SET_WATCH, "watch a set", &msg_watch_decoder, apply_watch, NULL, NO_RECEIPT },
        {},
};
