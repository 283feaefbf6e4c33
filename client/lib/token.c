/* SPDX-License-Identifier: MIT */

/* Public calls: exporting, importing and revoking. */

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "client/lib/memory/acquire.h"
#include "proto/token.h"

_Static_assert(SHMC_TOKEN_MAX == TOKEN_TEXT_MAX, "any token fits");

/* Leaves room for white space around a pasted token. */
#define TOKEN_ARGUMENT_MAX (TOKEN_TEXT_MAX + 256)

static int check_exportable(size_t n, shmc_buffer *const buffers[], struct error *error) {
        for (size_t i = 0; i < n; i++) {
                int r = buffer_check(buffers[i], error);

                if (r < 0)
                        return r;
                if (buffers[i]->c != buffers[0]->c)
                        return fail(error, -EINVAL,
                                    "the buffers of a batch must belong to one connection, and "
                                    "item %zu has another",
                                    i);
                if (buffers[i]->region.flags & PROTO_REMOTE)
                        return fail(error, -EOPNOTSUPP,
                                    "buffer %" PRIu64
                                    " is on another server: pass on its fabric token",
                                    buffers[i]->region.id);
        }
        return 0;
}

/* Whether it is safe unquoted. strspn() would take several times as long. */
static bool is_plain(const char *text) {
        static const bool allowed[UINT8_MAX + 1] = {
                ['a' ... 'z'] = true, ['0' ... '9'] = true, ['_'] = true
        };

        while (allowed[(uint8_t)*text])
                text++;
        return !*text;
}

/* Checks them all first, because a failure leaves the outputs untouched. */
static int read_tokens(struct call *call, size_t n, char ret[][SHMC_TOKEN_MAX],
                       struct error *error) {
        struct wire trial = call->in;
        struct msg_text text;

        for (size_t i = 0; i < n; i++)
                if (wire_record(&trial, msg_text, &text) < 0 || !*text.value ||
                    strlen(text.value) >= SHMC_TOKEN_MAX || !is_plain(text.value)) {
                        call_undo(call, false);
                        return library_fail_reply(error);
                }
        for (size_t i = 0; i < n; i++) {
                wire_record(&call->in, msg_text, &text);
                text_copy(ret[i], SHMC_TOKEN_MAX, text.value);
        }
        return 0;
}

static int request_tokens(size_t n, shmc_buffer *const buffers[],
                          const struct shmc_export_options *options, char ret[][SHMC_TOKEN_MAX],
                          struct error *error) {
        CALL(call, buffers[0]->c, PACKET_EXPORT);
        int r;

        wire_put(&call.out, msg_export, options->flags, options->ttl_usec);
        for (size_t i = 0; i < n; i++)
                wire_put(&call.out, msg_reference, buffers[i]->region.id,
                         buffer_reference(buffers[i]).writable);
        r = call_run(&call, error);
        /* The usual cause has a more helpful sentence than the daemon can give. */
        if (r == -ESTALE)
                buffer_check_epoch(buffers[0], error);
        return r < 0 ? r : read_tokens(&call, n, ret, error);
}

static int export(size_t n, shmc_buffer *const buffers[], const struct shmc_export_options *given,
                  char ret[][SHMC_TOKEN_MAX], struct error *error) {
        struct shmc_export_options options;
        int r = library_read_options(given, &options, sizeof(options), error);

        if (r >= 0)
                r = proto_check_flags(options.flags, PROTO_EXPORT_FLAGS, "an export", error);
        if (r >= 0)
                r = proto_check_batch(n, error);
        if (r < 0 || n == 0)
                return r;
        if (!buffers || !ret)
                return library_fail_null(ret ? "the array of buffers" : "the place for the token",
                                         error);
        return check_exportable(n, buffers, error)
                       ?: request_tokens(n, buffers, &options, ret, error);
}

int shmc_export_many(size_t n, shmc_buffer *const buffers[],
                     const struct shmc_export_options *options, char ret[][SHMC_TOKEN_MAX]) {
        return LIBRARY_CALL(export, n, buffers, options, ret);
}

int shmc_export(shmc_buffer *b, const struct shmc_export_options *options,
                char ret[SHMC_TOKEN_MAX]) {
        return LIBRARY_CALL(export, 1, &b, options, (char(*)[SHMC_TOKEN_MAX])ret);
}

/* The daemon parses it, so that a newer one's tokens pass through this library. */
static int put_token(struct call *call, const char *token, struct error *error) {
        if (!token)
                return library_fail_null("the token", error);
        if (strnlen(token, TOKEN_ARGUMENT_MAX) == TOKEN_ARGUMENT_MAX)
                return fail(error, -EINVAL, "that is not a token: none has more than %d characters",
                            SHMC_TOKEN_MAX - 1);
        wire_put(&call->out, msg_text, token);
        return 0;
}

static int import(shmc *c, size_t n, const char *const tokens[],
                  const struct shmc_import_options *given, shmc_buffer *ret[],
                  struct error *error) {
        CALL(call, c, PACKET_IMPORT);
        struct shmc_import_options options;
        char device[NAME_ARGUMENT_MAX];
        int r = connection_check(c, error);

        if (r >= 0)
                r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = proto_check_flags(options.flags, PROTO_IMPORT_FLAGS | PROTO_LIBRARY_FLAGS,
                                      "an import", error);
        if (r >= 0)
                r = proto_check_batch(n, error);
        if (r >= 0)
                r = library_resolve_name(options.device, "device", device, error);
        if (r < 0)
                return r;
        if (n > 0 && (!tokens || !ret))
                return library_fail_null(ret ? "the array of tokens" : "the place for the result",
                                         error);

        wire_put(&call.out, msg_import, options.flags & ~PROTO_LIBRARY_FLAGS, device);
        for (size_t i = 0; r >= 0 && i < n; i++)
                r = put_token(&call, tokens[i], error);
        if (r < 0)
                return r;
        return buffers_acquire(
                &call, &(struct acquisition){ n, options.flags, .tokens = tokens, .ret = ret },
                error);
}

int shmc_import_many(shmc *c, size_t n, const char *const tokens[],
                     const struct shmc_import_options *options, shmc_buffer *ret[]) {
        return LIBRARY_CALL(import, c, n, tokens, options, ret);
}

int shmc_import(shmc *c, const char *token, const struct shmc_import_options *options,
                shmc_buffer **ret) {
        return LIBRARY_CALL(import, c, 1, &token, options, ret);
}

static int revoke_token(shmc *c, const char *token, struct error *error) {
        CALL(call, c, PACKET_REVOKE);

        return connection_check(c, error) ?: put_token(&call, token, error) ?: call_run(&call, error);
}

int shmc_revoke(shmc *c, const char *token) {
        return LIBRARY_CALL(revoke_token, c, token);
}
