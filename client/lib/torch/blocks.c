/* SPDX-License-Identifier: MIT */

/* Which buffer each address of PyTorch lies in, and which sets must stay open for them. */

#include "client/lib/torch/blocks.h"
#include "client/lib/set/draft.h"

/* What keeps a set open for PyTorch. It is the set's userdata. */
struct set_use {
        shmc_set *set;
        size_t n_scopes;
        size_t n_in_set; /* blocks that have entries */
        bool is_closed;  /* as far as its user knows */
};

struct block {
        struct tree_node node; /* by the address of its last byte */
        shmc_buffer *buffer;
        const struct hal_user *device;
        unsigned local;
        struct list scope_link; /* empty once its scope has ended */
        struct set_use *use;
        bool is_in_set;
};

/* Covers the blocks, scopes and uses. A set's lock may be taken inside it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tree blocks;

static void forget_in_child(void) {
        pthread_mutex_init(&lock, NULL);
        blocks = (struct tree){};
}

static bool has_fork_handler;

static void add_fork_handler(void) {
        has_fork_handler = pthread_atfork(NULL, NULL, forget_in_child) == 0;
}

static struct block *block_around(const void *address) {
        struct block *block = TREE_FROM(&blocks, (uintptr_t)address, struct block);

        return block && block->buffer->region.address <= (uintptr_t)address ? block : NULL;
}

/* Returns the set if its deferred close is due now, and detaches it from its blocks. */
static shmc_set *detach_if_unused(struct set_use *use) {
        shmc_set *s = use ? use->set : NULL;

        if (!s || !use->is_closed || use->n_scopes > 0)
                return NULL;
        LOCKED(&s->lock);

        if (use->n_in_set > 0 && (s->committed || s->in_doubt))
                return NULL;
        /* A discarded draft gives its buffers back, so that the next builder need not wait. */
        TREE_FOREACH (struct block, block, &blocks) {
                if (block->use != use)
                        continue;
                if (block->is_in_set) {
                        list_remove(&block->buffer->set_link);
                        block->buffer->set = NULL;
                }
                block->use = NULL;
                block->is_in_set = false;
        }
        s->defers_close = NULL;
        s->userdata = NULL;
        free(use);
        return s;
}

static bool defers_close(shmc_set *s) {
        LOCKED(&lock);
        struct set_use *use = s->userdata;

        use->is_closed = true;
        return !detach_if_unused(use);
}

static int use_draft(struct scope *scope, shmc_set *draft, struct error *error) {
        LOCKED(&lock);
        struct set_use *use = draft->userdata ?: calloc(1, sizeof(*use));

        if (!use)
                return fail_oom(error);
        use->set = draft;
        use->n_scopes++;
        draft->defers_close = defers_close;
        draft->userdata = scope->use = use;
        return 0;
}

int scope_begin(struct scope *scope, shmc_set *draft, struct error *error) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, add_fork_handler);
        if (!has_fork_handler)
                return fail_oom(error);
        scope->use = NULL;
        list_init(&scope->blocks);
        return draft ? use_draft(scope, draft, error) : 0;
}

void scope_end(struct scope *scope) {
        shmc_set *finished;

        pthread_mutex_lock(&lock);
        while (!list_is_empty(&scope->blocks))
                list_remove(scope->blocks.next);
        if (scope->use)
                scope->use->n_scopes--;
        finished = detach_if_unused(scope->use);
        pthread_mutex_unlock(&lock);
        shmc_set_close(finished);
}

int scope_add_block(struct scope *scope, shmc_buffer *b, int local, struct error *error) {
        LOCKED(&lock);
        struct block *block = malloc(sizeof(*block));

        if (!block)
                return fail_oom(error);
        *block = (struct block){ .node.key = b->region.address + b->region.size - 1,
                                 .buffer = b,
                                 .device = b->mapping->device,
                                 .local = (unsigned)local,
                                 .use = scope->use };
        list_add(&scope->blocks, &block->scope_link);
        tree_insert(&blocks, &block->node);
        return 0;
}

/* The result has a buffer if that is to be released. *@ret_finished is a set to be closed. */
static struct block *remove_block(const void *address, shmc_set **ret_finished) {
        LOCKED(&lock);
        struct block *block = block_around(address);

        if (!block || block->buffer->region.address != (uintptr_t)address)
                return NULL;
        tree_remove(&blocks, &block->node);
        list_remove(&block->scope_link);
        if (block->is_in_set) {
                block->buffer = NULL;
                block->use->n_in_set--;
                *ret_finished = detach_if_unused(block->use);
        }
        return block;
}

/* PyTorch leaves the waiting to the allocator, because cudaFree() does it. Here the release or the
 * close does, and is put off if a graph is being captured. */
void shmc_torch_free(void *address, size_t size, int device, void *stream) {
        NO_CANCELLATION;
        shmc_set *finished = NULL;
        CLEANUP_FREE struct block *block = remove_block(address, &finished);

        if (!block)
                return;
        if (block->device->note_stream)
                block->device->note_stream(block->local, stream);
        shmc_release(block->buffer);
        shmc_set_close(finished);
}

/* Needs the lock. */
static int look_up(const shmc_set *s, const void *address, struct block **ret,
                   struct error *error) {
        struct block *block = block_around(address);

        if (!block || (s && (!block->use || block->use->set != s)))
                return fail(error, -ENOENT, "%p is not in memory that PyTorch got from %s", address,
                            s ? "this draft" : "shmd");
        *ret = block;
        return 0;
}

static int find(const shmc_set *s, const void *address, shmc_buffer **ret, uint64_t *ret_offset,
                struct error *error) {
        LOCKED(&lock);
        struct block *block;
        int r;

        if (!ret || !ret_offset)
                return library_fail_null("the place for the result", error);
        r = look_up(s, address, &block, error);
        if (r < 0)
                return r;
        *ret = block->buffer;
        *ret_offset = (uintptr_t)address - block->buffer->region.address;
        return 0;
}

int shmc_torch_find(const shmc_set *s, const void *address, shmc_buffer **ret,
                    uint64_t *ret_offset) {
        return LIBRARY_CALL(find, s, address, ret, ret_offset);
}

static int add(shmc_set *draft, const char *key, const void *address, uint64_t size,
               const char *meta, struct error *error) {
        struct block *block;
        int r = set_check(draft, error);

        if (r < 0)
                return r;
        LOCKED(&lock);

        r = look_up(draft, address, &block, error);
        if (r < 0)
                return r;
        if (!list_is_empty(&block->scope_link))
                return fail(
                        error, -EBUSY,
                        "PyTorch is still allocating in the draft, and could reuse an entry's "
                        "memory: add entries after `shmc_torch_end()`, or after the with block");
        r = block->is_in_set ? 0 : draft_adopt(draft, block->buffer, error);
        if (r < 0)
                return r;

        r = draft_add(draft, key, block->buffer, (uintptr_t)address - block->buffer->region.address,
                      size, meta, error);
        if (!block->is_in_set && set_keeps_buffer(block->buffer)) {
                block->is_in_set = true;
                block->use->n_in_set++;
        }
        return r;
}

int shmc_torch_add(shmc_set *draft, const char *key, const void *address, uint64_t size,
                   const char *meta) {
        return LIBRARY_CALL(add, draft, key, address, size, meta);
}
