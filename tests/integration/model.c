/* SPDX-License-Identifier: MIT */

/* Random calls against a model that is a few arrays. $SHMD_TEST_SEED picks another sequence. */

#include "tests/support/harness.h"

#define N_STEPS 4000
#define N_CONNECTIONS 3
#define N_HEAPS 2
#define N_REFERENCES 96
#define N_TOKENS 48
#define HEAP_SIZE (24 * MIB)

static const char *const heap_names[N_HEAPS] = { "first", "second" };

struct buffer {
        uint64_t id, size, alignment;
        size_t heap;
        uint64_t mark;       /* written to both ends */
        unsigned n_holders;  /* references and holding tokens; 0 once it is gone */
        struct buffer *next; /* of the live ones */
};

struct reference {
        shmc_buffer *handle; /* NULL if the slot is free */
        struct buffer *buffer;
        size_t connection;
        bool read_only;
};

struct token {
        const char *text; /* NULL if the slot is free */
        struct buffer *buffer;
        uint64_t flags;
        bool ended;
};

struct model {
        uint64_t state;
        shmc *connections[N_CONNECTIONS];
        struct buffer *buffers;
        struct reference references[N_REFERENCES];
        struct token tokens[N_TOKENS];
        uint64_t last_id;
        unsigned n_refused, n_stale, n_imported;
};

static uint64_t pick(struct model *m, uint64_t bound) {
        return random_below(&m->state, bound);
}

static void let_go(struct model *m, struct buffer *buffer) {
        struct buffer **link = &m->buffers;

        if (--buffer->n_holders > 0)
                return;
        while (*link != buffer)
                link = &(*link)->next;
        *link = buffer->next;
}

/* Releases have no reply, so another connection could overtake them. */
static void flush_releases(struct model *m) {
        for (size_t i = 0; i < N_CONNECTIONS; i++)
                heap_info(m->connections[i], heap_names[0]);
}

static void check_accounts(struct model *m) {
        flush_releases(m);
        for (size_t heap = 0; heap < N_HEAPS; heap++) {
                struct shmc_heap_info info = heap_info(m->connections[0], heap_names[heap]);
                uint64_t used = 0, n_buffers = 0;

                for (const struct buffer *b = m->buffers; b; b = b->next) {
                        used += b->heap == heap ? b->size : 0;
                        n_buffers += b->heap == heap;
                }
                ASSERT_EQ(info.used, used);
                ASSERT_EQ(info.n_buffers, n_buffers);
                ASSERT(used <= info.reserved && info.reserved <= HEAP_SIZE,
                       "%" PRIu64 " bytes are reserved", info.reserved);
        }
}

static void write_marks(const struct reference *r) {
        const struct buffer *b = r->buffer;

        for (uint64_t end = 0; b->size >= 2 * sizeof(b->mark) && end < 2; end++)
                ASSERT_OK(shmc_write(r->handle, end * (b->size - sizeof(b->mark)), &b->mark,
                                     sizeof(b->mark)));
}

static void check_marks(const struct reference *r) {
        const struct buffer *b = r->buffer;

        for (uint64_t end = 0, mark; b->size >= 2 * sizeof(mark) && end < 2; end++) {
                ASSERT_OK(
                        shmc_read(r->handle, end * (b->size - sizeof(mark)), &mark, sizeof(mark)));
                ASSERT_EQ(mark, b->mark);
        }
}

static void adopt(struct model *m, struct reference *slot, struct reference new) {
        uintptr_t start = (uintptr_t)shmc_buffer_address(new.handle);

        ASSERT_EQ(shmc_buffer_id(new.handle), new.buffer->id);
        ASSERT_EQ(shmc_buffer_size(new.handle), new.buffer->size);
        ASSERT_EQ(!!(shmc_buffer_flags(new.handle) & SHMC_READ_ONLY), new.read_only);
        ASSERT_EQ(start % new.buffer->alignment, 0);
        for (const struct reference *r = m->references; r < m->references + N_REFERENCES; r++) {
                uintptr_t other;

                if (!r->handle || r->buffer == new.buffer)
                        continue;
                other = (uintptr_t)shmc_buffer_address(r->handle);
                ASSERT(max_u64(start, other) >=
                               min_u64(start + new.buffer->size, other + r->buffer->size),
                       "two buffers overlap");
        }
        new.buffer->n_holders++;
        *slot = new;
}

static void allocate(struct model *m, struct reference *slot) {
        uint64_t size = pick(m, 24) ? pick(m, UINT64_C(1) << pick(m, 22)) : pick(m, 12 * MIB);
        uint64_t alignment = pick(m, 3) ? 0 : UINT64_C(1) << pick(m, 22);
        uint64_t flags = (pick(m, 4) ? 0 : SHMC_ZERO) | (pick(m, 24) ? 0 : SHMC_DEDICATED);
        size_t heap = pick(m, N_HEAPS), connection = pick(m, N_CONNECTIONS);
        shmc_buffer *handle = NULL;
        struct buffer *buffer;
        int r;

        r = shmc_alloc(m->connections[connection], size,
                       SHMC_OPTIONS(alloc, .heap = heap_names[heap], .alignment = alignment,
                                    .flags = flags),
                       &handle);
        if (r == -EDQUOT) {
                m->n_refused++;
                check_accounts(m);
                return;
        }
        ASSERT_OK(r);
        ASSERT(shmc_buffer_id(handle) > m->last_id, "an id may have been used before");
        m->last_id = shmc_buffer_id(handle);

        buffer = test_alloc(sizeof(*buffer));
        *buffer = (struct buffer){ .id = m->last_id,
                                   .size = size,
                                   .alignment = alignment ?: 64,
                                   .heap = heap,
                                   .next = m->buffers };
        m->buffers = buffer;
        adopt(m, slot, (struct reference){ handle, buffer, connection, false });
        if (flags)
                check_marks(slot);
        buffer->mark = m->state;
        write_marks(slot);
}

static void release(struct model *m, struct reference *r) {
        check_marks(r);
        r->handle = shmc_release(r->handle);
        let_go(m, r->buffer);
}

static bool is_valid(const struct token *token) {
        return !token->ended && token->buffer->n_holders > 0;
}

static void end_token(struct model *m, struct token *token) {
        token->ended = true;
        if (token->flags & (SHMC_HOLD | SHMC_ONCE))
                let_go(m, token->buffer);
}

static void revoke_token(struct model *m, struct token *token) {
        flush_releases(m);
        ASSERT_EQ(shmc_revoke(m->connections[pick(m, N_CONNECTIONS)], token->text),
                  is_valid(token) ? 0 : -ESTALE);
        if (is_valid(token))
                end_token(m, token);
}

static void export(struct model *m, const struct reference *r, struct token *slot) {
        static const uint64_t kinds[] = { 0, 0, SHMC_HOLD, SHMC_ONCE };
        uint64_t flags = kinds[pick(m, ARRAY_SIZE(kinds))] | (pick(m, 5) ? 0 : SHMC_READ_ONLY);

        if (slot->text)
                revoke_token(m, slot);
        *slot = (struct token){ .text = EXPORT(r->handle, .flags = flags),
                                .buffer = r->buffer,
                                .flags = flags | (r->read_only ? SHMC_READ_ONLY : 0) };
        r->buffer->n_holders += !!(flags & (SHMC_HOLD | SHMC_ONCE));
}

static void import(struct model *m, struct token *token, struct reference *slot) {
        size_t connection = pick(m, N_CONNECTIONS);
        uint64_t flags = pick(m, 5) ? 0 : SHMC_READ_ONLY;
        shmc *c = m->connections[connection];

        if (!is_valid(token)) {
                flush_releases(m);
                ASSERT_IMPORT_FAILS(c, token->text, -ESTALE, "");
                m->n_stale++;
                return;
        }
        adopt(m, slot,
              (struct reference){ IMPORT(c, token->text, .flags = flags), token->buffer, connection,
                                  (flags | token->flags) & SHMC_READ_ONLY });
        check_marks(slot);
        if (token->flags & SHMC_ONCE)
                end_token(m, token);
        m->n_imported++;
}

static void step(struct model *m) {
        struct reference *r = &m->references[pick(m, N_REFERENCES)];
        struct token *token = &m->tokens[pick(m, N_TOKENS)];
        uint64_t choice = pick(m, 10);

        if (!r->handle && choice < 4 && token->text) {
                import(m, token, r);
        } else if (!r->handle) {
                allocate(m, r);
        } else if (choice < 6) {
                release(m, r);
        } else if (choice < 9) {
                export(m, r, token);
        } else if (r->read_only) {
                ASSERT_OK(shmc_sync(m->connections[r->connection]));
        } else {
                r->buffer->mark = m->state;
                write_marks(r);
        }
}

static void return_everything(struct model *m) {
        for (size_t i = 0; i < N_REFERENCES; i++)
                if (m->references[i].handle)
                        release(m, &m->references[i]);
        for (size_t i = 0; i < N_TOKENS; i++)
                if (m->tokens[i].text)
                        revoke_token(m, &m->tokens[i]);
        ck_assert_ptr_null(m->buffers);
        check_accounts(m);

        for (size_t i = 0; i < N_CONNECTIONS; i++)
                ASSERT_OK(shmc_sync(m->connections[i]));
        ASSERT_EQ(count_mappings("memfd:shmd"), 0);
        for (size_t heap = 0; heap < N_HEAPS; heap++) {
                shmc_release(
                        ALLOC(m->connections[0], filling(HEAP_SIZE), .heap = heap_names[heap]));
                ASSERT_OK(shmc_heap_remove(m->connections[0], heap_names[heap]));
        }
}

/* On host, and on a simulated card, whose segments are pinned by mappings. */
TEST(random_calls_follow_the_model, .n_loops = 2) {
        struct model *m = test_alloc(sizeof(*m));
        const char *device = _i ? "ascend:0" : "host";

        m->state = test_seed(5) + (uint64_t)_i;
        DAEMON_START(.model = _i ? "910b" : NULL, .log_level = "warning");
        for (size_t i = 0; i < N_CONNECTIONS; i++)
                m->connections[i] = CONNECT();
        for (size_t heap = 0; heap < N_HEAPS; heap++)
                CREATE_HEAP(m->connections[0], heap_names[heap], .device = device,
                            .max_size = HEAP_SIZE);

        for (int i = 0; i < N_STEPS; i++) {
                step(m);
                if (i % 20 == 0)
                        check_accounts(m);
        }
        ASSERT(m->n_refused > 0 && m->n_refused < N_STEPS / 8 && m->n_stale > 0 &&
                       m->n_imported > 100,
               "a dull run: %u refused, %u stale, %u imported", m->n_refused, m->n_stale,
               m->n_imported);

        return_everything(m);
        WAIT_UNTIL(device_info(m->connections[0], device).reserved == 0);
        if (_i)
                sim_assert_clean();
        for (size_t i = 0; i < N_CONNECTIONS; i++)
                shmc_disconnect(m->connections[i]);
}
