/* SPDX-License-Identifier: MIT */

/* Asks for a version of a set, checks the reply, and maps its table of entries. */

#include <string.h>

#include "base/text.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/release.h"
#include "client/lib/set/version.h"

static int read_buffers(struct version_reply *reply, struct grant *grant, struct error *error) {
        struct call *call = &reply->call;
        int r, n = wire_count_records(&call->in);
        struct msg_buffer table;

        if (n < 1 || n > PROTO_SET_BUFFERS_MAX + 1 ||
            wire_record(&call->in, msg_buffer, &table) < 0 ||
            strcmp(table.device, hal_kind_name(HAL_KIND_HOST)) != 0)
                return library_fail_reply(error);
        r = buffer_make(call, &table, MAPPING_EXCLUSIVE, grant, &reply->table, error);
        if (r < 0)
                return r;
        reply->entries = wire_reader((void *)reply->table->region.address, table.size);

        reply->buffers = calloc((size_t)n, sizeof(*reply->buffers));
        if (!reply->buffers)
                return fail_oom(error);
        while (wire_has_more(&call->in))
                wire_record(&call->in, msg_buffer, &reply->buffers[reply->n_buffers++]);
        return call->in.error ? library_fail_reply(error) : 0;
}

static int read_version(struct version_reply *reply, const struct msg_set_open *request,
                        struct grant *grant, struct error *error) {
        struct msg_version *version = &reply->version;

        if (wire_record(&reply->call.in, msg_version, version) < 0 ||
            strlen(version->heap) >= NAME_ARGUMENT_MAX ||
            strlen(version->fingerprint) > PROTO_SET_TEXT_MAX ||
            !text_is_printable(version->fingerprint) ||
            (version->number == 0 && !(request->flags & (PROTO_BUILD | PROTO_REPLACE))))
                return library_fail_reply(error);
        return version->number == 0 ? 0 : read_buffers(reply, grant, error);
}

int version_request(struct version_reply *reply, shmc *c, struct msg_set_open *request,
                    struct msg_resume *resume, const struct shmc_set_options *options,
                    struct error *error) {
        struct msg_set_terms terms = { options->group, options->group_size, options->version };
        bool has_terms = terms.group_size != 0 || terms.version != 0;
        struct call *call = &reply->call;
        struct grant grant;
        int r = proto_check_set_text(request->name, "set's name", error);

        if (r >= 0 && !text_is_empty(request->fingerprint))
                r = proto_check_set_text(request->fingerprint, "fingerprint", error);
        if (r >= 0)
                r = proto_check_set_terms(&terms, request->flags, error);
        if (r < 0)
                return r;
        *call = call_new(c, has_terms ? PACKET_SET_OPEN_WITH : PACKET_SET_OPEN);
        call->wait_until = wait_deadline(options->wait_usec);
        request->flags &= ~PROTO_LIBRARY_FLAGS;
        wire_record(&call->out, msg_set_open, request);
        if (has_terms)
                wire_record(&call->out, msg_set_terms, &terms);
        if (resume)
                wire_record(&call->out, msg_resume, resume);
        r = call_run(call, error);
        if (r < 0)
                return r;

        r = grant_read(call, &grant, error) ?: read_version(reply, request, &grant, error);
        grant_give_back(c, &grant);
        return r;
}

int version_next_entry(struct version_reply *reply, struct msg_entry *ret, struct error *error) {
        if (wire_record(&reply->entries, msg_entry, ret) < 0 || ret->buffer >= reply->n_buffers ||
            !range_within(ret->offset, ret->size, reply->buffers[ret->buffer].size))
                return fail(error, -EBADMSG,
                            "the set's builder wrote a malformed table of entries: build it anew");
        return 0;
}

void version_reply_end(struct version_reply *reply) {
        buffer_abandon(reply->table);
        if (!reply->is_kept)
                call_undo(&reply->call, true);
        call_end(&reply->call);
        free(reply->buffers);
}
