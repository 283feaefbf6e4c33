/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A client that notes what each of its calls should have done, and compares that with the daemon.
 *
 * A call fails the test unless its outcome is the one that the notes predict. The exception is
 * -ENOMEM, which is returned and must have changed nothing.
 */

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define N_SIDES 2 /* connections */
#define N_REFERENCES 32
#define N_TOKENS 16
#define N_OPENINGS 3
#define N_PARTS 2 /* buffers in each version of the set */

struct contents {
        uint64_t id, size, seed;
};

struct reference {
        shmc_buffer *handle; /* NULL if the slot is free */
        struct contents of;
        size_t side;
        bool read_only;
};

struct token {
        char text[SHMC_TOKEN_MAX]; /* empty if the slot is free */
        struct contents of;
        uint64_t flags;
        bool ended;
};

struct edition {
        uint64_t version, seed;
};

struct opening {
        shmc_set *handle; /* NULL if the slot is free */
        struct edition of;
        bool suspended;
};

struct ledger {
        const char *heap;
        const char *name; /* its buffers' label, and its set's name */
        shmc *sides[N_SIDES];
        struct reference references[N_REFERENCES];
        struct token tokens[N_TOKENS];
        struct {
                struct opening draft, openings[N_OPENINGS];
                size_t n_parts;        /* of the draft so far */
                struct edition newest; /* all zero if there is none */
                uint64_t last_version;
        } set;
        uint64_t last_id, random;
};

struct ledger *ledger_new(const char *heap, const char *name, uint64_t seed);
void ledger_disconnect(struct ledger *l);

/* These work on @n neighbouring slots, as one batch. */
int ledger_alloc(struct ledger *l, size_t side, struct reference *into, size_t n, uint64_t size,
                 uint64_t flags);
int ledger_export(struct ledger *l, const struct reference *from, struct token *into, size_t n,
                  uint64_t flags);
int ledger_import(struct ledger *l, size_t side, struct token *from, struct reference *into,
                  size_t n, uint64_t flags);
int ledger_release(struct reference *references, size_t n);

int ledger_revoke(struct ledger *l, size_t side, struct token *token);
int ledger_drop(struct ledger *l, const struct reference *reference);

int ledger_begin_draft(struct ledger *l);
int ledger_add_part(struct ledger *l);
/* Both, until the draft is complete. */
void ledger_build(struct ledger *l);
int ledger_commit(struct ledger *l, struct opening *into);
int ledger_open(struct ledger *l, size_t side, struct opening *into);
int ledger_suspend(struct opening *o);
int ledger_resume(struct ledger *l, struct opening *o);
int ledger_close(struct opening *o);
int ledger_unlink(struct ledger *l);

/* Any one of the above. */
int ledger_act_at_random(struct ledger *l);
/* Gives everything back. */
void ledger_clear(struct ledger *l);

/* Checks the contents, and that the daemon lists exactly what has been noted. */
void ledger_verify(struct ledger *l);
/* Checks a heap's totals against its listing. Nobody may be using it meanwhile. */
void verify_totals(shmc *c, const char *heap);

/* For calls of the same manner: 0 if @r is @expected, and -ENOMEM if it is that. */
int expect(int r, int expected);

/* The set's share of acting at random, clearing and verifying. The last counts its buffers. */
int ledger_act_on_set(struct ledger *l);
void ledger_clear_set(struct ledger *l);
size_t ledger_verify_set(const struct ledger *l);
