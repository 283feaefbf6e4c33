/* SPDX-License-Identifier: MIT */
#include "tests/survival/ledger.h"

#define KEEPING (SHMC_HOLD | SHMC_ONCE)

/* What keeps one buffer alive. */
struct keepers {
        uint32_t n_references[N_SIDES][2]; /* by side, and by whether they are read-only */
        uint32_t n_tokens, n_holding_tokens, n_all;
        uint64_t size;
};

struct ledger *ledger_new(const char *heap, const char *name, uint64_t seed) {
        struct ledger *l = test_alloc(sizeof(*l));

        l->heap = heap;
        l->name = name;
        l->random = seed;
        for (size_t side = 0; side < N_SIDES; side++)
                l->sides[side] = CONNECT(.name = format("%zu of %s", side, name));
        return l;
}

void ledger_disconnect(struct ledger *l) {
        for (size_t side = 0; side < N_SIDES; side++)
                l->sides[side] = shmc_disconnect(l->sides[side]);
}

int expect(int r, int expected) {
        ASSERT(r == expected || r == -ENOMEM, "a call gave %d (%s \"%s\") instead of %d", r,
               errno_name(r), r < 0 ? shmc_last_error() : "", expected);
        return r == expected ? 0 : r;
}

static struct keepers keepers_of(struct ledger *l, uint64_t id) {
        struct keepers keepers = {};

        for (struct reference *r = l->references; r < l->references + N_REFERENCES; r++)
                if (r->handle && r->of.id == id) {
                        keepers.n_references[r->side][r->read_only]++;
                        keepers.n_all++;
                        keepers.size = r->of.size;
                }
        for (struct token *t = l->tokens; t < l->tokens + N_TOKENS; t++)
                if (*t->text && !t->ended && t->of.id == id) {
                        keepers.n_tokens++;
                        keepers.n_holding_tokens += !!(t->flags & KEEPING);
                        keepers.size = t->of.size;
                }
        keepers.n_all += keepers.n_holding_tokens;
        return keepers;
}

static bool is_valid(struct ledger *l, const struct token *token) {
        return !token->ended && keepers_of(l, token->of.id).n_all > 0;
}

/* Releases have no reply, so another connection could overtake them. */
static int flush_releases(struct ledger *l) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        int r = 0;

        for (size_t side = 0; r == 0 && side < N_SIDES; side++)
                r = expect(shmc_heap_get_info(l->sides[side], l->heap, &info), 0);
        return r;
}

static void check_contents(const struct reference *r) {
        if (shmc_buffer_address(r->handle))
                ASSERT_FILLED(r->handle, r->of.seed);
}

int ledger_alloc(struct ledger *l, size_t side, struct reference *into, size_t n, uint64_t size,
                 uint64_t flags) {
        shmc_buffer *handles[N_REFERENCES] = {};
        uint64_t sizes[N_REFERENCES] = {};
        int r;

        /* Otherwise nothing would be known about its contents. */
        flags |= flags & SHMC_NO_MAP ? SHMC_ZERO : 0;
        for (size_t i = 0; i < n; i++)
                sizes[i] = size + i;
        r = expect(shmc_alloc_many(
                           l->sides[side], n, sizes,
                           SHMC_OPTIONS(alloc, .heap = l->heap, .label = l->name, .flags = flags),
                           handles),
                   0);

        for (size_t i = 0; r == 0 && i < n; i++) {
                ASSERT(shmc_buffer_id(handles[i]) > l->last_id, "an id may have been used before");
                l->last_id = shmc_buffer_id(handles[i]);
                into[i] =
                        (struct reference){ handles[i], { l->last_id, sizes[i], 0 }, side, false };
                if (flags & (SHMC_ZERO | SHMC_DEDICATED))
                        check_contents(&into[i]);
                if (!(flags & SHMC_NO_MAP))
                        fill(handles[i], into[i].of.seed = l->last_id);
        }
        return r;
}

int ledger_export(struct ledger *l, const struct reference *from, struct token *into, size_t n,
                  uint64_t flags) {
        char texts[N_TOKENS][SHMC_TOKEN_MAX];
        shmc_buffer *handles[N_TOKENS] = {};
        int r;

        for (size_t i = 0; i < n; i++)
                handles[i] = from[i].handle;
        r = expect(shmc_export_many(n, handles, SHMC_OPTIONS(export, .flags = flags), texts), 0);
        for (size_t i = 0; r == 0 && i < n; i++) {
                into[i] =
                        (struct token){ .of = from[i].of,
                                        .flags = flags | (from[i].read_only ? SHMC_READ_ONLY : 0) };
                memcpy(into[i].text, texts[i], sizeof(texts[i]));
        }
        return r;
}

int ledger_import(struct ledger *l, size_t side, struct token *from, struct reference *into,
                  size_t n, uint64_t flags) {
        shmc_buffer *handles[N_TOKENS] = {};
        const char *texts[N_TOKENS] = {};
        bool valid = true;
        int r;

        for (size_t i = 0; i < n; i++) {
                texts[i] = from[i].text;
                valid = valid && is_valid(l, &from[i]);
        }
        r = expect(shmc_import_many(l->sides[side], n, texts, SHMC_OPTIONS(import, .flags = flags),
                                    handles),
                   valid ? 0 : -ESTALE);

        for (size_t i = 0; valid && r == 0 && i < n; i++) {
                into[i] = (struct reference){ handles[i], from[i].of, side,
                                              (flags | from[i].flags) & SHMC_READ_ONLY };
                from[i].ended = from[i].flags & SHMC_ONCE;
                ASSERT_EQ(shmc_buffer_id(handles[i]), from[i].of.id);
                ASSERT_EQ(!!(shmc_buffer_flags(handles[i]) & SHMC_READ_ONLY), into[i].read_only);
                check_contents(&into[i]);
        }
        return r;
}

int ledger_release(struct reference *references, size_t n) {
        shmc_buffer *handles[N_REFERENCES] = {};

        for (size_t i = 0; i < n; i++)
                handles[i] = TAKE(references[i].handle);
        shmc_release_many(n, handles);
        return 0;
}

int ledger_revoke(struct ledger *l, size_t side, struct token *token) {
        int r = expect(shmc_revoke(l->sides[side], token->text), is_valid(l, token) ? 0 : -ESTALE);

        token->ended |= r == 0;
        return r;
}

int ledger_drop(struct ledger *l, const struct reference *reference) {
        int r = expect(inspect_drop(l->sides[reference->side], reference->of.id),
                       (int)keepers_of(l, reference->of.id).n_tokens);

        for (struct token *t = l->tokens; t < l->tokens + N_TOKENS; t++)
                t->ended |= r == 0 && t->of.id == reference->of.id;
        return r;
}

static uint64_t pick(struct ledger *l, uint64_t bound) {
        return random_below(&l->random, bound);
}

#define PICK_FROM(l, ...)                                   \
        ({                                                  \
                const uint64_t choices[] = { __VA_ARGS__ }; \
                choices[pick(l, ARRAY_SIZE(choices))];      \
        })

static int alloc_at_random(struct ledger *l, struct reference *into) {
        uint64_t flags =
                PICK_FROM(l, 0, 0, 0, 0, SHMC_ZERO, SHMC_NO_MAP, SHMC_DEDICATED, SHMC_GUARD);
        size_t side = pick(l, N_SIDES), n = 1;

        while (n < 3 && into + n < l->references + N_REFERENCES && !into[n].handle)
                n++;
        return ledger_alloc(l, side, into, n, pick(l, UINT64_C(1) << pick(l, 17)), flags);
}

int ledger_act_at_random(struct ledger *l) {
        struct reference *reference = &l->references[pick(l, N_REFERENCES)];
        struct token *token = &l->tokens[pick(l, N_TOKENS)];
        size_t side = pick(l, N_SIDES), choice = pick(l, 16);

        if (pick(l, 5) == 0)
                return ledger_act_on_set(l);
        if (*token->text && !is_valid(l, token) && flush_releases(l) < 0)
                return -ENOMEM;
        if (!reference->handle && *token->text && choice < 10)
                return ledger_import(l, side, token, reference, 1,
                                     PICK_FROM(l, 0, 0, SHMC_READ_ONLY, SHMC_NO_MAP));
        if (!reference->handle)
                return alloc_at_random(l, reference);

        check_contents(reference);
        if (choice < 7)
                return ledger_release(reference, 1);
        if (choice == 7)
                return ledger_drop(l, reference);
        if (choice == 8)
                return expect(shmc_sync(l->sides[side]), 0);
        if (*token->text && (is_valid(l, token) || choice == 9))
                return ledger_revoke(l, side, token);
        return ledger_export(l, reference, token, 1,
                             PICK_FROM(l, 0, SHMC_READ_ONLY, SHMC_HOLD, SHMC_ONCE, SHMC_ONCE));
}

void ledger_clear(struct ledger *l) {
        for (struct token *t = l->tokens; t < l->tokens + N_TOKENS; t++) {
                if (*t->text && is_valid(l, t))
                        ASSERT_OK(ledger_revoke(l, 0, t));
                *t = (struct token){};
        }
        ledger_release(l->references, N_REFERENCES);
        ledger_clear_set(l);
        for (size_t side = 0; side < N_SIDES; side++)
                ASSERT_OK(shmc_sync(l->sides[side]));
}

struct audit {
        struct ledger *ledger;
        uint64_t n_keepers, n_parts;
};

/* A draft's buffers are only its builder's, and have no label. */
static bool is_part_of_set(const struct ledger *l, const struct msg_buffer_row *row,
                           const struct msg_holder holders[]) {
        if (*row->set)
                return strcmp(row->set, l->name) == 0;
        return !*row->label && row->n_listed == 1 && strstr(holders->name, l->name);
}

static int audit_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                        void *userdata) {
        struct audit *audit = userdata;
        uint32_t listed[N_SIDES][2] = {};
        struct keepers expected;

        audit->n_parts += is_part_of_set(audit->ledger, row, holders);
        if (*row->set || strcmp(row->label, audit->ledger->name) != 0)
                return 0;
        expected = keepers_of(audit->ledger, row->id);
        ASSERT(expected.n_all > 0, "buffer %" PRIu64 " has leaked", row->id);
        ASSERT_EQ(row->size, expected.size);
        ASSERT_EQ(row->n_tokens, expected.n_tokens);
        ASSERT_EQ(row->n_holding_tokens, expected.n_holding_tokens);
        for (const struct msg_holder *holder = holders; holder < holders + row->n_listed;
             holder++) {
                size_t side = (size_t)(holder->name[0] - '0');

                ASSERT(side < N_SIDES, "%s holds buffer %" PRIu64, holder->name, row->id);
                listed[side][false] += holder->n_writable;
                listed[side][true] += holder->n_read_only;
        }
        ASSERT(memcmp(listed, expected.n_references, sizeof(listed)) == 0,
               "buffer %" PRIu64 " has other references than it should", row->id);
        audit->n_keepers += expected.n_all;
        return 0;
}

static int refuse_child(const struct msg_client *row, void *userdata) {
        const struct ledger *l = userdata;

        return strstr(row->name, format(" of %s (forked)", l->name)) ? -EBUSY : 0;
}

/* Starting a program forks, and the daemon learns only later that the child has let go. */
static bool has_children(struct ledger *l) {
        int r = inspect_clients(l->sides[0], refuse_child, l);

        ASSERT(r >= 0 || r == -EBUSY, "cannot list the clients: %s", shmc_last_error());
        return r == -EBUSY;
}

void ledger_verify(struct ledger *l) {
        struct audit audit = { .ledger = l };
        uint64_t n_keepers = 0;

        for (struct reference *r = l->references; r < l->references + N_REFERENCES; r++)
                if (r->handle) {
                        check_contents(r);
                        n_keepers++;
                }
        for (struct token *t = l->tokens; t < l->tokens + N_TOKENS; t++)
                n_keepers += !t->ended && t->flags & KEEPING;

        ASSERT_OK(flush_releases(l));
        WAIT_UNTIL(!has_children(l));
        ASSERT_OK(inspect_buffers(l->sides[0], l->heap, audit_buffer, &audit));
        ASSERT(audit.n_keepers == n_keepers, "a buffer has been lost");
        ASSERT_EQ(audit.n_parts, ledger_verify_set(l));
}

static int add_to_totals(const struct msg_buffer_row *row, const struct msg_holder holders[],
                         void *userdata) {
        struct shmc_heap_info *totals = userdata;

        totals->n_buffers++;
        totals->used += row->size;
        return 0;
}

void verify_totals(shmc *c, const char *heap) {
        struct shmc_heap_info info = heap_info(c, heap), listed = {};

        ASSERT_OK(inspect_buffers(c, heap, add_to_totals, &listed));
        ASSERT_EQ(info.n_buffers, listed.n_buffers);
        ASSERT_EQ(info.used, listed.used);
        ASSERT(info.used <= info.reserved, "more is used than is reserved");
}
