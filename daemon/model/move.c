/* SPDX-License-Identifier: MIT */

/* The steps of a move, one buffer at a time. */

#include "daemon/model/move.h"

/* On one card. Each takes pinned memory, and a small set need not wait for a large one. */
#define RUNNING_MAX 4

uint64_t move_size(const struct version *version, const struct device *device) {
        uint64_t size = 0;

        TREE_FOREACH (struct member, member, &version->members)
                size += dedicated_size(device, member->buffer->size);
        return size;
}

static struct buffer *buffer_after(const struct version *version, uint64_t id) {
        return TREE_FROM(&version->members, id + 1, struct member)->buffer;
}

static void run_queued(struct model *model, struct device *card) {
        size_t n = 0;

        LIST_FOREACH (struct move, move, &card->moves, link) {
                if (n++ == RUNNING_MAX)
                        break;
                if (!move->is_running)
                        turn_request(&model->turns, &move->segments[0]->user->turns, &move->turn);
                move->is_running = true;
        }
}

/* Destroying a segment also ends the keeper's copy into it. */
void move_stop(struct model *model, struct move *move) {
        if (!move_has_started(move))
                return;
        for (size_t i = 0; i < move->n_segments; i++) {
                move->segments[i]->move = NULL;
                move->segments[i]->n_buffers--;
                segment_give_up(model, move->segments[i]);
        }
        free(TAKE(move->segments));
        move->n_segments = move->n_created = move->n_copied = move->last_copied = 0;
        move->is_running = false;
        turn_cancel(&move->turn);
        list_remove(&move->link);
        run_queued(model, move->heap->device);
        waitlists_wake(model, (move->host ?: move->heap)->device);
}

static void end(struct model *model, struct move *move, const struct error *error) {
        move_stop(model, move);
        move->done(model, move, error);
}

static void change_segments(struct model *model, struct move *move, struct version *version) {
        uint64_t id = 0;

        for (size_t i = 0; i < move->n_segments; i++) {
                struct buffer *buffer = buffer_after(version, id);
                struct segment *old = buffer->segment;

                id = buffer->node.key;
                version_move_member(model, buffer, move->segments[i]);
                segment_release_if_unused(model, old);
        }
}

/* All segments come first, so that nothing is copied in vain if memory is short. */
static int ask_keeper(struct model *model, struct move *move, const struct version *version) {
        const struct buffer *buffer;

        if (move->n_created < move->n_segments) {
                struct segment *segment = move->segments[move->n_created++];

                if (model->hooks->create(model, segment) < 0)
                        return -ENOMEM;
                segment->state = SEGMENT_CREATING;
                return 0;
        }
        buffer = buffer_after(version, move->last_copied);
        move->last_copied = buffer->node.key;
        return model->hooks->copy(model, buffer, move->segments[move->n_copied]);
}

static void advance(struct model *model, struct move *move, const struct error *failure) {
        struct version *version = TREE_FIND(&model->versions, move->version, struct version);
        struct error error;

        if (!version) {
                fail(&error, -ENOENT, "the set was unlinked or replaced meanwhile");
                end(model, move, &error);
        } else if (failure) {
                end(model, move, failure);
        } else if (move->n_copied == move->n_segments) {
                change_segments(model, move, version);
                end(model, move, NULL);
        } else if (ask_keeper(model, move, version) < 0) {
                fail_oom(&error);
                end(model, move, &error);
        }
}

static void take_turn(struct turns *turns, struct turn *turn) {
        advance(model_of_turns(turns), CONTAINER_OF(turn, struct move, turn), NULL);
}

int move_start(struct model *model, struct move *move, struct version *version) {
        const struct device *target = (move->host ?: move->heap)->device;

        list_init(&move->link);
        turn_init(&move->turn, take_turn);
        move->segments = calloc(version->members.n_nodes, sizeof(struct segment *));
        if (!move->segments)
                return -ENOMEM;
        TREE_FOREACH (struct member, member, &version->members) {
                const struct segment *old = member->buffer->segment;
                struct segment *segment =
                        segment_new(model, model_new_id(model), move->heap, version->user,
                                    dedicated_size(target, member->buffer->size), old->alignment,
                                    old->flags, NULL);

                if (!segment) {
                        move_stop(model, move);
                        return -ENOMEM;
                }
                segment_set_parked_in(segment, move->host);
                segment->move = move;
                segment->n_buffers++;
                move->segments[move->n_segments++] = segment;
        }
        list_append(&move->heap->device->moves, &move->link);
        run_queued(model, move->heap->device);
        return 0;
}

void move_segment_created(struct model *model, struct segment *segment, const struct error *error) {
        advance(model, segment->move, error);
}

void move_segment_filled(struct model *model, struct segment *segment, const struct error *error) {
        segment->move->n_copied++;
        advance(model, segment->move, error);
}
