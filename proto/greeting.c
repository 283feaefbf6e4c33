/* SPDX-License-Identifier: MIT */

/* How a conversation opens and how an answer starts, with clients and with the keeper alike. */

#include <inttypes.h>

#include "proto/messages.h"

#define ERRNO_MAX 4095

struct packet *proto_greeting(uint32_t magic, uint32_t version, int code,
                              const struct error *error) {
        struct packet *packet = packet_new(PACKET_HELLO, 0);

        if (!packet)
                return NULL;
        msg_versions_fields(&packet->wire, &(struct msg_versions){ magic, 1, version });
        if (code <= 0)
                wire_put(&packet->wire, msg_result, code, code < 0 ? error->text : NULL);
        return packet;
}

int proto_check_greeting(struct received *packet, uint32_t magic, uint32_t version,
                         const char *whom, struct error *error) {
        struct msg_versions versions;

        msg_versions_fields(&packet->payload, &versions);
        if (packet->header.type != PACKET_HELLO || packet->payload.error || versions.magic != magic)
                return fail(error, -EPROTO,
                            "the first packet is not a greeting in the protocol of %s: check the "
                            "socket's address",
                            whom);
        if (versions.oldest > version || versions.newest < max_u64(versions.oldest, 1))
                return fail(error, -EPROTONOSUPPORT,
                            "one side speaks versions %" PRIu32 " to %" PRIu32
                            " of the protocol of %s, and the other 1 to %" PRIu32
                            ": upgrade the older one",
                            versions.oldest, versions.newest, whom, version);
        return 0;
}

void proto_put_failure(struct wire *wire, const struct error *error) {
        size_t record = wire_record_open(wire);

        msg_result_fields(wire, &(struct msg_result){ error->code, error->text });
        for (size_t i = 0; i < error->n_marks; i++)
                wire_write_integer(wire, error->marks[i], sizeof(error->marks[i]));
        wire_record_close(wire, record);
}

int proto_read_result(struct wire *payload, struct error *error) {
        size_t record = wire_record_open(payload);
        struct msg_result result;

        msg_result_fields(payload, &result);
        if (result.code < 0 && result.code >= -ERRNO_MAX) {
                error_format(error, result.code, "%s", result.text);
                while (error->n_marks < ERROR_MARKS_MAX && wire_has_more(payload))
                        wire_u16(payload, &error->marks[error->n_marks++]);
        }
        if (wire_record_close(payload, record) < 0 || result.code > 0 || result.code < -ERRNO_MAX ||
            (result.code < 0 && !*result.text))
                return fail(error, -EBADMSG, "shmd sent a malformed reply");
        return result.code;
}
