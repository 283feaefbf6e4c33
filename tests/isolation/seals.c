/* SPDX-License-Identifier: MIT */

/* A commit is refused before its seals, which cannot be undone, or not at all. */

#include <signal.h>

#include "tests/isolation/users.h"

#define N_BUFFERS 64 /* their ids count as two items against Results= */

TEST(commit_past_a_limit_leaves_the_draft_writable) {
        shmc *c = daemon_connect(DAEMON_START(.config = "[Limits]\nResults=1\n"));
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        shmc_buffer *buffers[N_BUFFERS];

        for (size_t i = 0; i < N_BUFFERS; i++)
                buffers[i] = add_filled(draft, format("%zu", i), 1, 1, NULL);
        ASSERT_FAILS(shmc_set_commit(draft), -EDQUOT, "Results");
        for (size_t i = 0; i < N_BUFFERS; i++)
                fill(buffers[i], 2);
        shmc_set_close(draft);
        shmc_disconnect(c);
}

static struct packet *commit_of_an_empty_set(struct raw *raw) {
        struct packet *packet = raw_request(raw, PACKET_SET_OPEN, 1);
        struct msg_version draft;
        struct msg_buffer table;
        struct msg_grant grant;

        wire_put(&packet->wire, msg_set_open, .heap = "team", .name = "net", .flags = PROTO_BUILD);
        ASSERT_EQ(raw_call(raw, packet), 0);
        wire_record(&raw->reply.payload, msg_grant, &grant);
        wire_record(&raw->reply.payload, msg_version, &draft);

        packet = raw_request(raw, PACKET_SET_ALLOC, 1);
        wire_put(&packet->wire, msg_set_alloc, draft.id, 0, PROTO_TABLE | PROTO_NO_MAP);
        ASSERT_EQ(raw_call(raw, packet), 0);
        wire_record(&raw->reply.payload, msg_grant, &grant);
        wire_record(&raw->reply.payload, msg_buffer, &table);

        packet = raw_request(raw, PACKET_SET_COMMIT, 1);
        wire_put(&packet->wire, msg_commit, draft.id, table.id, 0);
        return packet;
}

TEST(commit_that_is_being_sealed_outlasts_its_access) {
        struct daemon *d = DAEMON_START(.split = true, .config = TEAM_HEAP("team", "0660"));
        struct raw *member = raw_connect_as(MEMBER);
        struct packet *commit = commit_of_an_empty_set(member);
        shmc *c = daemon_connect(d);

        freeze(d->keeper_pid);
        raw_send(member, commit);
        ASSERT_EQ(raw_call(member, raw_request(member, PACKET_SYNC, 2)), 0);
        write_file(d->config_path, TEAM_HEAP("team", "0600"));
        ASSERT_SYS(kill(d->pid, SIGHUP));
        WAIT_UNTIL(heap_info(c, "team").mode == 0600);

        ASSERT_SYS(kill(d->keeper_pid, SIGCONT));
        ASSERT_EQ(raw_next_result(member), 0);
        ASSERT_EQ(count_versions(c, "team", PROTO_VERSION_NEWEST), 1);
        shmc_disconnect(c);
}
