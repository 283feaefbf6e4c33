/* SPDX-License-Identifier: MIT */

/* Saving changes, and compaction. */

#include "daemon/state/state.h"
#include "base/clock.h"

/* How much may be outdated: as much as is not, or else this much for each thing, so that a file of
 * tiny entries is not rewritten all the time; and some more, so that a small one is not. */
#define SPARE_BYTES_EACH 24
#define SPARE_BYTES MIB
#define HANDOVER_BYTES (8 * MIB) /* so that a keeper that is merely slow holds nobody up */
#define STEP_EFFORT (16 * KIB)
#define RUN_ITEM_EFFORT 32 /* what a buffer counts as, beside its bytes */
#define RETRY_USEC USEC_PER_SEC

void state_init(struct state *state, struct model *model) {
        *state = (struct state){ .model = model,
                                 .current = STATE_FILE_NONE,
                                 .successor = STATE_FILE_NONE,
                                 .outdated = STATE_FILE_NONE };
}

void state_deinit(struct state *state) {
        state->model->observe = NULL;
        state_file_close(&state->current);
        state_file_close(&state->successor);
        state_file_close(&state->outdated);
}

/* Never allocates, since the scratch space holds any entry. */
static struct wire encode(struct state *state, enum thing thing, const void *object, bool gone,
                          struct place *ret_place) {
        struct wire wire = wire_writer(state->scratch, sizeof(state->scratch));

        _Static_assert(ENTRY_SIZE_MAX >=
                               128 + PROTO_BATCH_MAX * (4 + offsetof(struct receipt_item, fresh)),
                       "a full receipt fits");
        *ret_place = entry_write(&wire, thing, object, gone);
        return wire;
}

static void give_up(struct state *state) {
        state_file_close(&state->successor);
        state->offered = false;
        state->next_attempt = now_usec() + RETRY_USEC;
}

static void append_to_successor(struct state *state, const struct wire *entry) {
        int r = state->successor.fd < 0
                        ? 0
                        : state_file_append(&state->successor, entry->data, entry->position);

        if (r < 0 && state->offered)
                state->error = r; /* the keeper may hold it already */
        else if (r < 0)
                give_up(state);
}

static void observe(void *userdata, enum thing thing, const void *object, bool gone) {
        struct state *state = userdata;
        struct place place;
        struct wire entry = encode(state, thing, object, gone, &place);

        state->error =
                state->error ?: state_file_append(&state->current, entry.data, entry.position);
        if (place.stage < state->cursor.stage ||
            (place.stage == state->cursor.stage && place.key < state->cursor.key))
                append_to_successor(state, &entry);
}

static uint64_t count_things(const struct model *model) {
        return model->heaps.n_nodes + model->sessions.n_nodes + model->segments.n_nodes +
               model->n_attachments + model->buffers.n_nodes + model->n_holds +
               model->versions.n_nodes + model->n_openings + model->n_members +
               model->tokens.n_nodes + model->receipts.n_nodes;
}

int state_start(struct state *state, struct error *error) {
        int r = state->current.fd < 0 ? state_file_create(&state->current) : 0;

        if (r < 0)
                return fail(error, r, "cannot make a file for the saved state: %m");
        /* How much of a restored file is outdated is not known, so all may be. */
        state->fresh = (struct state_measure){};
        state->seen_length = state->current.length;
        state->model->observe = observe;
        state->model->observer = state;
        return 0;
}

int state_commit(struct state *state) {
        if (state->error < 0)
                return state->error;
        state_file_commit(&state->current);
        if (state->successor.fd >= 0)
                state_file_commit(&state->successor);
        return 0;
}

static void copy(struct state *state, enum thing thing, const void *object) {
        struct place place;
        struct wire entry = encode(state, thing, object, false, &place);
        size_t before = state->successor.length;

        append_to_successor(state, &entry);
        state->copied.length += state->successor.length - before; /* unused if it was given up */
}

static void copy_version(struct state *state, struct version *version) {
        copy(state, THING_VERSION, version);
        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                copy(state, THING_OPENING, opening);
}

static void copy_segment(struct state *state, struct segment *segment) {
        if (segment->state != SEGMENT_READY)
                return;
        copy(state, THING_SEGMENT, segment);
        if (segment_is_pinned_by_mappings(segment))
                LIST_FOREACH (struct attachment, attachment, &segment->attachments, segment_link)
                        copy(state, THING_ATTACHMENT, attachment);
}

/* Takes along as many of the next ones as make a run. Returns the effort beyond the bytes. */
static size_t copy_buffers(struct state *state, const struct buffer *buffer) {
        struct run run;

        run.n = 0;
        for (const struct buffer *next = buffer; next && run_add(&run, next);) {
                state->cursor.key = next->node.key + 1;
                next = TREE_FROM(&state->model->buffers, state->cursor.key, struct buffer);
        }
        if (run.n > 0) {
                copy(state, THING_RUN, &run);
                return run.n * RUN_ITEM_EFFORT;
        }

        copy(state, THING_BUFFER, buffer);
        if (buffer->segment->member.version)
                copy(state, THING_MEMBER, &buffer->segment->member);
        BUFFER_FOREACH_HOLD (hold, buffer)
                copy(state, THING_HOLD, hold);
        return 0;
}

/* Returns the effort beyond the bytes. */
static size_t copy_next(struct state *state) {
        const struct model *model = state->model;
        const struct tree *trees[N_STAGES] = { &model->heaps,    &model->sessions, &model->versions,
                                               &model->segments, &model->buffers,  &model->tokens,
                                               &model->receipts };
        enum stage stage = state->cursor.stage;
        struct tree_node *node = tree_from(trees[stage], state->cursor.key);

        if (!node || node->key == UINT64_MAX)
                state->cursor = (struct place){ .stage = stage + 1 };
        else
                state->cursor.key = node->key + 1;
        if (!node)
                return 0;

        if (stage == STAGE_HEAPS)
                copy(state, THING_HEAP, CONTAINER_OF(node, struct heap, node));
        else if (stage == STAGE_SESSIONS)
                copy(state, THING_SESSION, CONTAINER_OF(node, struct session, node));
        else if (stage == STAGE_VERSIONS)
                copy_version(state, CONTAINER_OF(node, struct version, node));
        else if (stage == STAGE_SEGMENTS)
                copy_segment(state, CONTAINER_OF(node, struct segment, node));
        else if (stage == STAGE_BUFFERS)
                return copy_buffers(state, CONTAINER_OF(node, struct buffer, node));
        else if (stage == STAGE_TOKENS)
                copy(state, THING_TOKEN, CONTAINER_OF(node, struct token, node));
        else if (CONTAINER_OF(node, struct receipt, node)->complete)
                copy(state, THING_RECEIPT, CONTAINER_OF(node, struct receipt, node));
        return 0;
}

static bool is_outgrown(const struct state *state) {
        uint64_t n_things, needed = state->fresh.length;

        if (state->current.length <= SPARE_BYTES)
                return false;
        n_things = count_things(state->model);
        if (n_things < state->fresh.n_things)
                needed = (uint64_t)((unsigned __int128)needed * n_things / state->fresh.n_things);
        return state->current.length >
               needed + max_u64(needed, n_things * SPARE_BYTES_EACH) + SPARE_BYTES;
}

bool state_has_work(const struct state *state) {
        if (state->outdated.fd >= 0)
                return true;
        if (state->successor.fd >= 0)
                return !state->offered;
        return is_outgrown(state) && now_usec() >= state->next_attempt;
}

void state_begin_successor(struct state *state) {
        if (state->successor.fd >= 0)
                return;
        state->cursor = (struct place){};
        state->copied = (struct state_measure){ .n_things = count_things(state->model) };
        if (state_file_create(&state->successor) < 0)
                give_up(state);
}

int state_work(struct state *state) {
        /* Faster than the model changes, so that it ends under any load. */
        size_t goal, effort = 0,
                     step = STEP_EFFORT + 4 * (state->current.length - state->seen_length);

        state->seen_length = state->current.length;
        if (!state_has_work(state))
                return -1;
        if (state->outdated.fd >= 0) {
                state_file_shrink(&state->outdated);
                return -1;
        }
        state_begin_successor(state);

        goal = state->successor.length + step;
        while (state->successor.fd >= 0 && state->successor.length + effort < goal &&
               state->cursor.stage < N_STAGES)
                effort += copy_next(state);
        state->offered = state->successor.fd >= 0 && state->cursor.stage == N_STAGES;
        state->offered_length = state->successor.length;
        return state->offered ? state->successor.fd : -1;
}

bool state_is_backed_up(const struct state *state) {
        return state->offered &&
               state->successor.length > 2 * state->offered_length + HANDOVER_BYTES;
}

void state_handed_over(struct state *state, bool accepted) {
        if (!accepted) {
                give_up(state);
                return;
        }
        state->outdated = state->current;
        state->current = state->successor;
        state->successor = STATE_FILE_NONE;
        state->offered = false;
        state->fresh = state->copied;
        state->seen_length = state->current.length;
}
