/* SPDX-License-Identifier: MIT */

/* Merges the files' __metadata__. It is sorted so that unchanged files can be recognised, since
 * safetensors writes it in another order every time. */

#include <string.h>

#include "client/shmctl/model/model.h"

static int compare_pairs(const void *a, const void *b) {
        const struct pair *x = a, *y = b;

        return strcmp(x->key, y->key) ?: compare_u32(&x->source, &y->source);
}

static char *append_pair(char *end, const struct pair *pair) {
        const char *const parts[] = { "\"", pair->key, "\":\"", pair->value, "\"" };

        for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
                end = stpcpy(end, parts[i]);
        return end;
}

int model_merge_metadata(struct model *model, struct error *error) {
        const struct pair *kept = NULL;
        char *end;

        if (!model->has_metadata)
                return 0;
        model->metadata = or_exit(
                malloc(sizeof("{}") + model->pairs_size + model->pairs.n * strlen("\"\":\"\",")));
        ARRAY_SORT(&model->pairs, compare_pairs);

        end = stpcpy(model->metadata, "{");
        ARRAY_FOREACH (pair, &model->pairs) {
                const char *path = model->sources.items[pair->source].path;

                if (!kept || strcmp(kept->key, pair->key) != 0) {
                        end = append_pair(stpcpy(end, kept ? "," : ""), pair);
                        kept = pair;
                } else if (pair[-1].source == pair->source) {
                        return fail(error, -EBADMSG,
                                    "%s: \"%.200s\" is a duplicate key in " METADATA_KEY, path,
                                    pair->key);
                } else if (strcmp(kept->value, pair->value) != 0 &&
                           model->metadata_warning.code == 0) {
                        error_format(&model->metadata_warning, -EEXIST,
                                     "%s has another \"%.200s\" in its " METADATA_KEY
                                     " than %s; where shards differ, the first one's value is kept",
                                     path, pair->key, model->sources.items[kept->source].path);
                }
        }
        stpcpy(end, "}");

        while (model->pairs.n > 0)
                free(model->pairs.items[--model->pairs.n].key);
        return 0;
}
