/* SPDX-License-Identifier: MIT */

/* A sharded model's index: {"weight_map": {"TENSOR": "SHARD", ...}, ...}. It is read once for the
 * shards and once more to check it against them, so none of it is kept in memory. */

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/reader.h"
#include "client/shmctl/model/scanner.h"

#define SHARD_NAME_MAX 512

/* Is told where the index puts s->tensor. */
typedef void visit_fn(struct scanner *s, struct model *model, const char *shard_path);

/* Leaves @s at the value of the next "weight_map". */
static bool find_weight_map(struct scanner *s) {
        while (scan_member(s)) {
                if (scan_is(s, "weight_map"))
                        return true;
                scan_skip(s);
        }
        return false;
}

static bool is_utf16(const struct source *index) {
        uint8_t start[2];

        return pread(index->fd, start, sizeof(start), 0) == sizeof(start) &&
               (start[0] >= 0xfe || start[0] == 0 || start[1] == 0);
}

bool index_is_recognized(const struct source *index) {
        CLEANUP(scanner_done) struct scanner s;
        struct error ignored;

        scanner_init(&s, index->fd, index->path, 0, index->size, &ignored);
        scan_enter(&s, '{');
        return find_weight_map(&s);
}

/* An index is often a download, and must not make its user publish other files. */
static bool stays_in_folder(const char *name) {
        return name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

/* Beside the index as it was named, because in a download cache it links to another folder. */
static void read_shard_path(struct scanner *s, char ret[PATH_MAX]) {
        int folder_length = (int)(basename(s->path) - s->path);
        const char *name;

        scan_string(s);
        if (s->failed)
                return;
        for (name = s->text; strncmp(name, "./", 2) == 0;)
                name += 2;
        if (text_is_empty(name) || !text_is_printable(name) || !stays_in_folder(name))
                scan_fail(s, -EBADMSG, "its shard \"%.200s\" is not a file in the index's folder",
                          s->text);
        else if (strlen(name) > SHARD_NAME_MAX ||
                 snprintf(ret, PATH_MAX, "%.*s%s", folder_length, s->path, name) >= PATH_MAX)
                scan_fail(s, -ENAMETOOLONG, "its shard's name is too long");
}

static int walk(struct model *model, const struct source *index, visit_fn *visit,
                struct error *error) {
        char key[MODEL_KEY_MAX + 2], path[PATH_MAX]; /* a key that was cut matches none */
        CLEANUP(scanner_done) struct scanner s;

        scanner_init(&s, index->fd, index->path, 0, index->size, error);
        scan_enter(&s, '{');
        if (!find_weight_map(&s))
                scan_fail(&s, -EBADMSG, "it has no \"weight_map\", so it is not a model's index");

        for (scan_enter(&s, '{'); scan_member(&s); s.tensor = NULL) {
                text_copy(key, sizeof(key), s.text);
                s.tensor = key;
                read_shard_path(&s, path);
                if (!s.failed)
                        visit(&s, model, path);
        }
        if (find_weight_map(&s))
                scan_fail(&s, -EBADMSG, "\"weight_map\" is a duplicate key");
        return scan_end(&s);
}

static void add_shard(struct scanner *s, struct model *model, const char *path) {
        CLEANUP(source_done) struct source shard = { .fd = -1 };
        size_t low = 0, high = model->n_sources;

        while (low < high) {
                size_t middle = low + (high - low) / 2;
                int order = strcmp(path, model->sources[middle].path);

                if (order == 0)
                        return;
                if (order < 0)
                        high = middle;
                else
                        low = middle + 1;
        }

        shard.path = strdup(path);
        if (!shard.path)
                s->failed = fail_oom(s->error);
        else if (model->n_sources == MODEL_SOURCES_MAX)
                scan_fail(s, -E2BIG, "its shard is one more than the limit of %d",
                          MODEL_SOURCES_MAX);
        else if (source_open(&shard, s->error) < 0)
                scan_fail(s, s->error->code, "%s%s",
                          s->error->code == -ENOENT ? "its shard is missing: " : "",
                          s->error->text);
        else
                s->failed = model_insert_source(model, low, &shard, s->error);
}

int index_list_shards(struct model *model, const struct source *index, struct error *error) {
        int r;

        if (is_utf16(index))
                return fail(error, -EBADMSG, "%s is not UTF-8: if it is UTF-16, save it as UTF-8",
                            index->path);
        r = walk(model, index, add_shard, error);
        if (r >= 0 && model->n_sources == 0)
                return fail(error, -EBADMSG, "%s: its \"weight_map\" is empty", index->path);
        return r;
}

static void verify_tensor(struct scanner *s, struct model *model, const char *path) {
        struct tensor *tensor = model_find_tensor(model, s->tensor);

        if (tensor && tensor->is_indexed)
                scan_fail(s, -EBADMSG, "it is a duplicate key");
        else if (!tensor || strcmp(model->sources[tensor->source].path, path) != 0)
                scan_fail(s, -EBADMSG, "it is missing from %s, where the index puts it", path);
        else
                tensor->is_indexed = true;
}

int index_verify(struct model *model, const struct source *index, struct error *error) {
        return walk(model, index, verify_tensor, error);
}
