/* SPDX-License-Identifier: MIT */

/* Requests and notices, filled in from an input. */

#include "daemon/front/dispatch.h"
#include "proto/channels.h"
#include "proto/tenants.h"
#include "tests/fuzz/script.h"

/*
 * Parentheses enclose a record, and what follows '*' is repeated. The fields are:
 *
 *   n  number   f  flags    o  mostly 0   w  boolean   u  user or group   c  32-bit count
 *   b  buffer   s  segment  t  token      h  heap      d  device          l  label
 *   g  tag      m  mode     N  set's name v  version   q  sequence number
 *   T  a draft's table      D  a draft's next buffer
 *   e  channel's end        1  mostly 1   i  mostly a small 32-bit number
 *   r  resident set         S  session    W  mostly false   E  mostly 0, or else an errno
 */
struct shape {
        uint16_t type;
        const char *fields;
        uint64_t flags;
};

/* New ones go last, so that the corpus keeps its meaning. */
static const struct shape requests[] = {
        { PACKET_ALLOC, "(hlfoo)*(n)", PROTO_ALLOC_FLAGS },
        { PACKET_EXPORT, "(fo)*(bw)", PROTO_EXPORT_FLAGS },
        { PACKET_IMPORT, "(fd)*(t)", PROTO_IMPORT_FLAGS },
        { PACKET_MAP, "(bw)", 0 },
        { PACKET_CHECK, "(b)", 0 },
        { PACKET_REVOKE, "(t)", 0 },
        { PACKET_DROP, "(b)", 0 },
        { PACKET_HEAP_CREATE, "(hdfomuu)", PROTO_HEAP_FLAGS },
        { PACKET_HEAP_REMOVE, "(h)", 0 },
        { PACKET_HEAP_INFO, "(h)", 0 },
        { PACKET_STATUS, "", 0 },
        { PACKET_LIST_DEVICES, "(oh)", 0 },
        { PACKET_LIST_HEAPS, "(oh)", 0 },
        { PACKET_LIST_BUFFERS, "(oh)", 0 },
        { PACKET_LIST_CLIENTS, "(oh)", 0 },
        { PACKET_LIST_SETS, "(oh)", 0 },
        { PACKET_SET_OPEN, "(hNlfov)", PROTO_SET_FLAGS },
        { PACKET_SET_ALLOC, "(vnf)", PROTO_NO_MAP | PROTO_TABLE },
        { PACKET_SET_COMMIT, "(vTn)*(D)", 0 },
        { PACKET_SET_UNLINK, "(hN)", 0 },
        { PACKET_SET_PARK, "(hN)", 0 },
        { PACKET_SYNC, "", 0 },
        { PACKET_PING, "", 0 },
        { PACKET_LIST_SEGMENTS, "(oh)", 0 },
        { PACKET_SET_OPEN_WITH, "(hNlfov)(Nno)", PROTO_SET_FLAGS },
        { PACKET_SET_WATCH, "(ohNlnw)", 0 },
        { PACKET_CHANNEL_OPEN, "(hNf11)", PROTO_CHANNEL_FLAGS },
        { PACKET_CHANNEL_OPEN, "(hNf11)(b)", PROTO_SEND | PROTO_LATEST },
        { PACKET_CHANNEL_SLOTS, "(e)*(o)", 0 },
        { PACKET_CHANNEL_FILE, "(ei)", 0 },
        { PACKET_LIST_CHANNELS, "(oh)", 0 },
        { PACKET_HEAP_CREATE_WITH, "(hdfomuu)(Nl)", PROTO_HEAP_FLAGS },
        { PACKET_TENANT_CREATE, "(Nlo)", 0 },
        { PACKET_TENANT_REMOVE, "(N)", 0 },
        { PACKET_PROVE_CARD, "(d)", 0 },
        { PACKET_LIST_TENANTS, "(oh)", 0 },
        { PACKET_SET_OPEN, "(hNlfov)", PROTO_AS_PARKED },
        { PACKET_DRAIN, "(d)", 0 },
        { PACKET_ENABLE, "(d)", 0 },
        { PACKET_LOAD_NEXT, "", 0 },
        { PACKET_LOAD_RESULT, "(rEllow)", 0 },
        { PACKET_LIST_RESIDENTS, "(oh)", 0 },
        { PACKET_LIST_HOLDERS, "(oh)(b)", 0 },
        { PACKET_LIST_HOLDERS, "(oh)(v)", 0 },
        { PACKET_LIST_HOLDERS, "(oh)(s)", 0 },
        { PACKET_DROP_UNCLAIMED, "(oh)", 0 },
        { PACKET_CHILD, "(1So)", 0 },
        { PACKET_LOCK_FILE, "", 0 },
};

static const struct shape notices[] = {
        { PACKET_RELEASE, "*(bwsc)", 0 },         { PACKET_CANCEL, "(gqw)", 0 },
        { PACKET_SET_CLOSE, "(vw)", 0 },          { PACKET_SET_UNWATCH, "(o)", 0 },
        { PACKET_CHANNEL_CLOSE, "(e)", 0 },       { PACKET_SET_CLOSE, "(vw)(f)", PROTO_NO_MAP },
        { PACKET_FORK, "(11o)*(bWw)", 0 },        { PACKET_FORK, "(11o)*(vwW)", 0 },
        { PACKET_CHILD_PID, "(1)", 0 },           { PACKET_CHILD_RELEASE, "(1)*(bWw)", 0 },
        { PACKET_CHILD_RELEASE, "(1)*(vwW)", 0 },
};

struct writer {
        struct input *input;
        struct model *model;
        struct peer *peer;
        const struct shape *shape;
        struct wire *out;
        uint64_t last_drafted;
};

/* One of the first few keys in @tree, or now and then any number. */
static uint64_t take_key(struct input *input, const struct tree *tree) {
        unsigned choice = take_byte(input);
        const struct tree_node *node = tree_from(tree, 0);

        if (!node || choice >= 248)
                return take_number(input);
        for (size_t i = choice % tree->n_nodes; i > 0; i--)
                node = tree_after(tree, node->key);
        return node->key;
}

static const struct session *session_of(const struct writer *writer) {
        static const struct session none;

        return TREE_FIND(&writer->model->sessions, writer->peer->welcome.session, struct session)
                       ?: &none;
}

/* Mostly one of the peer's own. */
static uint64_t take_known(const struct writer *writer, const struct tree *own,
                           const struct tree *all) {
        return take_key(writer->input, take_chance(writer->input, 4) ? all : own);
}

static uint64_t take_buffer(const struct writer *writer) {
        return take_known(writer, &session_of(writer)->holds, &writer->model->buffers);
}

static uint64_t take_drafted(struct writer *writer, uint64_t flags) {
        if (take_chance(writer->input, 8))
                return take_buffer(writer);
        TREE_FOREACH (struct hold, hold, &session_of(writer)->holds) {
                if ((segment_flags_encode(hold->buffer->segment->flags) &
                     (PROTO_DRAFT | PROTO_TABLE)) != flags)
                        continue;
                if (flags & PROTO_TABLE)
                        return hold->node.key;
                if (hold->node.key > writer->last_drafted)
                        return writer->last_drafted = hold->node.key;
        }
        return 0;
}

static uint16_t take_tag(struct input *input) {
        unsigned choice = take_byte(input);

        return (uint16_t)(choice < 248 ? 1 + choice % 8 : take_number(input));
}

static uint64_t take_mostly_zero(struct input *input) {
        return take_chance(input, 4) ? take_number(input) : 0;
}

/* One bit of the input for each of the @possible ones. */
static uint64_t take_flags(struct input *input, uint64_t possible) {
        uint64_t flags = 0;

        for (unsigned choice = take_byte(input); possible; possible &= possible - 1, choice >>= 1)
                flags |= choice & 1 ? possible & -possible : 0;
        return flags;
}

static void put_text(const struct writer *writer, const char *const usual[], size_t n_usual) {
        unsigned choice = take_byte(writer->input);
        const char *text = usual[choice % n_usual];
        char own[300] = "";

        if (choice == 255) {
                text = memset(own, 'x', take_number(writer->input) % sizeof(own));
        } else if (choice >= 240) {
                struct input part = take_bytes(writer->input, take_byte(writer->input) % 32);

                text = memcpy(own, part.data, part.size);
        }
        wire_string(writer->out, &text);
}

#define PUT_TEXT(writer, ...)                                  \
        put_text(writer, (const char *const[]){ __VA_ARGS__ }, \
                 ARRAY_SIZE(((const char *const[]){ __VA_ARGS__ })))

static void put_token(const struct writer *writer) {
        struct input *input = writer->input;
        struct token_text token =
                token_describe(writer->model, take_key(input, &writer->model->tokens));
        char text[TOKEN_TEXT_MAX];

        if (take_chance(input, 8))
                token = (struct token_text){ .fabric = true,
                                             .kind = "ascend",
                                             .segment_size = take_number(input),
                                             .size = take_number(input) };
        REQUIRE(token_format(&token, text) == 0);
        if (take_chance(input, 16))
                take_damage(input, (uint8_t *)text, strlen(text));
        wire_string(writer->out, &(const char *){ text });
}

static uint64_t take_wide_field(struct writer *writer, char field) {
        static const uint64_t modes[] = { 0, 0600, 0640, 0660, 0644, 0666, 0222, 01777 };
        struct input *input = writer->input;

        switch (field) {
        case 'f':
                return take_chance(input, 32) ? take_number(input)
                                              : take_flags(input, writer->shape->flags);
        case 'o':
                return take_mostly_zero(input);
        case 'b':
                return take_buffer(writer);
        case 'v':
                return take_known(writer, &session_of(writer)->openings, &writer->model->versions);
        case 'e':
                return take_known(writer, &session_of(writer)->ends, &writer->model->ends);
        case 'r':
                return take_key(input, &writer->model->residents);
        case 'S':
                return take_key(input, &writer->model->sessions);
        case '1':
                return take_mostly_zero(input) + 1;
        case 'T':
                return take_drafted(writer, PROTO_DRAFT | PROTO_TABLE);
        case 'D':
                return take_drafted(writer, PROTO_DRAFT);
        case 's':
                return take_key(input, &writer->model->segments);
        case 'q':
                return writer->peer->sequence + 1 - take_byte(input) % 4;
        case 'm':
                return TAKE_ONE_OF(input, modes);
        default:
                return take_number(input);
        }
}

static void put_field(struct writer *writer, char field) {
        static const uint32_t ids[] = { UINT32_MAX, 0, 100, 200, 1001, 1002, 1003 };
        struct input *input = writer->input;

        if (field == 'h')
                PUT_TEXT(writer, "", "team", "card", "guarded", "late", "made", "@host",
                         "@ascend:0", "@ascend:1", "1001@host");
        else if (field == 'd')
                PUT_TEXT(writer, "", "", "host", "ascend:0", "ascend:1", "ascend:7");
        else if (field == 'l')
                PUT_TEXT(writer, "", "label");
        else if (field == 'N')
                PUT_TEXT(writer, "net", "cache/1");
        else if (field == 't')
                put_token(writer);
        else if (field == 'w')
                wire_bool(writer->out, &(bool){ !take_chance(input, 4) });
        else if (field == 'W')
                wire_bool(writer->out, &(bool){ take_chance(input, 4) });
        else if (field == 'E')
                wire_u32(writer->out, &(uint32_t){ -(uint32_t)take_mostly_zero(input) });
        else if (field == 'g')
                wire_u16(writer->out, &(uint16_t){ take_tag(input) });
        else if (field == 'u')
                wire_u32(writer->out, &(uint32_t){ TAKE_ONE_OF(input, ids) });
        else if (field == 'i')
                wire_u32(writer->out, &(uint32_t){ take_byte(input) % 8 });
        else if (field == 'c')
                wire_u32(writer->out, &(uint32_t){ (uint32_t)take_number(input) });
        else
                wire_u64(writer->out, &(uint64_t){ take_wide_field(writer, field) });
}

/* Writes the fields up to the next '*', and returns the place of that or of the end. */
static const char *put_fields(struct writer *writer, const char *fields) {
        size_t mark = 0;

        for (; *fields && *fields != '*'; fields++)
                if (*fields == '(')
                        mark = wire_record_open(writer->out);
                else if (*fields == ')')
                        wire_record_close(writer->out, mark);
                else
                        put_field(writer, *fields);
        return fields;
}

static void put_batch(struct writer *writer, const char *fields) {
        static const size_t long_ones[] = { 0, 40, PROTO_BATCH_MAX, PROTO_BATCH_MAX + 1 };
        unsigned choice = take_byte(writer->input);
        bool is_long = choice == 250; /* rarely, since they are slow */
        size_t n = is_long ? TAKE_ONE_OF(writer->input, long_ones) : 1 + choice % 4;
        struct input item = *writer->input;

        for (size_t i = 0; i < n; i++) {
                if (is_long)
                        *writer->input = item;
                put_fields(writer, fields);
        }
}

static struct packet *finish(struct writer writer, struct packet *packet) {
        const char *rest;

        writer.out = &packet->wire;
        rest = put_fields(&writer, writer.shape->fields);
        if (*rest)
                put_batch(&writer, rest + 1);

        if (take_chance(writer.input, 32))
                packet->wire.position -=
                        take_byte(writer.input) % (packet->wire.position - PACKET_HEADER_SIZE + 1);
        REQUIRE(packet_seal(packet) == 0);
        if (take_chance(writer.input, 16))
                take_damage(writer.input, packet->wire.data, packet->wire.position);
        return packet;
}

/* Any row of the daemon's tables, with the records that its decoder reads, and then some damage. */
static struct packet *shape_any_request(struct input *input, struct peer *peer) {
        unsigned choice = take_byte(input);
        const struct request_type *type =
                dispatch_find_type((uint16_t)PACKET_TYPE(choice >> 4, choice & 15));
        struct packet *packet = packet_new(type ? type->packet : PACKET_SYNC, take_tag(input));
        CLEANUP_FREE void *arguments =
                type && type->decoder ? calloc(1, type->decoder->size) : NULL;
        size_t start;

        REQUIRE(packet);
        wire_put(&packet->wire, msg_request, .sequence = ++peer->sequence,
                 .n_notices = peer->n_notices);
        start = packet->wire.position;
        if (arguments)
                type->decoder->read(&packet->wire, arguments);
        wire_put(&packet->wire, msg_number, take_number(input));
        REQUIRE(packet_seal(packet) == 0);
        for (unsigned n = take_byte(input) % 4; n > 0; n--)
                take_damage(input, packet->wire.data + start, packet->wire.position - start);
        return packet;
}

static struct packet *shape_known_request(struct input *input, struct model *model,
                                          struct peer *peer) {
        const struct shape *shape = &TAKE_ONE_OF(input, requests);
        struct packet *packet = packet_new(shape->type, take_tag(input));
        struct msg_request prefix = { .sequence = ++peer->sequence, .n_notices = peer->n_notices };

        REQUIRE(packet);
        /* The repeat of another request, or one that has to wait for notices. */
        if (take_chance(input, 16)) {
                prefix.sequence -= take_byte(input) % 4;
                prefix.n_notices += take_chance(input, 4);
        }
        prefix.wait_usec = take_mostly_zero(input);
        wire_record(&packet->wire, msg_request, &prefix);
        return finish((struct writer){ input, model, peer, shape, NULL, 0 }, packet);
}

void shapes_require_complete(void) {
        for (unsigned type = 0; type <= UINT16_MAX; type++) {
                /* The rig reloads by itself, without files. */
                bool is_missing = dispatch_find_type((uint16_t)type) && type != PACKET_RELOAD;

                for (size_t i = 0; is_missing && i < ARRAY_SIZE(requests); i++)
                        is_missing = requests[i].type != type;
                if (is_missing)
                        fprintf(stderr, "to %s has no shape\n",
                                dispatch_find_type((uint16_t)type)->action);
                REQUIRE(!is_missing);
        }
}

struct packet *shape_request(struct input *input, struct model *model, struct peer *peer) {
        struct input rest = *input;

        if (take_byte(&rest) < 253)
                return shape_known_request(input, model, peer);
        *input = rest;
        return shape_any_request(input, peer);
}

struct packet *shape_notice(struct input *input, struct model *model, struct peer *peer) {
        const struct shape *shape = &TAKE_ONE_OF(input, notices);
        struct packet *packet = packet_new(shape->type, 0);

        REQUIRE(packet);
        wire_put(&packet->wire, msg_number,
                 shape->type == PACKET_CHILD_PID ? 0 : ++peer->n_notices);
        return finish((struct writer){ input, model, peer, shape, NULL, 0 }, packet);
}
