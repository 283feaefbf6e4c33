/* SPDX-License-Identifier: MIT */
#include "client/lib/torch/loans.h"

/* A set whose buffers have been lent. */
struct creditor {
        struct tree_node node; /* by the set's address */
        shmc_set *set;
        size_t n_lenders;
        size_t n_members; /* loans that have entries */
        bool is_closed;   /* as far as its user knows */
};

struct loan {
        struct tree_node node; /* by the address of its last byte */
        shmc_buffer *buffer;
        const struct hal_user *device;
        unsigned local;
        struct list lender_link; /* empty once its lender has ended */
        struct creditor *creditor;
        bool is_member;
};

/* Covers both trees and all in them. A set's lock may be taken inside it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree loans, creditors;

static void unlockp(pthread_mutex_t **mutex) {
        pthread_mutex_unlock(*mutex);
}

#define LOANS_LOCKED     \
        CLEANUP(unlockp) \
        __attribute__((unused)) pthread_mutex_t *loans_locked_ = (pthread_mutex_lock(&lock), &lock)

static void forget_in_child(void) {
        pthread_mutex_init(&lock, NULL);
        loans = creditors = (struct tree){};
}

static bool has_fork_handler;

static void add_fork_handler(void) {
        has_fork_handler = pthread_atfork(NULL, NULL, forget_in_child) == 0;
}

static struct loan *loan_around(const void *address) {
        struct loan *loan = TREE_FROM(&loans, (uintptr_t)address, struct loan);

        return loan && loan->buffer->region.address <= (uintptr_t)address ? loan : NULL;
}

/* Parts a closed set from its loans, unless they still need it. Returns it if so, to be closed. */
static shmc_set *creditor_settle(struct creditor *creditor) {
        shmc_set *s;

        if (!creditor || !creditor->is_closed || creditor->n_lenders > 0)
                return NULL;
        s = creditor->set;
        SET_LOCKED(s);

        if (creditor->n_members > 0 && (s->committed || s->in_doubt))
                return NULL;
        /* A discarded draft gives its buffers back, so that the next builder need not wait. */
        TREE_FOREACH (struct loan, loan, &loans) {
                if (loan->creditor != creditor)
                        continue;
                if (loan->is_member) {
                        list_remove(&loan->buffer->set_link);
                        loan->buffer->set = NULL;
                }
                loan->creditor = NULL;
                loan->is_member = false;
        }
        s->defers_close = NULL;
        tree_remove(&creditors, &creditor->node);
        free(creditor);
        return s;
}

static bool defers_close(shmc_set *s) {
        LOANS_LOCKED;
        struct creditor *creditor = TREE_FIND(&creditors, (uintptr_t)s, struct creditor);

        creditor->is_closed = true;
        return !creditor_settle(creditor);
}

static int join_creditor(struct lender *lender, shmc_set *draft, struct error *error) {
        LOANS_LOCKED;
        struct creditor *creditor = TREE_FIND(&creditors, (uintptr_t)draft, struct creditor);

        if (!creditor) {
                creditor = malloc(sizeof(*creditor));
                if (!creditor)
                        return fail_oom(error);
                *creditor = (struct creditor){ .node.key = (uintptr_t)draft, .set = draft };
                tree_insert(&creditors, &creditor->node);
                draft->defers_close = defers_close;
        }
        creditor->n_lenders++;
        lender->creditor = creditor;
        return 0;
}

int lender_begin(struct lender *lender, shmc_set *draft, struct error *error) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, add_fork_handler);
        if (!has_fork_handler)
                return fail_oom(error);
        lender->creditor = NULL;
        list_init(&lender->loans);
        return draft ? join_creditor(lender, draft, error) : 0;
}

void lender_end(struct lender *lender) {
        shmc_set *finished;

        pthread_mutex_lock(&lock);
        while (!list_is_empty(&lender->loans))
                list_remove(lender->loans.next);
        if (lender->creditor)
                lender->creditor->n_lenders--;
        finished = creditor_settle(lender->creditor);
        pthread_mutex_unlock(&lock);
        shmc_set_close(finished);
}

int lender_lend(struct lender *lender, shmc_buffer *b, int local, struct error *error) {
        LOANS_LOCKED;
        struct loan *loan = malloc(sizeof(*loan));

        if (!loan)
                return fail_oom(error);
        *loan = (struct loan){ .node.key = b->region.address + b->region.size - 1,
                               .buffer = b,
                               .device = b->mapping->device,
                               .local = (unsigned)local,
                               .creditor = lender->creditor };
        list_init(&loan->lender_link);
        list_append(&lender->loans, &loan->lender_link);
        tree_insert(&loans, &loan->node);
        return 0;
}

/* Gives whichever of the buffer and its set is to be let go of now. */
static struct loan *call_in(const void *address, shmc_set **ret_finished) {
        LOANS_LOCKED;
        struct loan *loan = loan_around(address);

        if (!loan || loan->buffer->region.address != (uintptr_t)address)
                return NULL;
        tree_remove(&loans, &loan->node);
        list_remove(&loan->lender_link);
        if (loan->is_member) {
                loan->buffer = NULL;
                loan->creditor->n_members--;
                *ret_finished = creditor_settle(loan->creditor);
        }
        return loan;
}

/* PyTorch leaves the waiting to the allocator, because cudaFree() does it. Here the release or the
 * close does, and is put off if a graph is being captured. */
void shmc_torch_free(void *address, size_t size, int device, void *stream) {
        NO_CANCELLATION;
        shmc_set *finished = NULL;
        CLEANUP_FREE struct loan *loan = call_in(address, &finished);

        if (!loan)
                return;
        if (loan->device->note_stream)
                loan->device->note_stream(loan->local, stream);
        shmc_release(loan->buffer);
        shmc_set_close(finished);
}

/* Needs the lock. */
static int look_up(const shmc_set *s, const void *address, struct loan **ret, struct error *error) {
        struct loan *loan = loan_around(address);

        if (!loan || (s && (!loan->creditor || loan->creditor->set != s)))
                return fail(error, -ENOENT, "%p is not in memory that PyTorch got from %s", address,
                            s ? "this draft" : "shmd");
        *ret = loan;
        return 0;
}

static int find(const shmc_set *s, const void *address, shmc_buffer **ret, uint64_t *ret_offset,
                struct error *error) {
        LOANS_LOCKED;
        struct loan *loan;
        int r;

        if (!ret || !ret_offset)
                return library_fail_null("the place for the result", error);
        r = look_up(s, address, &loan, error);
        if (r < 0)
                return r;
        *ret = loan->buffer;
        *ret_offset = (uintptr_t)address - loan->buffer->region.address;
        return 0;
}

int shmc_torch_find(const shmc_set *s, const void *address, shmc_buffer **ret,
                    uint64_t *ret_offset) {
        return LIBRARY_CALL(find, s, address, ret, ret_offset);
}

static int add_locked(shmc_set *draft, const char *key, const void *address, uint64_t size,
                      const char *meta, struct error *error) {
        LOANS_LOCKED;
        struct loan *loan;
        int r = look_up(draft, address, &loan, error);

        if (r < 0)
                return r;
        if (!list_is_empty(&loan->lender_link))
                return fail(error, -EBUSY,
                            "PyTorch is still allocating in the draft, and could reuse an entry's "
                            "memory: add entries after shmc_torch_end(), or after the with block");
        r = loan->is_member ? 0 : draft_adopt(draft, loan->buffer, error);
        if (r < 0)
                return r;

        r = shmc_set_add(draft, key, loan->buffer,
                         (uintptr_t)address - loan->buffer->region.address, size, meta);
        if (r < 0)
                error_format(error, r, "%s", shmc_last_error());
        if (!loan->is_member && set_keeps_buffer(loan->buffer)) {
                loan->is_member = true;
                loan->creditor->n_members++;
        }
        return r;
}

static int add(shmc_set *draft, const char *key, const void *address, uint64_t size,
               const char *meta, struct error *error) {
        return set_check(draft, error) ?: add_locked(draft, key, address, size, meta, error);
}

int shmc_torch_add(shmc_set *draft, const char *key, const void *address, uint64_t size,
                   const char *meta) {
        return LIBRARY_CALL(add, draft, key, address, size, meta);
}
