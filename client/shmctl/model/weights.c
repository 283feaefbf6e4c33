/* SPDX-License-Identifier: MIT */

/* Picks the file or index that transformers or diffusers would load from a model's folder. */

#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/index.h"
#include "client/shmctl/model/weights.h"

#define NAMED_WEIGHTS "transformers_weights"
#define ADAPTER_CONFIG "adapter_config.json"

void choice_add(struct choice *choice, char *path, const char *name, const char *prefix) {
        struct checkpoint checkpoint = { path, .folder_length = strlen(path) - strlen(name) };

        text_copy(checkpoint.prefix, sizeof(checkpoint.prefix), prefix);
        ARRAY_APPEND(&choice->checkpoints, checkpoint);
}

void choice_done(struct choice *choice) {
        ARRAY_FOREACH (checkpoint, &choice->checkpoints)
                free(checkpoint->path);
        free(choice->checkpoints.items);
        *choice = (struct choice){};
}

static bool is_variant(const struct weight_file *file, const char *variant) {
        return is_model_file(file) && (!variant || strcasecmp(file->variant, variant) == 0);
}

const struct weight_file *weights_find_variant(const struct folder *folder, const char *variant) {
        FOLDER_FOREACH (file, folder)
                if (is_variant(file, variant))
                        return file;
        return NULL;
}

static void read_weights_name(struct scanner *s, char ret[PATH_MAX]) {
        if (scan_peek(s) == 'n') { /* null */
                scan_skip(s);
                *ret = '\0';
                return;
        }
        if (scan_peek(s) != '"')
                scan_fail(s, -EBADMSG, "its \"" NAMED_WEIGHTS "\" is not a string");
        scan_string(s);
        if (s->failed)
                return;
        if (!text_copy(ret, PATH_MAX, s->text) || !name_stays_in_folder(ret))
                scan_fail(s, -EBADMSG,
                          "its \"" NAMED_WEIGHTS "\", \"%.200s\", is not a file in its folder",
                          ret);
        else if (!has_suffix(ret, ".safetensors") && !has_suffix(ret, ".safetensors.index.json"))
                scan_fail(s, -EBADMSG,
                          "its \"" NAMED_WEIGHTS
                          "\", \"%.200s\", is no .safetensors file and no index of such files",
                          ret);
}

/* Leaves @ret empty if the configuration names no file. */
static int read_config(const char *folder, char ret[PATH_MAX], struct error *error) {
        CLEANUP(source_done) struct source config = { .fd = -1 };
        CLEANUP(scanner_done) struct scanner s = {};
        int r;

        if (!path_has(folder, MODEL_CONFIG))
                return 0;
        r = source_open(&config, path_join(folder, MODEL_CONFIG), error);
        if (r < 0)
                return r;
        scanner_init(&s, &config, 0, config.size, error);
        for (scan_enter(&s, '{'); scan_member(&s);) {
                if (scan_is(&s, NAMED_WEIGHTS))
                        read_weights_name(&s, ret);
                else
                        scan_skip(&s);
        }
        if (*ret && !path_has(folder, ret))
                scan_fail(&s, -ENOENT, "its \"" NAMED_WEIGHTS "\", \"%.200s\", is missing", ret);
        return scan_end(&s);
}

static int refuse_both(const struct folder *folder, const char *one, const char *other,
                       struct error *error) {
        return fail(error, -EINVAL,
                    "%s holds both %s and %s, which are two sets of weights: name the file or "
                    "index to load, or remove the other",
                    folder->path, one, other);
}

static int refuse_shard(const struct folder *folder, const struct weight_file *shard,
                        struct error *error) {
        return fail(error, -ENOENT,
                    "%s holds the shard %s, but its .safetensors.index%s%s.json is missing",
                    folder->path, shard->name, is_model_file(shard) && *shard->variant ? "." : "",
                    is_model_file(shard) ? shard->variant : "");
}

/* Saving one file over a sharded model removes the shards but leaves their index, and some programs
 * write an index of the one file. Neither is a second set of weights. */
static int check_index_has_no_shards(const struct folder *folder, const char *whole,
                                     const char *name, struct error *error) {
        CLEANUP(source_done) struct source file = { .fd = -1 };
        CLEANUP(index_done) struct index index = {};
        CLEANUP_FREE char *other = NULL;
        int r = source_open(&file, path_join(folder->path, name), error);

        if (r >= 0)
                for (index_start(&index, &file, error); index_next(&index);)
                        if (!other && strcmp(index.shard, whole) != 0 &&
                            path_has(folder->path, index.shard))
                                other = xasprintf("%s with its shard %s", name, index.shard);
        if (r < 0 || index.scanner.failed)
                return fail(error, error->code,
                            "%s holds %s beside an index that may be of other weights: %s",
                            folder->path, whole, error->text);
        return other ? refuse_both(folder, whole, other, error) : 0;
}

static const struct weight_file *find_other_variant(const struct folder *folder,
                                                    const char *variant) {
        FOLDER_FOREACH (file, folder)
                if (is_model_file(file) && file->kind != FILE_OTHER_FORMAT &&
                    !is_variant(file, variant))
                        return file;
        return NULL;
}

static int refuse_format(const struct folder *folder, const struct weight_file *file,
                         struct error *error) {
        const struct weight_file *other = find_other_variant(folder, file->variant);

        if (other && *other->variant)
                return fail(error, -ENOENT,
                            "%s has its weights in %s, which must be converted to safetensors; "
                            "--variant=%s loads %s instead",
                            folder->path, file->name, other->variant, other->name);
        return fail(error, -ENOENT,
                    "%s has its weights in %s, which must be converted to safetensors",
                    folder->path, file->name);
}

static int refuse_variant(const struct folder *folder, const char *variant, struct error *error) {
        const struct weight_file *other =
                find_other_variant(folder, variant) ?: weights_find_variant(folder, NULL);

        if (!text_is_empty(variant))
                return fail(error, -ENOENT, "%s has no weights of the variant %s, but has %s",
                            folder->path, variant, other->name);
        return fail(error, -ENOENT, "%s has only weights of another variant, such as %s",
                    folder->path, other->name);
}

/* Among the names that the libraries look for. */
static int choose_model_file(const struct folder *folder, const char *variant,
                             const struct weight_file **ret, struct error *error) {
        const struct weight_file *found[FILE_OTHER_FORMAT + 1] = {};

        FOLDER_FOREACH (file, folder) {
                if (!is_variant(file, variant))
                        continue;
                if (found[file->kind] && (file->kind == FILE_WHOLE || file->kind == FILE_INDEX))
                        return refuse_both(folder, found[file->kind]->name, file->name, error);
                found[file->kind] = found[file->kind] ?: file;
        }

        if (found[FILE_WHOLE] && found[FILE_INDEX] &&
            check_index_has_no_shards(folder, found[FILE_WHOLE]->name, found[FILE_INDEX]->name,
                                      error) < 0)
                return error->code;
        if (found[FILE_WHOLE] && found[FILE_SHARD])
                return refuse_both(folder, found[FILE_WHOLE]->name, found[FILE_SHARD]->name, error);
        *ret = found[FILE_WHOLE] ?: found[FILE_INDEX];
        if (*ret)
                return 0;
        if (found[FILE_SHARD])
                return refuse_shard(folder, found[FILE_SHARD], error);
        return found[FILE_OTHER_FORMAT] ? refuse_format(folder, found[FILE_OTHER_FORMAT], error)
                                        : refuse_variant(folder, variant, error);
}

static int find_default_variant(const struct folder *folder, const char **ret,
                                struct error *error) {
        const struct weight_file *first = weights_find_variant(folder, ""), *second;

        if (!first) {
                first = find_other_variant(folder, "") ?: weights_find_variant(folder, NULL);
                second = find_other_variant(folder, first->variant);
                if (second)
                        return fail(error, -EINVAL,
                                    "%s holds both %s and %s: choose with --variant=%s or "
                                    "--variant=%s",
                                    folder->path, first->name, second->name, first->variant,
                                    second->variant);
        }
        *ret = first->variant;
        return 0;
}

static int ignore_shards(struct folder *folder, const char *index_name, struct error *error) {
        CLEANUP(source_done) struct source file = { .fd = -1 };
        CLEANUP(index_done) struct index index = {};

        if (source_open(&file, path_join(folder->path, index_name), error) < 0)
                return error->code;
        for (index_start(&index, &file, error); index_next(&index);) {
                struct weight_file *shard = folder_find(folder, index.shard);

                if (shard && shard->kind != FILE_INDEX)
                        shard->is_ignored = true;
        }
        return index.scanner.failed;
}

/* In a folder that no library wrote, any name will do if there is no doubt. */
static int choose_only_file(struct folder *folder, const char *variant,
                            const struct weight_file **ret, struct error *error) {
        const struct weight_file *only = NULL;

        FOLDER_FOREACH (file, folder)
                file->is_ignored = file->kind == FILE_OTHER_FORMAT ||
                                   (variant && !name_has_variant(file->name, variant));
        FOLDER_FOREACH (file, folder)
                if (file->kind == FILE_INDEX && ignore_shards(folder, file->name, error) < 0)
                        return error->code;
        FOLDER_FOREACH (file, folder) {
                if (file->kind == FILE_SHARD)
                        return refuse_shard(folder, file, error);
                if (only)
                        return refuse_both(folder, only->name, file->name, error);
                only = file;
        }

        if (!only)
                return fail(
                        error, -ENOENT,
                        "%s holds no .safetensors file%s%s and no index of such files; name the "
                        "subfolder that has the model, or convert weights in other formats",
                        folder->path, variant ? " of the variant " : "", variant ?: "");
        if (path_has(folder->path, MODEL_CONFIG))
                return fail(error, -ENOENT,
                            "%s has a " MODEL_CONFIG " but no model.safetensors, "
                            "diffusion_pytorch_model.safetensors or index of either: if %s is the "
                            "model, name that file",
                            folder->path, only->name);
        *ret = only;
        return 0;
}

static const char *find_adapter(const struct folder *folder) {
        FOLDER_FOREACH (file, folder)
                if (file->writer == WRITER_ADAPTER)
                        return file->name;
        return path_has(folder->path, ADAPTER_CONFIG) ? ADAPTER_CONFIG : NULL;
}

/* Whether the files have the libraries' names. Shards beside an index of another name do not count.
 */
static bool follows_conventions(const struct folder *folder) {
        bool has_shard = false, has_index = false;

        FOLDER_FOREACH (file, folder) {
                if (is_model_file(file) && file->kind != FILE_SHARD)
                        return true;
                has_shard |= is_model_file(file);
                has_index |= file->kind == FILE_INDEX;
        }
        return has_shard && !has_index;
}

static int choose_by_name(struct choice *choice, struct folder *folder, const char *variant,
                          char ret[PATH_MAX], struct error *error) {
        const struct weight_file *file = NULL;
        int r = 0;

        if (follows_conventions(folder)) {
                if (!variant)
                        r = find_default_variant(folder, &variant, error);
                if (r >= 0)
                        r = choose_model_file(folder, variant, &file, error);
        } else if (find_adapter(folder)) {
                return fail(error, -ENOENT,
                            "%s holds an adapter (%s) and no model: load the base model's folder "
                            "or a merged model, or name the adapter's file to load that alone",
                            folder->path, find_adapter(folder));
        } else {
                r = choose_only_file(folder, text_is_empty(variant) ? NULL : variant, &file, error);
        }
        if (r < 0)
                return r;
        if (!text_is_empty(variant))
                text_copy(choice->variant, sizeof(choice->variant), variant);
        text_copy(ret, PATH_MAX, file->name);
        return 0;
}

int weights_choose(struct choice *choice, struct folder *folder, const char *variant,
                   const char *prefix, struct error *error) {
        const char *adapter = find_adapter(folder);
        char name[PATH_MAX] = "";
        int r = read_config(folder->path, name, error);

        if (r >= 0 && !*name)
                r = choose_by_name(choice, folder, variant, name, error);
        if (r < 0)
                return r;
        if (adapter && strcmp(adapter, name) != 0)
                error_format(&choice->warning, -EEXIST,
                             "%s also holds an adapter (%s), which is not applied: the set is the "
                             "base model",
                             folder->path, adapter);
        /* transformers looks for the shards in the model's folder, wherever their index is. */
        choice_add(choice, path_join(folder->path, name), name, prefix);
        return 0;
}
