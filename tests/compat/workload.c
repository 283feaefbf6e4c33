/* SPDX-License-Identifier: MIT */

/*
 * A client for takeover.sh, built against the released header. It answers each line as the holder
 * does. A SEED is a number that names a buffer or a set, and decides its contents.
 *
 *   alloc SEED HEAP FLAGS SIZE N   a batch of N, with the seeds from SEED on
 *   import SEED TOKEN FLAGS        checks the contents, and keeps the reference
 *   export SEED - FLAGS TTL        gives a token
 *   revoke SEED TOKEN
 *   open SEED HEAP/NAME FLAGS      fills a draft or checks a version, and keeps it
 *   commit SEED, suspend SEED
 *   resume SEED - FLAGS NEW-SEED
 *   release SEED                   or closes
 *   verify                         checks all that it keeps, and that the daemon knows of it
 *   fork, join                     at the latter, the child checks its host buffers
 */

#include <fcntl.h>
#include <inttypes.h>
#include <shmclient.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/util.h"

#define SEEDS_MAX 10000
/* For the new library only. The released header lacks them. */
#define NO_INHERIT (1 << 15)
#define NO_SYNC (1 << 16)

struct command {
        char verb[16], text[SHMC_TOKEN_MAX];
        uint64_t seed, flags, number, n;
};

static const struct {
        const char *key, *meta;
        uint64_t size;
} entries[] = {
        { "weight", "{\"dtype\":\"U8\",\"shape\":[3000001]}", 3000001 },
        { "bias", "", 4097 },
};

static struct kept {
        shmc_buffer *buffer;
        shmc_set *set;
        bool is_suspended;
} kept[SEEDS_MAX];

static shmc *connection;
static int to_child = -1;
static char result[SHMC_TOKEN_MAX];

static uint64_t parse_flags(const char *text) {
        static const struct {
                const char *word;
                uint64_t flag;
        } words[] = {
                { "zero", SHMC_ZERO },           { "populate", SHMC_POPULATE },
                { "dedicated", SHMC_DEDICATED }, { "guard", SHMC_GUARD },
                { "front", SHMC_GUARD_FRONT },   { "read-only", SHMC_READ_ONLY },
                { "hold", SHMC_HOLD },           { "once", SHMC_ONCE },
                { "any-user", SHMC_ANY_USER },   { "build", SHMC_BUILD },
                { "fabric", SHMC_FABRIC },       { "no-inherit", NO_INHERIT },
                { "no-sync", NO_SYNC },          { "replace", SHMC_REPLACE },
                { "writable", SHMC_WRITABLE },
        };
        uint64_t flags = 0;

        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                if (strstr(text, words[i].word))
                        flags |= words[i].flag;
        return flags;
}

/* Seed 0 gives zeroes. */
static uint8_t byte_at(uint64_t seed, uint64_t offset) {
        return (uint8_t)(seed * (offset + 1) * 0x9e3779b97f4a7c15 >> 56);
}

static int fill(shmc_buffer *b, uint64_t size, uint64_t seed) {
        CLEANUP_FREE uint8_t *bytes = malloc(size + 1);

        if (!bytes)
                return -ENOMEM;
        for (uint64_t i = 0; i < size; i++)
                bytes[i] = byte_at(seed, i);
        return shmc_write(b, 0, bytes, size);
}

static int compare_bytes(const uint8_t *bytes, uint64_t size, uint64_t seed) {
        for (uint64_t i = 0; i < size; i++)
                if (bytes[i] != byte_at(seed, i)) {
                        fprintf(stderr, "workload: byte %" PRIu64 " of %" PRIu64 " is wrong\n", i,
                                seed);
                        return -EBADMSG;
                }
        return 0;
}

static int compare(shmc_buffer *b, uint64_t size, uint64_t seed) {
        CLEANUP_FREE uint8_t *bytes = calloc(1, size + 1);

        return bytes ? shmc_read(b, 0, bytes, size) ?: compare_bytes(bytes, size, seed) : -ENOMEM;
}

static int verify_buffer(shmc_buffer *b, uint64_t seed) {
        char token[SHMC_TOKEN_MAX];

        return compare(b, shmc_buffer_size(b), seed)
                       ?: shmc_check(b)
                       ?: shmc_export(b, NULL, token)
                       ?: shmc_revoke(connection, token);
}

static int verify_set(shmc_set *s, uint64_t seed) {
        int r = shmc_set_count(s) == ARRAY_SIZE(entries) ? 0 : -EBADMSG;

        for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(entries); i++) {
                const struct shmc_entry *entry = shmc_set_find(s, entries[i].key);

                if (!entry || entry->size != entries[i].size ||
                    strcmp(entry->meta, entries[i].meta) != 0)
                        return -EBADMSG;
                r = compare(entry->buffer, entry->size, seed + i * SEEDS_MAX);
        }
        return r;
}

static int verify(void) {
        int r = shmc_sync(connection);

        for (size_t seed = 0; r >= 0 && seed < SEEDS_MAX; seed++)
                if (kept[seed].buffer)
                        r = verify_buffer(kept[seed].buffer, seed);
                else if (kept[seed].set && !kept[seed].is_suspended)
                        r = verify_set(kept[seed].set, seed);
        return r;
}

static int start_child(void) {
        int ends[2], status;
        pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();

        if (child < 0)
                return negative_errno();
        close(ends[child == 0]);
        to_child = ends[1];
        if (child > 0)
                return 0;

        prctl(PR_SET_DUMPABLE, 0);
        status = (int)read(ends[0], &(char){ 0 }, 1);
        for (size_t seed = 0; seed < SEEDS_MAX; seed++) {
                shmc_buffer *b = kept[seed].buffer;

                if (b && !(shmc_buffer_flags(b) & NO_INHERIT) &&
                    strcmp(shmc_buffer_device(b), "host") == 0)
                        status |= compare_bytes(shmc_buffer_address(b), shmc_buffer_size(b), seed);
        }
        _exit(status != 0);
}

static int join_child(void) {
        int status;

        closep(&to_child);
        if (wait(&status) < 0)
                return negative_errno();
        return WIFSIGNALED(status) ? -EFAULT : status != 0 ? -EBADMSG : 0;
}

static int allocate(const struct command *command) {
        shmc_buffer *buffers[SHMC_BATCH_MAX];
        uint64_t sizes[SHMC_BATCH_MAX] = {};
        int r;

        if (command->n > min_u64(SHMC_BATCH_MAX, SEEDS_MAX - command->seed))
                return -E2BIG;
        for (size_t i = 0; i < command->n; i++)
                sizes[i] = command->number + i;
        r = shmc_alloc_many(
                connection, command->n, sizes,
                SHMC_OPTIONS(alloc, .heap = command->text, .flags = command->flags, .label = "é"),
                buffers);
        for (size_t i = 0; r >= 0 && i < command->n; i++) {
                kept[command->seed + i].buffer = buffers[i];
                if (command->flags & (SHMC_ZERO | SHMC_DEDICATED))
                        r = compare(buffers[i], sizes[i], 0);
                if (r >= 0)
                        r = fill(buffers[i], sizes[i], command->seed + i);
        }
        return r;
}

static int open_set(struct command *command, shmc_set **ret) {
        char *name = command->text, *heap = strsep(&name, "/");
        int r = shmc_set_open(
                connection, name,
                SHMC_OPTIONS(set, .heap = heap, .flags = command->flags, .fingerprint = "print"),
                ret);
        bool is_draft = r == 1;

        for (size_t i = 0; is_draft && r >= 0 && i < ARRAY_SIZE(entries); i++) {
                shmc_buffer *b;

                r = shmc_set_alloc(*ret, entries[i].size, &b)
                            ?: fill(b, entries[i].size, command->seed + i * SEEDS_MAX)
                            ?: shmc_set_add(*ret, entries[i].key, b, 0, entries[i].size,
                                            entries[i].meta);
        }
        snprintf(result, sizeof(result), "%s", is_draft ? "draft" : "version");
        return r < 0 ? r : verify_set(*ret, command->seed);
}

static int resume(const struct command *command, struct kept *it) {
        int r = command->number < SEEDS_MAX
                        ? shmc_set_resume(it->set, SHMC_OPTIONS(set, .flags = command->flags))
                        : -E2BIG;

        if (r < 0)
                return r;
        kept[command->number] = (struct kept){ .set = TAKE(it->set) };
        return verify_set(kept[command->number].set, command->number);
}

static int obey(struct command *command) {
        struct kept *it = &kept[command->seed];
        const char *verb = command->verb;

        if (strcmp(verb, "alloc") == 0)
                return allocate(command);
        if (strcmp(verb, "import") == 0)
                return shmc_import(connection, command->text,
                                   SHMC_OPTIONS(import, .flags = command->flags), &it->buffer)
                               ?: verify_buffer(it->buffer, command->seed);
        if (strcmp(verb, "export") == 0)
                return shmc_export(
                        it->buffer,
                        SHMC_OPTIONS(export, .flags = command->flags, .ttl_usec = command->number),
                        result);
        if (strcmp(verb, "revoke") == 0)
                return shmc_revoke(connection, command->text);
        if (strcmp(verb, "open") == 0)
                return open_set(command, &it->set);
        if (strcmp(verb, "commit") == 0)
                return shmc_set_commit(it->set);
        if (strcmp(verb, "suspend") == 0) {
                it->is_suspended = true;
                return shmc_set_suspend(it->set);
        }
        if (strcmp(verb, "resume") == 0)
                return resume(command, it);
        if (strcmp(verb, "release") == 0) {
                *it = (struct kept){ shmc_release(it->buffer), shmc_set_close(it->set) };
                return shmc_sync(connection);
        }
        if (strcmp(verb, "verify") == 0)
                return verify();
        if (strcmp(verb, "fork") == 0)
                return start_child();
        return strcmp(verb, "join") == 0 ? join_child() : -ENOSYS;
}

static uint64_t next_number(char **line) {
        return strtoull(strsep(line, " \n") ?: "", NULL, 10);
}

static struct command parse(char *line) {
        struct command command = {};

        snprintf(command.verb, sizeof(command.verb), "%s", strsep(&line, " \n"));
        command.seed = next_number(&line) % SEEDS_MAX;
        snprintf(command.text, sizeof(command.text), "%s", strsep(&line, " \n") ?: "");
        command.flags = parse_flags(strsep(&line, " \n") ?: "");
        command.number = next_number(&line);
        command.n = next_number(&line);
        return command;
}

int main(void) {
        char line[2 * SHMC_TOKEN_MAX];

        if (shmc_connect(NULL, &connection) < 0) {
                fprintf(stderr, "workload: %s\n", shmc_last_error());
                return EXIT_FAILURE;
        }
        while (fgets(line, sizeof(line), stdin)) {
                struct command command = parse(line);
                int r;

                result[0] = '\0';
                r = obey(&command);
                printf("%s %s\n", r < 0 ? strerrorname_np(-r) : "ok",
                       r < 0 ? shmc_last_error() : result);
                fflush(stdout);
        }
        return EXIT_SUCCESS;
}
