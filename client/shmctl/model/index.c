/* SPDX-License-Identifier: MIT */

/* Walks through an index's weight_map, to open the shards and to check their tensors. */

#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/folder.h"
#include "client/shmctl/model/index.h"

#define SHARD_NAME_MAX 512

/* Leaves @s at the value of the next "weight_map". */
static bool find_weight_map(struct scanner *s) {
        while (scan_member(s)) {
                if (scan_is(s, "weight_map"))
                        return true;
                scan_skip(s);
        }
        return false;
}

bool index_is_recognized(const struct source *file) {
        CLEANUP(scanner_done) struct scanner s;
        struct error ignored;

        scanner_init(&s, file, 0, file->size, &ignored);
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

void index_start(struct index *index, const struct source *file, struct error *error) {
        struct scanner *s = &index->scanner;

        scanner_init(s, file, 0, file->size, error);
        scan_enter(s, '{');
        if (!find_weight_map(s))
                scan_fail(s, -EBADMSG, "it has no \"weight_map\", so it is not a model's index");
        scan_enter(s, '{');
}

bool index_next(struct index *index) {
        struct scanner *s = &index->scanner;

        s->tensor = NULL;
        if (scan_member(s)) {
                scan_take_key(s, index->key, sizeof(index->key));
                index->shard = read_shard_name(s);
                return index->shard;
        }
        if (find_weight_map(s))
                scan_fail(s, -EBADMSG, "\"weight_map\" is a duplicate key");
        scan_end(s);
        return false;
}

void index_done(struct index *index) {
        scanner_done(&index->scanner);
}

/* Among the checkpoint's sources. If it is not there, *@ret is where it belongs. */
static bool find_shard(const struct model *model, size_t folder_length, const char *shard,
                       size_t *ret) {
        size_t low = model->checkpoint.first_source, high = model->sources.n;

        while (low < high) {
                int order;

                *ret = low + (high - low) / 2;
                order = strcmp(shard, model->sources.items[*ret].path + folder_length);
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

int index_add_shards(struct model *model, const struct source *file, size_t folder_length,
                     struct error *error) {
        CLEANUP(index_done) struct index index;
        struct scanner *s = &index.scanner;

        for (index_start(&index, file, error); index_next(&index);) {
                CLEANUP(source_done) struct source shard = { .fd = -1 };
                size_t position;
                int r;

                if (find_shard(model, folder_length, index.shard, &position))
                        continue;
                r = source_open(&shard,
                                xasprintf("%.*s%s", (int)folder_length, file->path, index.shard),
                                error);
                if (r < 0)
                        scan_fail(s, r, "%s%s", r == -ENOENT ? "its shard is missing: " : "",
                                  error->text);
                else
                        s->failed = model_insert_source(model, position, &shard, error);
        }
        if (model->sources.n == model->checkpoint.first_source)
                scan_fail(s, -EBADMSG, "its \"weight_map\" is empty");
        return s->failed;
}

int index_mark_tensors(struct model *model, const struct source *file, size_t folder_length,
                       struct error *error) {
        CLEANUP(index_done) struct index index;

        for (index_start(&index, file, error); index_next(&index);) {
                struct tensor *tensor = NULL;
                size_t source;

                if (find_shard(model, folder_length, index.shard, &source))
                        tensor = model_find_tensor(model, index.key, (uint32_t)source);
                if (!tensor)
                        scan_fail(&index.scanner, -EBADMSG,
                                  "it is missing from %.*s%s, where the index puts it",
                                  (int)folder_length, file->path, index.shard);
                else if (tensor->is_indexed)
                        scan_fail(&index.scanner, -EBADMSG, "it is a duplicate key");
                else
                        tensor->is_indexed = true;
        }
        return index.scanner.failed;
}
