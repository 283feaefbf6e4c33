/* SPDX-License-Identifier: MIT */

/*
 * PyTorch's pluggable allocator. Its functions get no context, but PyTorch asks for memory in the
 * thread that makes the tensor. So each thread says where its memory is to come from.
 */

#include "base/text.h"
#include "client/lib/alloc.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/session.h"
#include "client/lib/set/draft.h"
#include "client/lib/torch/blocks.h"

struct source {
        struct scope scope;
        shmc *c;
        shmc_set *draft; /* or else the options hold */
        struct shmc_alloc_options options;
        char heap[NAME_ARGUMENT_MAX], label[PROTO_LABEL_MAX + 1];
        struct error refusal; /* of the last request; PyTorch sees only NULL */
};

static __thread struct source *current;

/* A forked child has a copy of its parent's. */
static int check_begun(struct error *error) {
        if (!current || connection_is_inherited(current->c))
                return fail(
                        error, -EINVAL,
                        "this thread has no heap or draft for PyTorch: call `shmc_torch_begin()`"
                        ", or enter shmclient.torch.allocate_in()");
        return 0;
}

static int begin(shmc *c, shmc_set *draft, const struct shmc_alloc_options *options,
                 struct error *error) {
        CLEANUP_FREE struct source *source = NULL;
        int r = connection_check(c, error);

        if (r < 0)
                return r;
        if (check_begun(error) >= 0)
                return fail(error, -EBUSY,
                            "PyTorch is allocating from shmd in this thread already: end that "
                            "first");
        source = calloc(1, sizeof(*source));
        if (!source)
                return fail_oom(error);
        r = alloc_read_options(options, PROTO_ALLOC_FLAGS & ~PROTO_NO_MAP, "PyTorch's allocator",
                               &source->options, source->heap, error);
        if (r >= 0)
                r = scope_begin(&source->scope, draft, error);
        if (r < 0)
                return r;

        text_copy(source->label, sizeof(source->label), source->options.label ?: "torch");
        source->options.label = source->label;
        session_ref(c);
        source->c = c;
        source->draft = draft;
        current = TAKE(source);
        return 0;
}

int shmc_torch_begin(shmc *c, const struct shmc_alloc_options *options) {
        return LIBRARY_CALL(begin, c, NULL, options);
}

static int begin_draft(shmc_set *draft, struct error *error) {
        int r = set_check(draft, error);

        if (r < 0)
                return r;
        if (shmc_set_version(draft) != 0 || draft->flags & PROTO_NO_MAP)
                return fail(error, -EINVAL,
                            "PyTorch can allocate only in a mapped draft: open set \"%.256s\" with "
                            "`SHMC_REPLACE`, and without `SHMC_NO_MAP`",
                            draft->name);
        return begin(draft->c, draft, NULL, error);
}

int shmc_torch_begin_draft(shmc_set *draft) {
        return LIBRARY_CALL(begin_draft, draft);
}

static int end(struct error *error) {
        CLEANUP_FREE struct source *source = NULL;
        int r = check_begun(error);

        if (r < 0)
                return r;
        source = TAKE(current);
        scope_end(&source->scope);
        session_unref(source->c, 1);
        *error = source->refusal;
        return error->code;
}

int shmc_torch_end(void) {
        return LIBRARY_CALL(end);
}

static int check_device(const shmc_buffer *b, int device, struct error *error) {
        int local;

        if (!b->mapping->device->finish)
                return fail(error, -EINVAL,
                            "PyTorch asks for memory on its accelerator %d, but heap %s is on %s: "
                            "use a heap on that card, such as @cuda:local:%d or @ascend:local:%d",
                            device, b->region.heap, b->strings, device, device);
        local = buffer_find_local_device(b, error);
        if (local >= 0 && local != device)
                return fail(error, -EINVAL,
                            "PyTorch asks for memory on its device %d, but heap %s is on %s, which "
                            "it calls %d: make that PyTorch's device, or use a heap on the other",
                            device, b->region.heap, b->strings, local);
        return local;
}

static int allocate(struct source *source, size_t size, int device, void **ret,
                    struct error *error) {
        shmc_buffer *b = NULL;
        int r;

        if (source->draft)
                r = draft_allocate(source->draft, size, &b, error);
        else
                r = alloc_buffers(source->c, 1, &(uint64_t){ size }, &source->options, &b, error);
        if (r >= 0)
                r = check_device(b, device, error);
        if (r >= 0)
                r = scope_add_block(&source->scope, b, device, error);
        if (r < 0)
                buffer_release(b);
        else
                *ret = (void *)b->region.address;
        return r;
}

static int serve(size_t size, int device, void **ret, struct error *error) {
        int r = check_begun(error);

        /* PyTorch's own allocator gives NULL for an empty tensor too. */
        if (r < 0 || size == 0)
                return r;
        r = allocate(current, size, device, ret, error);
        current->refusal = r < 0 ? *error : (struct error){};
        return r;
}

void *shmc_torch_alloc(size_t size, int device, void *stream) {
        void *address = NULL;

        LIBRARY_CALL(serve, size, device, &address);
        return address;
}
