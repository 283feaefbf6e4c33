/* SPDX-License-Identifier: MIT */

/* What a client writes stays text, also when it bypasses the library's checks. */

#include "base/text.h"
#include "tests/isolation/users.h"

static const char *const hostile[] = {
        "a\nshmd: forged", "a\rshmd: forged", "\033[2J",      "\a", "\x7f",
        "\302\2332J",                                         /* the one-character form of ESC [ */
        "\2332J",          "\xc2\x85",        "\xe2\x80\xa8", /* line breaks beyond ASCII */
        "\xe2\x80\xae", /* NOLINT: turns the rest of the line around */
        "\xc0\x8a",     /* an overlong newline */
};

static void assert_refused(struct raw *raw, struct packet *request) {
        int r = raw_call(raw, request);

        ASSERT(r == -EINVAL || r == -ENODEV, "it gave %s", errno_name(r));
        ASSERT(text_is_printable(raw->result.text), "the refusal repeats it");
}

static void try_everywhere(struct daemon *d, struct raw *raw, const char *text) {
        static const uint16_t take_text[] = { PACKET_HEAP_INFO, PACKET_HEAP_REMOVE, PACKET_REVOKE };
        struct raw *named = raw_open(d->socket);
        struct packet *packet;

        ASSERT_EQ(raw_hello(named, RAW_VERSIONS, (struct msg_hello){ .name = text }), -EINVAL);
        raw_close(named);

        assert_refused(raw, alloc_request(raw, 1, (struct msg_alloc){ .label = text }, 1, 1));
        assert_refused(raw, alloc_request(raw, 1, (struct msg_alloc){ .heap = text }, 1, 1));
        assert_refused(raw, alloc_request(raw, 1, (struct msg_alloc){ .heap = format("@%s", text) },
                                          1, 1));
        for (int i = 0; i < 2; i++) {
                packet = raw_request(raw, PACKET_HEAP_CREATE, 1);
                wire_put(&packet->wire, msg_heap_create, .name = i ? "made" : text,
                         .device = i ? text : "");
                assert_refused(raw, packet);
        }
        for (int i = 0; i < 2; i++) {
                packet = raw_request(raw, PACKET_SET_OPEN, 1);
                wire_put(&packet->wire, msg_set_open, .name = i ? "net" : text,
                         .fingerprint = i ? text : "", .flags = PROTO_BUILD);
                assert_refused(raw, packet);
        }
        for (size_t i = 0; i < ARRAY_SIZE(take_text); i++) {
                packet = raw_request(raw, take_text[i], 1);
                wire_put(&packet->wire, msg_text, text);
                assert_refused(raw, packet);
        }
}

TEST(control_characters_reach_neither_listings_nor_the_log) {
        struct daemon *d = DAEMON_START(.config = "[Limits]\nLogLines=1000\n");
        struct raw *raw = raw_connect(d->socket);
        const char *log;

        for (size_t i = 0; i < ARRAY_SIZE(hostile); i++)
                try_everywhere(d, raw, hostile[i]);
        raw_close(raw);

        log = daemon_log(d);
        ASSERT_CONTAINS(log, "a?shmd: forged");
        ASSERT(!strstr(log, "\nshmd: forged"), "a line was forged");
        for (const char *byte = log; *byte; byte++)
                ASSERT(*byte == '\n' || (*byte >= ' ' && *byte <= '~'), "the log has the byte %#x",
                       (uint8_t)*byte);
}

TEST(format_directives_and_other_scripts_are_just_text) {
        const char *text = "%s%n 重み \"é\"";
        struct daemon *d = DAEMON_START();
        struct raw *raw = raw_open(d->socket);

        ASSERT_EQ(raw_hello(raw, RAW_VERSIONS, (struct msg_hello){ .name = text }), 0);
        ASSERT_CONTAINS(raw_alloc(raw, (struct msg_alloc){ .label = text }, 1).label, text);
        raw_close(raw);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "ended while holding"), text);
}
