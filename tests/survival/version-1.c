/* SPDX-License-Identifier: MIT */

/*
 * version-1/state is a saved state that shmd's first release wrote, and every later one must open
 * it whole. It is never written again. version-1/keeper says how it was made and lists what the
 * keeper held beside it, and version-1/contents lists what a client then finds.
 */

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/text.h"
#include "daemon/keeper/protocol.h"
#include "daemon/state/file.h"
#include "tests/support/sets.h"
#include "tests/survival/rig.h"

#define FOLDER "tests/survival/version-1/"
#define N_ENTRY_TYPES 13
#define WORDS_MAX 6
#define LINES_MAX 64

struct line {
        const char *words[WORDS_MAX];
        int lifeline;
};

static struct line lines[LINES_MAX];
static const char *found = "";

static void read_lines(void) {
        char *text = read_file(source_path(FOLDER "keeper")), *rest;

        for (struct line *line = lines; (rest = strsep(&text, "\n"));) {
                if (*rest == '#' || !*rest)
                        continue;
                ASSERT(line < lines + LINES_MAX - 1, "there are too many lines");
                for (size_t i = 0; i < WORDS_MAX; i++)
                        line->words[i] = strsep(&rest, " ");
                line++;
        }
}

/* The next line after @line, or the first, that starts with @kind. */
static struct line *next_line(struct line *line, const char *kind) {
        for (line = line ? line + 1 : lines; line->words[0]; line++)
                if (strcmp(line->words[0], kind) == 0)
                        return line;
        return NULL;
}

static uint64_t number(const struct line *line, size_t index) {
        uint64_t value = 0;

        ASSERT_EQ(parse_u64(line->words[index], &value), 0);
        return value;
}

static int copy_of_state(void) {
        CLEANUP_CLOSE int file =
                ASSERT_SYS(open(source_path(FOLDER "state"), O_RDONLY | O_CLOEXEC));
        int fd = ASSERT_SYS(memfd_create("shmd-state", MFD_CLOEXEC));

        ASSERT_SYS(sendfile(fd, file, NULL, MIB));
        return fd;
}

static void add_segment(struct raw *raw, const struct line *line) {
        const char *hex = line->words[4];
        struct packet *request = request_for_keeper(raw, KEEPER_CREATE);

        wire_put(&request->wire, keeper_create, .segment = number(line, 1), .size = number(line, 2),
                 .device = line->words[3], .wants_handle = hex != NULL, .sealable = hex != NULL);
        ASSERT(call_keeper(raw, request) == 0, "%s", raw->result.text);
        for (size_t i = 0; hex && hex[2 * i]; i++) {
                uint8_t byte = (uint8_t)strtoul((char[3]){ hex[2 * i], hex[2 * i + 1] }, NULL, 16);

                ASSERT_EQ(pwrite(raw->reply.fds.fds[0], &byte, 1, (off_t)i), 1);
        }
}

static void add_client(struct raw *raw, struct line *line) {
        struct packet *request = request_for_keeper(raw, KEEPER_ADD_CLIENT);
        int pair[2];

        ASSERT_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair));
        wire_put(&request->wire, msg_number, number(line, 1));
        ASSERT_EQ(packet_add_fd(request, pair[0]), 0); /* in place of its connection */
        ASSERT_EQ(packet_add_fd(request, pair[0]), 0);
        ASSERT_EQ(call_keeper(raw, request), 0);
        close(pair[0]);
        line->lifeline = pair[1];
}

static void wait_for_card(struct raw *raw) {
        struct keeper_device device = { .name = "" };

        while (strcmp(device.name, "ascend:0") != 0 || device.state != PROTO_DEVICE_READY) {
                ASSERT(raw_receive(raw), "the keeper has hung up");
                device.name = "";
                if (raw->reply.header.type == KEEPER_DEVICE)
                        wire_record(&raw->reply.payload, keeper_device, &device);
        }
}

/* Plays the front end of that release. */
static void fill_keeper(const struct daemon *d) {
        CLEANUP_CLOSE int state = copy_of_state();
        struct raw *raw = raw_open(d->keeper_socket);
        struct packet *request;

        ASSERT(raw_send(raw, proto_greeting(KEEPER_MAGIC, 1, 1, NULL)), "the keeper has hung up");
        wait_for_card(raw);
        for (struct line *line = NULL; (line = next_line(line, "segment"));)
                add_segment(raw, line);
        for (struct line *line = NULL; (line = next_line(line, "client"));)
                add_client(raw, line);
        request = request_for_keeper(raw, KEEPER_STORE_STATE);
        ASSERT_EQ(packet_add_fd(request, state), 0);
        ASSERT_EQ(call_keeper(raw, request), 0);
        raw_close(raw);
}

#define SAY(template, ...) (found = format("%s" template "\n", found, ##__VA_ARGS__))

static void say_holders(const struct msg_holder holders[], size_t n) {
        for (size_t i = 0; i < n; i++)
                SAY("  held by %s: %u writable, %u read-only", holders[i].name,
                    holders[i].n_writable, holders[i].n_read_only);
}

static int say_heap(const struct msg_heap *heap, void *userdata) {
        /* An own heap's limit depends on the machine. */
        SAY("heap %s on %s: flags %#" PRIx64 ", %u:%u %04o, %" PRIu64 " buffers, %" PRIu64
            " used, %" PRIu64 " reserved, up to %s",
            heap->name, heap->device, heap->flags, heap->uid, heap->gid, heap->mode,
            heap->n_buffers, heap->used, heap->reserved,
            strchr(heap->name, '@') ? "the quota" : SIZE_TEXT(heap->max_size));
        return 0;
}

static int say_client(const struct msg_client *client, void *userdata) {
        if (!client->connected)
                SAY("client %s: pid %u, user %u, %" PRIu64 " buffers", client->name, client->pid,
                    client->uid, client->n_buffers);
        return 0;
}

static int say_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                      void *userdata) {
        SAY("buffer %" PRIu64 " \"%s\" in %s: %" PRIu64 " bytes at %" PRIu64 " of %" PRIu64
            ", flags %#" PRIx64 ", by pid %u, %u tokens, %u holding, set \"%s\"",
            row->id, row->label, row->heap, row->size, row->offset, row->segment, row->flags,
            row->allocator_pid, row->n_tokens, row->n_holding_tokens, row->set);
        say_holders(holders, row->n_listed);
        return 0;
}

static int say_set(const struct msg_set_row *row, const struct msg_holder holders[],
                   void *userdata) {
        static const char *const states[] = { "draft", "newest", "old" };

        SAY("set %s in %s, %s %" PRIu64 " \"%s\": %" PRIu64 " bytes, %" PRIu64 " entries, %s",
            row->name, row->heap, states[row->state], row->version, row->fingerprint, row->size,
            row->n_entries, row->writable ? "writable" : "read-only");
        say_holders(holders, row->n_listed);
        return 0;
}

static void say_entries(shmc *c) {
        shmc_set *s = OPEN_VERSION(c, "model", .heap = "cards", .flags = SHMC_NO_MAP);

        for (size_t i = 0; i < shmc_set_count(s); i++) {
                const struct shmc_entry *entry = shmc_set_entry(s, i);

                SAY("entry %s: %" PRIu64 " bytes at %" PRIu64 " of %" PRIu64 ", meta \"%s\"",
                    entry->key, entry->size, entry->offset, shmc_buffer_id(entry->buffer),
                    entry->meta);
        }
        shmc_set_close(s);
}

static void say_import(shmc *c, const struct line *line) {
        shmc_buffer *b = NULL;
        int r = shmc_import(c, line->words[2], SHMC_OPTIONS(import, .flags = SHMC_NO_MAP), &b);

        if (r < 0)
                SAY("token %s: %s", line->words[1], errno_name(r));
        else
                SAY("token %s: %" PRIu64 ", %s", line->words[1], shmc_buffer_id(b),
                    shmc_buffer_flags(b) & SHMC_READ_ONLY ? "read-only" : "writable");
        shmc_release(b);
}

/* The token has been used, so only the receipt can make this succeed. */
static void repeat_import(const struct daemon *d, const struct line *line) {
        struct raw *raw = raw_open(d->socket);
        struct packet *request;

        ASSERT_EQ(raw_hello(raw, RAW_VERSIONS,
                            (struct msg_hello){ number(line, 1), number(line, 2), "consumer" }),
                  0);
        ASSERT_EQ(raw->welcome.session, number(line, 1));
        raw->sequence = number(line, 3) - 1;
        request = raw_request(raw, PACKET_IMPORT, 1);
        wire_put(&request->wire, msg_import, .flags = PROTO_NO_MAP);
        wire_put(&request->wire, msg_text, line->words[4]);
        ASSERT_EQ(raw_call(raw, request), 0);
        raw_close(raw);
}

TEST(state_of_version_1_opens_whole) {
        struct daemon *d = DAEMON_NEW(.model = "910c", .split = true, .log_level = "warning",
                                      .config = "[Heap configured]\nMaxSize=32M\nMode=0660\n"
                                                "Owner=4711\nGroup=4712\n");
        shmc *c;

        read_lines();
        ASSERT_EQ(try_start_keeper(d), 0);
        fill_keeper(d);
        c = daemon_connect(daemon_start(d));

        ASSERT_OK(inspect_heaps(c, say_heap, NULL));
        ASSERT_OK(inspect_clients(c, say_client, NULL));
        ASSERT_OK(inspect_buffers(c, NULL, say_buffer, NULL));
        ASSERT_OK(inspect_sets(c, NULL, say_set, NULL));
        say_entries(c);
        for (struct line *line = NULL; (line = next_line(line, "token"));)
                say_import(c, line);
        if (geteuid() == 0) /* as its clients were */
                repeat_import(d, next_line(NULL, "repeat"));

        SAY("\nonce its clients have gone:");
        for (struct line *line = NULL; (line = next_line(line, "client"));)
                close(line->lifeline);
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
        ASSERT_OK(inspect_buffers(c, NULL, say_buffer, NULL));
        ASSERT_OK(inspect_sets(c, NULL, say_set, NULL));

        ASSERT(strcmp(found, read_file(source_path(FOLDER "contents"))) == 0,
               "this is not what " FOLDER "contents says:\n%s", found);
        ASSERT(!*daemon_log(d), "shmd has complained");
        shmc_disconnect(c);
}

static int note_type(struct wire *entry, void *userdata, struct error *error) {
        uint16_t type = 0;

        wire_record_open(entry);
        wire_u16(entry, &type);
        *(uint64_t *)userdata |= UINT64_C(1) << type;
        return 0;
}

TEST(state_of_version_1_has_every_type_of_entry) {
        CLEANUP(state_file_close) struct state_file file = STATE_FILE_NONE;
        struct error error;
        uint64_t types = 0;

        ASSERT(state_file_open(copy_of_state(), &file, &error) == 0 &&
                       state_file_replay(&file, note_type, &types, &error) == 0,
               "%s", error.text);
        ASSERT_EQ(types >> 1, (1 << N_ENTRY_TYPES) - 1);
}
