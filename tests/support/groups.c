/* SPDX-License-Identifier: MIT */

/* Runs commits in threads. */

#include <poll.h>

#include "base/text.h"
#include "client/lib/request/call.h"
#include "tests/support/groups.h"

static void *run_commit(void *argument) {
        struct commit *commit = argument;

        commit->result = shmc_set_commit(commit->draft);
        if (commit->result < 0)
                text_copy(commit->sentence, sizeof(commit->sentence), shmc_last_error());
        return NULL;
}

struct commit *commit_start(shmc_set *draft) {
        struct commit *commit = test_alloc(sizeof(*commit));

        commit->draft = draft;
        ASSERT_EQ(pthread_create(&commit->thread, NULL, run_commit, commit), 0);
        return commit;
}

static size_t count_sent_commits(shmc *c) {
        LOCKED(&c->lock);
        size_t n = 0;

        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++)
                n += c->slots[tag].awaited_on == c->socket_number && c->slots[tag].call &&
                     c->slots[tag].call->type == PACKET_SET_COMMIT;
        return n;
}

struct commit *commit_start_waiting(shmc_set *draft, shmc *c) {
        size_t before = count_sent_commits(c);
        struct commit *commit = commit_start(draft);

        WAIT_UNTIL(count_sent_commits(c) > before);
        ASSERT_OK(shmc_sync(c));
        return commit;
}

int commit_join(struct commit *commit) {
        ASSERT_EQ(pthread_join(commit->thread, NULL), 0);
        return commit->result;
}

uint64_t commit_together(shmc_set *const drafts[], size_t n) {
        struct commit **commits = test_alloc(n * sizeof(struct commit *));

        for (size_t i = 0; i < n; i++)
                commits[i] = commit_start(drafts[i]);
        for (size_t i = 0; i < n; i++) {
                ASSERT(commit_join(commits[i]) == 0, "member %zu: %s", i, commits[i]->sentence);
                ASSERT_EQ(shmc_set_version(drafts[i]), shmc_set_version(drafts[0]));
        }
        return shmc_set_version(drafts[0]);
}

bool fd_is_readable(int fd) {
        return ASSERT_SYS(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0)) > 0;
}
