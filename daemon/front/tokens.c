/* SPDX-License-Identifier: MIT */

/* Requests about tokens. */

#include <string.h>

#include "daemon/front/request.h"

/* Says which item of a batch was at fault. */
static int blame(int r, int index, int n, struct error *error) {
        if (r < 0 && n > 1 && r != ERROR_DEVICE_OPENING)
                fail(error, r, "item %d of the batch: %s", index, error->text);
        return r;
}

static int export_one(struct request *request, const struct msg_export *options,
                      struct error *error) {
        struct msg_reference reference;
        struct buffer *buffer;
        int r;

        if (wire_record(&request->in, msg_reference, &reference) < 0)
                return request_fail_malformed(error);
        r = token_export(&request->server->model, request->receipt, options, &reference, error);
        if (r < 0)
                find_buffer(request, reference.buffer, &buffer, &(struct error){});
        return r;
}

int handle_export(struct request *request, struct error *error) {
        const struct model *model = &request->server->model;
        struct msg_export options;
        int n, r;

        wire_record(&request->in, msg_export, &options);
        n = request_count_items(request, error);
        r = n < 0 ? n : proto_check_flags(options.flags, PROTO_EXPORT_FLAGS, "an export", error);
        if (r >= 0)
                r = request_take_receipt(request, (size_t)n, error);
        for (int i = 0; r >= 0 && !request->repeated && i < n; i++)
                r = blame(export_one(request, &options, error), i, n, error);

        for (int i = 0; r >= 0 && i < n; i++) {
                const struct receipt_item *item = &request->receipt->items[i];
                char text[TOKEN_TEXT_MAX];
                struct token_text token;

                if (item->fresh)
                        token_to_text(model, item->fresh, &token);
                else
                        token = token_describe(model, item->token);
                if (token_format(&token, text) < 0)
                        return fail_oom(error);
                wire_put(request_out(request), msg_text, text);
        }
        return r;
}

static int read_token(struct request *request, struct token_text *ret, struct error *error) {
        struct msg_text text;

        if (wire_record(&request->in, msg_text, &text) < 0)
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
        struct model *model = &request->server->model;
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
        return device_check_node(model, *device, request->session, error) ?: 1;
}

static int import_one(struct request *request, struct device *target, struct error *error) {
        struct model *model = &request->server->model;
        struct receipt *receipt = request->receipt;
        const struct device *home;
        struct token_text token;
        struct token *found;
        int r;

        r = read_token(request, &token, error);
        if (r >= 0)
                r = place_remote(request, &token, &target, error);
        if (r > 0)
                receipt->items[receipt->n_items++] = (struct receipt_item){};
        if (r != 0)
                return r;

        r = token_find_valid(model, &token, &found, error);
        if (r < 0)
                return r;
        home = found->buffer->segment->heap->device;
        r = target && target->hal_name.kind != home->hal_name.kind
                    ? fail_other_kind(target, hal_kind_name(home->hal_name.kind), error)
                    : token_import(model, receipt, found, request->flags & PROTO_READ_ONLY, error);
        if (r < 0)
                request_note_buffer(request, found->buffer);
        return r;
}

/* Nothing is kept about a remote import: the client finds what it needs in the token. */
static int put_remote(struct request *request, struct wire *item, struct device *target,
                      struct error *error) {
        struct model *model = &request->server->model;
        struct token_text token;
        struct msg_text text;
        uint64_t id;
        int r;

        wire_record(item, msg_text, &text);
        r = token_parse(text.value, &token, error);
        if (r >= 0)
                r = place_remote(request, &token, &target, error);
        if (r <= 0)
                return r ?: request_fail_malformed(error);

        id = model_new_id(model);
        wire_put(request_out(request), msg_buffer, .id = id, .segment = id, .offset = token.offset,
                 .size = token.size,
                 .flags = PROTO_REMOTE | PROTO_DEDICATED | (request->flags & PROTO_READ_ONLY),
                 .features = target->info.features, .device = target->name,
                 .identity = target->info.identity);
        return 0;
}

static int put_imported(struct request *request, struct wire tokens, struct device *target,
                        struct error *error) {
        struct buffer_list list = { .request = request, .device = target };
        int r = 0;

        put_first_grant(request, request->receipt->items, request->receipt->n_items);
        for (size_t i = 0; r >= 0 && i < request->receipt->n_items; i++) {
                const struct receipt_item *item = &request->receipt->items[i];

                if (item->buffer == 0) {
                        r = put_remote(request, &tokens, target, error);
                } else {
                        wire_record_close(&tokens, wire_record_open(&tokens));
                        r = put_buffer(&list, item, error);
                }
        }
        return r;
}

int handle_import(struct request *request, struct error *error) {
        struct model *model = &request->server->model;
        struct device *target = NULL;
        struct msg_import options;
        struct wire tokens;
        int n, r;

        wire_record(&request->in, msg_import, &options);
        tokens = request->in;
        request->flags = options.flags;
        n = request_count_items(request, error);
        r = n < 0 ? n : proto_check_flags(options.flags, PROTO_IMPORT_FLAGS, "an import", error);
        if (r >= 0)
                r = request_take_receipt(request, (size_t)n, error);
        if (r >= 0 && *options.device)
                r = device_resolve(model, options.device, &target, error);
        for (int i = 0; r >= 0 && !request->repeated && i < n; i++)
                r = blame(import_one(request, target, error), i, n, error);

        if (r == ERROR_DEVICE_OPENING && !request->repeated)
                receipt_undo(model, request->receipt);
        if (r < 0)
                return r;
        r = put_imported(request, tokens, target, error);
        /* Only a forged repeat gets here, and the reply has been begun. */
        return r == ERROR_DEVICE_OPENING ? request_fail_malformed(error) : r;
}

int handle_revoke(struct request *request, struct error *error) {
        struct model *model = &request->server->model;
        struct token_text token;
        struct token *found;
        int r;

        r = read_token(request, &token, error);
        if (r >= 0)
                r = request_take_receipt(request, 0, error);
        if (r < 0 || request->repeated)
                return r;
        if (token_find_valid(model, &token, &found, error) >= 0)
                request_note_buffer(request, found->buffer);
        return token_revoke(model, request->session, &token, error);
}

static int drop(struct request *request, uint64_t id, struct error *error) {
        struct buffer *buffer;
        int r;

        r = find_buffer(request, id, &buffer, error);
        if (r >= 0)
                r = tokens_drop(&request->server->model, request->session, buffer, error);
        if (r >= 0)
                request->receipt->value = (uint64_t)r;
        return r;
}

int handle_drop(struct request *request, struct error *error) {
        struct msg_number id;
        int r;

        if (wire_record(&request->in, msg_number, &id) < 0)
                return request_fail_malformed(error);
        r = request_take_receipt(request, 0, error);
        if (r >= 0 && !request->repeated)
                r = drop(request, id.value, error);
        if (r < 0)
                return r;
        wire_put(request_out(request), msg_number, request->receipt->value);
        return 0;
}

int handle_drop_unclaimed(struct request *request, struct error *error) {
        struct model *model = &request->server->model;
        struct msg_dropped progress;
        struct msg_list options;
        struct heap *heap;
        int r;

        if (wire_record(&request->in, msg_list, &options) < 0)
                return request_fail_malformed(error);
        r = request_take_receipt(request, 0, error);
        if (r >= 0)
                r = request_resolve_heap(request, options.heap, &heap, error);
        if (r >= 0 && heap->settings.uid != request->session->identity.uid)
                r = heap_check_access(model, heap, request->session, MAY_READ, "drop tokens in",
                                      error);
        if (r < 0)
                return r;

        progress = (struct msg_dropped){ .cursor = options.cursor ?: 1 };
        /* A repeat only tells the count again, and has the client ask for the same page anew. */
        if (!request->repeated) {
                tokens_drop_unclaimed(model, request->session, heap, &progress);
                request->receipt->value = progress.n_revoked;
        }
        progress.n_revoked = request->receipt->value;
        wire_record(request_out(request), msg_dropped, &progress);
        return 0;
}
