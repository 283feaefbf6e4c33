/* SPDX-License-Identifier: MIT */

/* Walks through an index's weight_map, to open the shards and to check their tensors. */

#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/folder.h"
#include "client/shmctl/model/index.h"
#include "client/shmctl/model/scanner.h"

#define SHARD_NAME_MAX 512

struct walk {
        /* Is told in which shard the index puts s->tensor. */
        void (*visit)(struct scanner *s, const struct walk *walk, const char *shard);
        struct model *model;
        size_t folder_length;
        index_shard_fn *visit_shard;
        void *userdata;
};

/* Leaves @s at the value of the next "weight_map". */
static bool find_weight_map(struct scanner *s) {
        while (scan_member(s)) {
                if (scan_is(s, "weight_map"))
                        return true;
                scan_skip(s);
        }
        return false;
}

bool index_is_recognized(const struct source *index) {
        CLEANUP(scanner_done) struct scanner s;
        struct error ignored;

        scanner_init(&s, index, 0, index->size, &ignored);
        scan_enter(&s, '{');
        return find_weight_map(&s);
}

static const char *read_shard_name(struct scanner *s) {
        const char *name;

        scan_string(s);
        if (s->failed)
                return NULL;
        for (name = s->text; strncmp(name, "./", 2) == 0;)
                name += 2;
        if (!name_stays_in_folder(name))
                scan_fail(s, -EBADMSG, "its shard \"%.200s\" is not a file in the index's folder",
                          s->text);
        else if (strlen(name) > SHARD_NAME_MAX)
                scan_fail(s, -ENAMETOOLONG, "its shard's name is too long");
        return s->failed ? NULL : name;
}

static int walk_index(const struct source *index, const struct walk *walk, struct error *error) {
        CLEANUP(scanner_done) struct scanner s;
        char key[MODEL_KEY_MAX + 1];

        scanner_init(&s, index, 0, index->size, error);
        scan_enter(&s, '{');
        if (!find_weight_map(&s))
                scan_fail(&s, -EBADMSG, "it has no \"weight_map\", so it is not a model's index");

        for (scan_enter(&s, '{'); scan_member(&s); s.tensor = NULL) {
                const char *shard;

                scan_take_key(&s, key, sizeof(key));
                shard = read_shard_name(&s);
                if (shard)
                        walk->visit(&s, walk, shard);
        }
        if (find_weight_map(&s))
                scan_fail(&s, -EBADMSG, "\"weight_map\" is a duplicate key");
        return scan_end(&s);
}

static void pass_on(struct scanner *s, const struct walk *walk, const char *shard) {
        walk->visit_shard(shard, walk->userdata);
}

int index_visit_shards(const struct source *index, index_shard_fn *visit, void *userdata,
                       struct error *error) {
        return walk_index(index,
                          &(struct walk){ pass_on, .visit_shard = visit, .userdata = userdata },
                          error);
}

/* Among the checkpoint's sources. If it is not there, *@ret is where it belongs. */
static bool find_shard(const struct walk *walk, const char *shard, size_t *ret) {
        size_t low = walk->model->checkpoint.first_source, high = walk->model->sources.n;

        while (low < high) {
                int order;

                *ret = low + (high - low) / 2;
                order = strcmp(shard, walk->model->sources.items[*ret].path + walk->folder_length);
                if (order == 0)
                        return true;
                if (order < 0)
                        high = *ret;
                else
                        low = *ret + 1;
        }
        *ret = low;
        return false;
}

static void add_shard(struct scanner *s, const struct walk *walk, const char *name) {
        CLEANUP(source_done) struct source shard = { .fd = -1 };
        size_t position;

        if (find_shard(walk, name, &position))
                return;
        if (source_open(&shard,
                        xasprintf("%.*s%s", (int)walk->folder_length, s->source->path, name),
                        s->error) < 0)
                scan_fail(s, s->error->code, "%s%s",
                          s->error->code == -ENOENT ? "its shard is missing: " : "",
                          s->error->text);
        else
                s->failed = model_insert_source(walk->model, position, &shard, s->error);
}

int index_add_shards(struct model *model, const struct source *index, size_t folder_length,
                     struct error *error) {
        int r = walk_index(
                index, &(struct walk){ add_shard, model, .folder_length = folder_length }, error);

        if (r >= 0 && model->sources.n == model->checkpoint.first_source)
                return fail(error, -EBADMSG, "%s: its \"weight_map\" is empty", index->path);
        return r;
}

static void mark_tensor(struct scanner *s, const struct walk *walk, const char *shard) {
        struct tensor *tensor = NULL;
        size_t source;

        if (find_shard(walk, shard, &source))
                tensor = model_find_tensor(walk->model, s->tensor, (uint32_t)source);
        if (!tensor)
                scan_fail(s, -EBADMSG, "it is missing from %.*s%s, where the index puts it",
                          (int)walk->folder_length, s->source->path, shard);
        else if (tensor->is_indexed)
                scan_fail(s, -EBADMSG, "it is a duplicate key");
        else
                tensor->is_indexed = true;
}

int index_mark_tensors(struct model *model, const struct source *index, size_t folder_length,
                       struct error *error) {
        return walk_index(
                index, &(struct walk){ mark_tensor, model, .folder_length = folder_length }, error);
}
