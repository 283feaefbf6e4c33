/* SPDX-License-Identifier: MIT */

/* Writing what the model has marked, and compaction. */

#include "daemon/state/state.h"
#include "base/clock.h"
#include "daemon/model/buffer.h"

/* How much may be outdated: as much as is not, or else this much for each object, so that a file of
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

int state_restore(struct state *state, int fd, struct error *error) {
        int r = state_file_open(fd, &state->current, error);

        if (r >= 0)
                r = state_file_replay(&state->current, entry_restore, state->model, error);
        return r < 0 ? r : entries_rebuild_pools(state->model, error);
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

/* Never allocates, since the scratch space holds any entry. @node is unused if it is gone. */
static struct wire encode(struct state *state, enum object_kind kind, struct saved_name *name,
                          const struct tree_node *node) {
        struct wire wire = wire_writer(state->scratch, sizeof(state->scratch));

        wire_record(&wire, saved_name, name);
        if (!name->gone)
                saved_kinds[kind]->write(&wire, node);
        return wire;
}

/* Also ends the run. */
static struct wire encode_run(struct state *state) {
        struct wire wire = wire_writer(state->scratch, sizeof(state->scratch));

        run_write(&wire, &state->run);
        state->run.n = 0;
        return wire;
}

/* A change goes to the successor too if compaction has passed the object. */
static void append(struct state *state, enum object_kind kind, uint64_t key, struct wire entry) {
        state->error =
                state->error ?: state_file_append(&state->current, entry.data, entry.position);
        if (!saved_kinds[kind]->tree)
                kind = saved_kinds[kind]->parent;
        if (kind < state->cursor.kind || (kind == state->cursor.kind && key < state->cursor.key))
                append_to_successor(state, &entry);
}

/* Moves the marked buffer and its marked hold into the run, if they fit in. */
static void extend_run(struct state *state) {
        const struct buffer *buffer =
                CONTAINER_OF(state->marked[OBJECT_BUFFER], struct buffer, node);

        if (buffer && state->marked[OBJECT_HOLD] == &buffer->first_hold.node &&
            run_add(&state->run, buffer))
                state->marked[OBJECT_BUFFER] = state->marked[OBJECT_HOLD] = NULL;
}

/* New ids are above all others, so compaction has passed all of a run or none of it. */
static void write_runs(struct state *state) {
        for (extend_run(state); state->run.n > 0; extend_run(state)) {
                uint64_t key = state->run.buffers[0]->node.key;

                append(state, OBJECT_BUFFER, key, encode_run(state));
        }
}

static void write_marked(struct state *state) {
        struct saved_name name, *ended = &state->ended_hold;

        if (ended->gone)
                append(state, OBJECT_HOLD, ended->id, encode(state, OBJECT_HOLD, ended, NULL));
        ended->gone = false;

        for (; state->marked_kinds != 0; state->marked_kinds &= state->marked_kinds - 1) {
                enum object_kind kind = (enum object_kind)__builtin_ctz(state->marked_kinds);
                const struct tree_node *node;

                if (kind == OBJECT_BUFFER)
                        write_runs(state);
                node = TAKE(state->marked[kind]);
                if (node && entry_name(kind, node, &name))
                        append(state, kind, node->key, encode(state, kind, &name, node));
        }
}

/* Two objects of a kind keep their order, since one may take over the other's name. */
static void mark(struct state *state, enum object_kind kind, const struct tree_node *node) {
        if (kind == OBJECT_BUFFER)
                extend_run(state);
        if (state->marked[kind] && state->marked[kind] != node)
                write_marked(state);
        state->marked[kind] = node;
        state->marked_kinds |= 1U << kind;
}

/* What is marked comes first, since it may refer to the object. */
static void write_gone(struct state *state, enum object_kind kind, const struct tree_node *node) {
        struct saved_name name;

        if (kind == OBJECT_BUFFER && state->ended_hold.id == node->key)
                state->ended_hold.gone = false;
        write_marked(state);
        if (!entry_name(kind, node, &name))
                return;
        name.gone = true;
        if (kind == OBJECT_HOLD)
                state->ended_hold = name;
        else
                append(state, kind, node->key, encode(state, kind, &name, node));
}

/* Flattened, since every request comes here several times. */
__attribute__((flatten)) static void observe(void *state, enum object_kind kind,
                                             const struct tree_node *node, bool gone) {
        if (gone)
                write_gone(state, kind, node);
        else
                mark(state, kind, node);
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
        write_marked(state);
        if (state->error < 0)
                return state->error;
        state_file_commit(&state->current);
        if (state->successor.fd >= 0)
                state_file_commit(&state->successor);
        return 0;
}

static void copy(struct state *state, struct wire entry) {
        size_t before = state->successor.length;

        append_to_successor(state, &entry);
        state->copied.length += state->successor.length - before; /* unused if it was given up */
}

/* With the objects that have it as their parent. */
static void copy_object(struct state *state, enum object_kind kind, const struct tree_node *node) {
        struct saved_name name;

        if (!entry_name(kind, node, &name))
                return;
        copy(state, encode(state, kind, &name, node));
        for (enum object_kind other = kind + 1; other < N_OBJECT_KINDS; other++) {
                const struct saved_kind *saved = saved_kinds[other];
                const struct tree_node *child = NULL;

                while (saved->next && saved->parent == kind && (child = saved->next(node, child)))
                        if (entry_name(other, child, &name))
                                copy(state, encode(state, other, &name, child));
        }
}

/* Copies the object at the cursor, or a run of buffers. Returns the effort beyond the bytes. */
static size_t copy_next(struct state *state) {
        enum object_kind kind = state->cursor.kind;
        const struct tree *tree = saved_tree(state->model, saved_kinds[kind]);
        const struct tree_node *node =
                saved_kinds[kind]->tree ? tree_from(tree, state->cursor.key) : NULL;
        size_t n;

        while (kind == OBJECT_BUFFER && node &&
               run_add(&state->run, CONTAINER_OF(node, struct buffer, node))) {
                state->cursor.key = node->key + 1;
                node = tree_from(tree, state->cursor.key);
        }
        n = state->run.n;
        if (n > 0) {
                copy(state, encode_run(state));
        } else if (node) {
                state->cursor.key = node->key + 1;
                copy_object(state, kind, node);
        } else {
                state->cursor = (struct cursor){ .kind = kind + 1 };
        }
        return n * RUN_ITEM_EFFORT;
}

static bool is_outgrown(const struct state *state) {
        uint64_t n_objects, needed = state->fresh.length;

        if (state->current.length <= SPARE_BYTES)
                return false;
        n_objects = state->model->n_objects;
        if (n_objects < state->fresh.n_objects)
                needed = (uint64_t)((unsigned __int128)needed * n_objects / state->fresh.n_objects);
        return state->current.length >
               needed + max_u64(needed, n_objects * SPARE_BYTES_EACH) + SPARE_BYTES;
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
        state->cursor = (struct cursor){};
        state->copied = (struct state_measure){ .n_objects = state->model->n_objects };
        if (state_file_create(&state->successor) < 0)
                give_up(state);
}

int state_work(struct state *state) {
        size_t goal, step, effort = 0;

        write_marked(state); /* or compaction would copy a new object, and then its mark too */
        /* Faster than the model changes, so that it ends under any load. */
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
               state->cursor.kind < N_OBJECT_KINDS)
                effort += copy_next(state);
        state->offered = state->successor.fd >= 0 && state->cursor.kind == N_OBJECT_KINDS;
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
