/* SPDX-License-Identifier: MIT */

/* The ledger's one set, which has the ledger's name. */

#include "tests/survival/ledger.h"

#define PART_SIZE 5000

static const char *const keys[N_PARTS] = { "first", "second" };

static struct shmc_set_options options_of(const struct ledger *l, uint64_t flags) {
        return *SHMC_OPTIONS(set, .heap = l->heap, .flags = flags);
}

static void check_opening(const struct opening *o) {
        ASSERT_EQ(shmc_set_version(o->handle), o->of.version);
        ASSERT_EQ(shmc_set_count(o->handle), N_PARTS);
        for (size_t i = 0; i < N_PARTS; i++)
                ASSERT_FILLED(buffer_of(o->handle, keys[i]), o->of.seed + i);
}

int ledger_begin_draft(struct ledger *l) {
        struct shmc_set_options options = options_of(l, SHMC_REPLACE);
        struct opening *draft = &l->set.draft;

        *draft = (struct opening){ .of.seed = 1 + random_below(&l->random, UINT32_MAX) };
        l->set.n_parts = 0;
        return expect(shmc_set_open(l->sides[0], l->name, &options, &draft->handle), 1);
}

int ledger_add_part(struct ledger *l) {
        struct opening *draft = &l->set.draft;
        shmc_buffer *b;
        int r = expect(shmc_set_alloc(draft->handle, PART_SIZE, &b), 0);

        if (r < 0)
                return r;
        ASSERT_FILLED(b, 0);
        fill(b, draft->of.seed + l->set.n_parts);
        ASSERT_OK(shmc_set_add(draft->handle, keys[l->set.n_parts++], b, 0, PART_SIZE, NULL));
        return 0;
}

void ledger_build(struct ledger *l) {
        ASSERT_OK(ledger_begin_draft(l));
        while (l->set.n_parts < N_PARTS)
                ASSERT_OK(ledger_add_part(l));
}

int ledger_commit(struct ledger *l, struct opening *into) {
        struct opening *draft = &l->set.draft;
        int r = expect(shmc_set_commit(draft->handle), 0);

        if (r < 0)
                return r;
        draft->of.version = shmc_set_version(draft->handle);
        ASSERT(draft->of.version > l->set.last_version, "a version's number has come again");
        l->set.last_version = draft->of.version;
        l->set.newest = draft->of;
        *into = *draft;
        draft->handle = NULL;
        check_opening(into);
        return 0;
}

int ledger_open(struct ledger *l, size_t side, struct opening *into) {
        struct shmc_set_options options = options_of(l, 0);

        *into = (struct opening){ .of = l->set.newest };
        return expect(shmc_set_open(l->sides[side], l->name, &options, &into->handle),
                      l->set.newest.version ? 0 : -ENOENT);
}

/* The older Ascend drivers cannot keep addresses. */
static bool can_suspend(void) {
        return strncmp(getenv("ASCEND_SIM_MODEL") ?: "", "gva", 3) != 0;
}

int ledger_suspend(struct opening *o) {
        int r = can_suspend() ? expect(shmc_set_suspend(o->handle), 0) : 0;

        o->suspended |= r == 0 && can_suspend();
        return r;
}

int ledger_resume(struct ledger *l, struct opening *o) {
        int r;

        if (!can_suspend())
                return 0;
        r = expect(shmc_set_resume(o->handle, NULL), l->set.newest.version ? 0 : -ENOENT);
        if (r == 0 && l->set.newest.version)
                *o = (struct opening){ .handle = o->handle, .of = l->set.newest };
        /* One that fails while it maps leaves the set suspended. The listing has to agree. */
        if (r < 0)
                o->suspended =
                        shmc_read(buffer_of(o->handle, keys[0]), 0, &(char){ 0 }, 1) == -ESTALE;
        return r;
}

int ledger_close(struct opening *o) {
        o->handle = shmc_set_close(o->handle);
        return 0;
}

int ledger_unlink(struct ledger *l) {
        int r = expect(shmc_set_unlink(l->sides[1], l->heap, l->name),
                       l->set.newest.version ? 0 : -ENOENT);

        if (r == 0)
                l->set.newest = (struct edition){};
        return r;
}

int ledger_act_on_set(struct ledger *l) {
        struct opening *o = &l->set.openings[random_below(&l->random, N_OPENINGS)];
        uint64_t choice = random_below(&l->random, 16);

        if (choice == 0)
                return ledger_unlink(l);
        if (choice == 1)
                return ledger_close(&l->set.draft);
        if (choice < 9 && !l->set.draft.handle)
                return ledger_begin_draft(l);
        if (choice < 9 && l->set.n_parts < N_PARTS)
                return ledger_add_part(l);
        if (!o->handle)
                return choice < 9 ? ledger_commit(l, o) : ledger_open(l, choice % N_SIDES, o);
        if (choice < 13)
                return ledger_close(o);
        return choice == 13 && !o->suspended ? ledger_suspend(o) : ledger_resume(l, o);
}

void ledger_clear_set(struct ledger *l) {
        ledger_close(&l->set.draft);
        for (size_t i = 0; i < N_OPENINGS; i++)
                ledger_close(&l->set.openings[i]);
        ASSERT_OK(ledger_unlink(l));
}

static uint32_t count_openings(const struct ledger *l, uint64_t version) {
        uint32_t n = 0;

        for (const struct opening *o = l->set.openings; o < l->set.openings + N_OPENINGS; o++)
                n += o->handle && !o->suspended && (version == 0 || o->of.version == version);
        return n;
}

struct audit {
        const struct ledger *ledger;
        size_t n_rows[PROTO_VERSION_OLD + 1], n_openings;
};

static int audit_version(const struct msg_set_row *row, const struct msg_holder holders[],
                         void *userdata) {
        struct audit *audit = userdata;
        const struct ledger *l = audit->ledger;
        uint32_t n_openings = 0;

        if (strcmp(row->name, l->name) != 0)
                return 0;
        audit->n_rows[row->state]++;
        if (row->state == PROTO_VERSION_DRAFT)
                return 0;

        for (size_t i = 0; i < row->n_listed; i++)
                n_openings += holders[i].n_read_only + holders[i].n_writable;
        ASSERT_EQ(n_openings, count_openings(l, row->version));
        ASSERT_EQ(row->state == PROTO_VERSION_NEWEST, row->version == l->set.newest.version);
        ASSERT(row->state == PROTO_VERSION_NEWEST || n_openings > 0, "a version has leaked");
        ASSERT_EQ(row->size, N_PARTS * PART_SIZE);
        audit->n_openings += n_openings;
        return 0;
}

size_t ledger_verify_set(const struct ledger *l) {
        const struct opening *draft = &l->set.draft;
        struct audit audit = { .ledger = l };

        for (const struct opening *o = l->set.openings; o < l->set.openings + N_OPENINGS; o++)
                if (o->handle && !o->suspended)
                        check_opening(o);
        for (size_t i = 0; draft->handle && i < min_u64(l->set.n_parts, N_PARTS); i++)
                ASSERT_FILLED(buffer_of(draft->handle, keys[i]), draft->of.seed + i);

        ASSERT_OK(inspect_sets(l->sides[0], l->heap, audit_version, &audit));
        ASSERT_EQ(audit.n_rows[PROTO_VERSION_DRAFT], draft->handle != NULL);
        ASSERT_EQ(audit.n_rows[PROTO_VERSION_NEWEST], l->set.newest.version != 0);
        ASSERT_EQ(audit.n_openings, count_openings(l, 0));
        return N_PARTS * (audit.n_rows[PROTO_VERSION_NEWEST] + audit.n_rows[PROTO_VERSION_OLD]) +
               (draft->handle ? l->set.n_parts : 0);
}
