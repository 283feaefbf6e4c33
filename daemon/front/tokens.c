/* SPDX-License-Identifier: MIT */

/* Requests about tokens. */

#include <string.h>

#include "daemon/front/handlers.h"
#include "proto/tenants.h"

DEFINE_DECODER(msg_export);
DEFINE_DECODER(msg_import);
DEFINE_DECODER(msg_number);
DEFINE_DECODER(msg_text);

/* Says which item of a batch was at fault. A demand for a proof has to start with its device. */
static int fail_item(const struct request *request, size_t index, int r, struct error *error) {
        if (request->n_items > 1 && r != ERROR_DEVICE_OPENING && r != PROTO_ERROR_UNPROVED) {
                struct error cause = *error;

                fail(error, r, "item %zu of the batch: ", index);
                error_join(error, &cause);
        }
        return r;
}

static int export_one(struct request *request, struct error *error) {
        const struct msg_export *options = request->arguments;
        struct msg_reference reference;
        struct buffer *buffer;
        int r = 0;

        if (wire_record(&request->in, msg_reference, &reference) < 0)
                return request_fail_malformed(error);
        /* Such a token has the card's handle in it. */
        if (options->flags & PROTO_FABRIC &&
            reference_find(request->model, request->session, &reference, &buffer, error) >= 0 &&
            buffer->segment->heap->settings.flags.fabric)
                r = wait_until_on_card(request, buffer->segment->member.version, error);
        r = r ?: token_export(request->model, request->receipt, options, &reference, error);
        if (r < 0)
                find_buffer(request, reference.buffer, &buffer,
                            &(struct error){}); /* for the log */
        return r;
}

static int apply_export(struct request *request, struct error *error) {
        const struct msg_export *options = request->arguments;
        int r = proto_check_flags(options->flags, PROTO_EXPORT_FLAGS, "an export", error);

        for (size_t i = 0; r == 0 && i < request->n_items; i++)
                if ((r = export_one(request, error)) < 0)
                        return fail_item(request, i, r, error);
        return r;
}

static int reply_export(struct request *request, struct error *error) {
        for (size_t i = 0; i < request->n_items; i++) {
                struct token_text token =
                        token_describe(request->model, request->receipt->items[i].token);
                char text[TOKEN_TEXT_MAX];

                if (token_format(&token, text) < 0)
                        return fail_oom(error);
                wire_put(request_out(request), msg_text, text);
        }
        return 0;
}

static int read_token(struct wire *in, struct token_text *ret, struct error *error) {
        struct msg_text text;

        if (wire_record(in, msg_text, &text) < 0)
                return request_fail_malformed(error);
        return token_parse(text.value, ret, error);
}

static int fail_other_kind(const struct device *target, const char *kind, struct error *error) {
        return fail(error, -EINVAL, "a buffer of kind %.16s cannot be mapped on %s", kind,
                    target->name);
}

/* The first device of @kind that reaches other servers, preferring the default one. */
static int choose_fabric_device(struct model *model, size_t kind, struct device **ret,
                                struct error *error) {
        bool opening = !model->kinds[kind].enumerated;

        if (model->config->default_device.kind == kind)
                return device_find(model, model->config->default_device, ret, error);
        TREE_FOREACH (struct device, device, &model->devices) {
                if (device->hal_name.kind != kind)
                        continue;
                opening |= device->state == PROTO_DEVICE_OPENING;
                if (!opening && device_has(device, HAL_FABRIC)) {
                        *ret = device;
                        return 0;
                }
        }
        return fail(error, opening ? ERROR_DEVICE_OPENING : -ENODEV,
                    "the token is for another server's %s memory, and no device here reaches it",
                    hal_kind_name(kind));
}

/* Returns 1 with the device to map it on if @token is another server's, and 0 if it is this one's.
 */
static int place_remote(struct request *request, const struct token_text *token,
                        struct device **device, struct error *error) {
        struct model *model = request->model;
        int r, kind;

        if (!token_is_remote(model, token))
                return 0;
        kind = hal_kind_find(token->kind, strlen(token->kind));
        if (kind < 0)
                return fail(error, -ENODEV,
                            "the token is for a kind of device that is unknown here");
        if (*device && (*device)->hal_name.kind != (size_t)kind)
                return fail_other_kind(*device, token->kind, error);
        r = *device ? 0 : choose_fabric_device(model, (size_t)kind, device, error);
        if (r < 0)
                return r;
        if (!device_has(*device, HAL_FABRIC))
                return fail(error, -EOPNOTSUPP, "%s cannot reach another server's memory",
                            (*device)->name);
        return device_check_tenant(model, *device, request->session, error) ?: device_check_node(model, *device, request->session, error) ?: 1;
}

static int import_one(struct request *request, struct wire *in, struct device *target,
                      struct error *error) {
        const struct msg_import *options = request->arguments;
        struct model *model = request->model;
        struct receipt *receipt = request->receipt;
        const struct device *home;
        struct token_text token;
        struct token *found;
        int r;

        r = read_token(in, &token, error);
        if (r >= 0)
                r = place_remote(request, &token, &target, error);
        if (r > 0)
                receipt->items[receipt->n_items++] = (struct receipt_item){};
        if (r != 0)
                return r < 0 ? r : 0;

        r = token_find_valid(model, &token, &found, error);
        if (r < 0)
                return r;
        home = found->buffer->segment->heap->device;
        r = target && target->hal_name.kind != home->hal_name.kind
                    ? fail_other_kind(target, hal_kind_name(home->hal_name.kind), error)
                    : token_import(model, receipt, found, options->flags & PROTO_READ_ONLY, error);
        if (r >= 0)
                r = wait_until_on_card(request, found->buffer->segment->member.version, error);
        if (r < 0)
                request_note_buffer(request, found->buffer);
        return r;
}

/* Nothing is kept about a remote import: the client finds what it needs in the token. */
static int put_remote(struct request *request, struct device *target, struct error *error) {
        const struct msg_import *options = request->arguments;
        struct token_text token;
        uint64_t id;
        int r;

        r = read_token(&request->in, &token, error);
        if (r >= 0)
                r = place_remote(request, &token, &target, error);
        if (r <= 0)
                return r ?: request_fail_malformed(error);

        id = model_new_id(request->model);
        wire_put(request_out(request), msg_buffer, .id = id, .segment = id, .offset = token.offset,
                 .size = token.size,
                 .flags = PROTO_REMOTE | PROTO_DEDICATED | (options->flags & PROTO_READ_ONLY),
                 .features = target->info.features, .device = target->name,
                 .identity = target->info.identity);
        return 0;
}

/* NULL for each buffer's own device. */
static int find_target(struct request *request, struct device **ret, struct error *error) {
        const struct msg_import *options = request->arguments;

        *ret = NULL;
        return *options->device ? device_resolve(request->model, options->device, ret, error) : 0;
}

static int apply_import(struct request *request, struct error *error) {
        const struct msg_import *options = request->arguments;
        struct wire tokens = request->in; /* the reply reads them again */
        struct device *target;
        int r;

        r = proto_check_flags(options->flags, PROTO_IMPORT_FLAGS, "an import", error);
        if (r >= 0)
                r = find_target(request, &target, error);
        for (size_t i = 0; r == 0 && i < request->n_items; i++)
                if ((r = import_one(request, &tokens, target, error)) < 0)
                        return fail_item(request, i, r, error);
        return r;
}

static int reply_import(struct request *request, struct error *error) {
        const struct msg_import *options = request->arguments;
        struct buffer *buffers[PROTO_BATCH_MAX];
        struct device *target;
        int r;

        r = find_target(request, &target, error);
        if (r >= 0)
                r = start_buffer_list(request, options->flags, buffers, error);
        for (size_t i = 0; r >= 0 && i < request->n_items; i++) {
                if (!buffers[i]) {
                        r = put_remote(request, target, error);
                        continue;
                }
                wire_record_close(&request->in, wire_record_open(&request->in));
                put_buffer(request_out(request), buffers[i], request->receipt->items[i].writable,
                           target);
        }
        /* A reply that has been begun cannot wait. The devices that apply() found are open. */
        return r == ERROR_DEVICE_OPENING ? request_fail_malformed(error) : r;
}

static int apply_revoke(struct request *request, struct error *error) {
        const struct msg_text *text = request->arguments;
        struct token_text token;
        struct token *found;
        int r;

        r = token_parse(text->value, &token, error);
        if (r < 0)
                return r;
        if (token_find_valid(request->model, &token, &found, error) >= 0)
                request_note_buffer(request, found->buffer);
        return token_revoke(request->model, request->session, &token, error);
}

static int apply_drop(struct request *request, struct error *error) {
        const struct msg_number *id = request->arguments;
        struct buffer *buffer;
        int r;

        r = find_buffer(request, id->value, &buffer, error);
        if (r >= 0)
                r = tokens_drop(request->model, request->session, buffer, error);
        if (r < 0)
                return r;
        request->receipt->value = (uint64_t)r;
        return 0;
}

static int reply_drop(struct request *request, struct error *error) {
        wire_put(request_out(request), msg_number, request->receipt->value);
        return 0;
}

/* One page of a heap's tokens. Until apply() has moved on, the reply asks for this page again. */
struct page {
        struct msg_list list;
        struct msg_dropped progress;
};

static void read_page(struct wire *in, void *arguments) {
        struct page *page = arguments;

        wire_record(in, msg_list, &page->list);
        page->progress.cursor = page->list.cursor ?: 1;
}

static const struct decoder page_decoder = { sizeof(struct page), read_page };

static int apply_drop_unclaimed(struct request *request, struct error *error) {
        struct page *page = request->arguments;
        struct heap *heap;
        int r;

        r = request_resolve_heap(request, page->list.heap, &heap, error);
        if (r >= 0 && !heap_is_owned_by(heap, request->user))
                r = heap_check_access(request->model, heap, request->session, MAY_READ,
                                      "drop tokens in", error);
        if (r < 0)
                return r;
        tokens_drop_unclaimed(request->model, request->session, heap, &page->progress);
        request->receipt->value = page->progress.n_revoked;
        return 0;
}

static int reply_drop_unclaimed(struct request *request, struct error *error) {
        struct page *page = request->arguments;

        page->progress.n_revoked = request->receipt->value;
        wire_record(request_out(request), msg_dropped, &page->progress);
        return 0;
}

const struct request_type token_requests[] = {
        { PACKET_IMPORT, "import", &msg_import_decoder, apply_import, reply_import,
          RECEIPT_PER_ITEM },
        { PACKET_EXPORT, "export", &msg_export_decoder, apply_export, reply_export,
          RECEIPT_PER_ITEM },
        { PACKET_REVOKE, "revoke a token", &msg_text_decoder, apply_revoke, NULL, RECEIPT },
        { PACKET_DROP, "drop tokens", &msg_number_decoder, apply_drop, reply_drop, RECEIPT },
        { PACKET_DROP_UNCLAIMED, "drop unclaimed tokens", &page_decoder, apply_drop_unclaimed,
          reply_drop_unclaimed, RECEIPT },
        {},
};
