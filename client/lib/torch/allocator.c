/* SPDX-License-Identifier: MIT */

/* PyTorch's pluggable allocator. Its functions get no context, but PyTorch asks for memory in the
 * thread that makes the tensor. So each thread says where its memory is to come from. */

#include <string.h>

#include "base/text.h"
#include "client/lib/torch/loans.h"

struct source {
        struct lender lender;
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
                return fail(error, -EINVAL,
                            "this thread has no heap or draft for PyTorch: call shmc_torch_begin()"
                            ", or enter shmclient.torch.allocate_in()");
        return 0;
}

static int take_options(struct source *source, const struct shmc_alloc_options *given,
                        struct error *error) {
        struct shmc_alloc_options *options = &source->options;
        int r;

        r = library_read_options(given, options, sizeof(*options), error);
        if (r >= 0)
                r = proto_check_flags(options->flags,
                                      (PROTO_ALLOC_FLAGS | PROTO_LIBRARY_FLAGS) & ~PROTO_NO_MAP,
                                      "PyTorch's allocator", error);
        if (r >= 0)
                r = proto_check_label(options->label, "label", error);
        if (r >= 0)
                r = library_resolve_name(options->heap, "heap", source->heap, error);
        if (r < 0)
                return r;
        text_copy(source->label, sizeof(source->label), options->label ?: "torch");
        options->struct_size = sizeof(*options);
        options->heap = options->heap ? source->heap : NULL;
        options->label = source->label;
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
        r = source ? take_options(source, options, error) : fail_oom(error);
        if (r >= 0)
                r = lender_begin(&source->lender, draft, error);
        if (r < 0)
                return r;

        connection_ref(c, 1);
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
                            "SHMC_REPLACE, and without SHMC_NO_MAP",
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
        lender_end(&source->lender);
        connection_unref(source->c, 1);
        *error = source->refusal;
        return error->code;
}

int shmc_torch_end(void) {
        NO_CANCELLATION;
        struct error error;

        return library_result(end(&error), &error);
}

/* Passes on the failure of a public function. */
static int relay(int r, struct error *error) {
        return r < 0 ? fail(error, r, "%s", shmc_last_error()) : r;
}

static int check_device(const shmc_buffer *b, int device, struct error *error) {
        int local;

        if (!b->mapping->device->finish)
                return fail(error, -EINVAL,
                            "PyTorch asks for memory on its accelerator %d, but heap %s is on %s: "
                            "use a heap on that card, such as @cuda:local:%d or @ascend:local:%d",
                            device, b->region.heap, shmc_buffer_device(b), device, device);
        local = relay(shmc_buffer_local_device(b), error);
        if (local >= 0 && local != device)
                return fail(error, -EINVAL,
                            "PyTorch asks for memory on its device %d, but heap %s is on %s, which "
                            "it calls %d: make that PyTorch's device, or use a heap on the other",
                            device, b->region.heap, shmc_buffer_device(b), local);
        return local;
}

static int lend(struct source *source, size_t size, int device, void **ret, struct error *error) {
        shmc_buffer *b = NULL;
        int r;

        if (source->draft)
                r = draft_allocate(source->draft, size, &b, error);
        else
                r = relay(shmc_alloc(source->c, size, &source->options, &b), error);
        if (r >= 0)
                r = check_device(b, device, error);
        if (r >= 0)
                r = lender_lend(&source->lender, b, device, error);
        if (r < 0)
                shmc_release(b);
        else
                *ret = shmc_buffer_address(b);
        return r;
}

static int serve(size_t size, int device, void **ret, struct error *error) {
        int r = check_begun(error);

        /* PyTorch's own allocator gives NULL for an empty tensor too. */
        if (r < 0 || size == 0)
                return r;
        r = lend(current, size, device, ret, error);
        current->refusal = r < 0 ? *error : (struct error){};
        return r;
}

void *shmc_torch_alloc(size_t size, int device, void *stream) {
        void *address = NULL;

        LIBRARY_CALL(serve, size, device, &address);
        return address;
}
