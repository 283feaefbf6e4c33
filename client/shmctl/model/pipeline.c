/* SPDX-License-Identifier: MIT */

/* Reads a pipeline's components, and chooses the weights in each one's folder. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/pipeline.h"
#include "client/shmctl/model/scanner.h"

#define COMPONENTS_MAX 256
#define COMPONENT_NAME_MAX 200

struct component {
        char name[COMPONENT_NAME_MAX + 1];
        char library[64], class[128]; /* "" for a setting, or a component that was left out */
};

struct pipeline {
        const char *root;
        struct component components[COMPONENTS_MAX];
        size_t n_components;
};

/* Leaves @component without a class unless the value is two strings. */
static void read_value(struct scanner *s, struct component *component) {
        size_t n = 0, n_strings = 0;

        if (scan_peek(s) != '[') {
                scan_skip(s);
                return;
        }
        for (scan_enter(s, '['); scan_item(s); n++) {
                if (scan_peek(s) != '"') {
                        scan_skip(s);
                        continue;
                }
                scan_string(s);
                if (!s->failed && n_strings++ == 0)
                        text_copy(component->library, sizeof(component->library), s->text);
                else if (!s->failed)
                        text_copy(component->class, sizeof(component->class), s->text);
        }
        if (n != 2 || n_strings != 2)
                *component->class = '\0';
}

/* It becomes a folder's name, and goes between JSON's quotes as it is. */
static bool is_valid_name(const char *name) {
        return name_stays_in_folder(name) && name[0] != '.' && !strpbrk(name, "/\\\"");
}

static void read_member(struct scanner *s, struct pipeline *pipeline) {
        struct component component = {};
        bool fits = text_copy(component.name, sizeof(component.name), s->text);

        read_value(s, &component);
        for (size_t i = 0; i < pipeline->n_components; i++)
                if (strcmp(pipeline->components[i].name, component.name) == 0)
                        scan_fail(s, -EBADMSG, "\"%s\" is a duplicate key", component.name);
        if (!*component.class || component.name[0] == '_')
                return;
        if (!fits || !is_valid_name(component.name))
                scan_fail(s, -EBADMSG, "its component \"%s\" is not the name of a folder",
                          component.name);
        else if (pipeline->n_components == COMPONENTS_MAX)
                scan_fail(s, -E2BIG, "it has more than %d components", COMPONENTS_MAX);
        else
                pipeline->components[pipeline->n_components++] = component;
}

static int read_components(struct pipeline *pipeline, struct error *error) {
        CLEANUP(source_done) struct source index = { .fd = -1 };
        CLEANUP(scanner_done) struct scanner s = {};
        int r = source_open(&index, path_join(pipeline->root, PIPELINE_INDEX), error);

        if (r < 0)
                return r;
        scanner_init(&s, &index, 0, index.size, error);
        for (scan_enter(&s, '{'); scan_member(&s);)
                read_member(&s, pipeline);
        return scan_end(&s);
}

/* Whether a component of this class is complete without weights. */
static bool needs_no_weights(const struct component *component) {
        static const char *const words[] = { "FeatureExtractor", "Guidance", "Processor",
                                             "Scheduler", "Tokenizer" };

        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
                if (strstr(component->class, words[i]))
                        return true;
        return false;
}

/* Each library looks only for its own names. */
static void ignore_other_library(struct folder *folder, const struct component *component) {
        enum writer own = strcmp(component->library, "diffusers") == 0      ? WRITER_DIFFUSERS
                          : strcmp(component->library, "transformers") == 0 ? WRITER_TRANSFORMERS
                                                                            : WRITER_UNKNOWN;
        bool has_own = false;

        FOLDER_FOREACH (file, folder)
                has_own |= is_model_file(file) && file->writer == own;
        FOLDER_FOREACH (file, folder)
                file->is_ignored = has_own && is_model_file(file) && file->writer != own;
}

static int choose_component(struct choice *choice, const char *root, const char *name,
                            const struct component *component, const char *variant,
                            struct error *error) {
        CLEANUP(folder_done) struct folder folder = {};
        bool has_folder = path_has(root, name);
        /* The first pipelines kept their one model in the root, where diffusers still looks. */
        CLEANUP_FREE char *path = path_join(root, has_folder ? name : "");
        char prefix[NAME_MAX + 2];
        int r;

        if (!has_folder && needs_no_weights(component))
                return 0;
        r = folder_list(&folder, path, error);
        if (r < 0)
                return r;
        ignore_other_library(&folder, component);

        if (!has_folder && (choice->uses_root || !weights_find_variant(&folder, NULL) ||
                            !path_has(root, MODEL_CONFIG)))
                return fail(error, -ENOENT,
                            "%s lacks the folder of its component %s: download it, or load the "
                            "other components' folders one by one",
                            root, name);
        choice->uses_root |= !has_folder;
        if (needs_no_weights(component)
                    ? !weights_find_variant(&folder, NULL)
                    : folder.files.n == 0 && !folder.is_empty && !path_has(path, MODEL_CONFIG))
                return 0;

        /* A variant applies only to the components that have it. */
        if (variant && !weights_find_variant(&folder, variant))
                variant = "";
        snprintf(prefix, sizeof(prefix), "%s/", name);
        return weights_choose(choice, &folder, variant, prefix, error);
}

static int choose_components(struct choice *choice, const struct pipeline *pipeline,
                             const char *variant, struct error *error) {
        int r = 0;

        for (size_t i = 0; r >= 0 && i < pipeline->n_components; i++) {
                const struct component *component = &pipeline->components[i];
                /* A MultiControlNetModel goes on in "controlnet_1", and so on. */
                bool is_list = strncmp(component->class, "Multi", strlen("Multi")) == 0;
                char name[NAME_MAX + 1];
                unsigned n = 0;

                text_copy(name, sizeof(name), component->name);
                do {
                        r = choose_component(choice, pipeline->root, name, component, variant,
                                             error);
                        snprintf(name, sizeof(name), "%s_%u", component->name, ++n);
                } while (r >= 0 && is_list && path_has(pipeline->root, name));
        }
        return r;
}

int pipeline_choose(struct choice *choice, const char *root, const char *variant,
                    struct error *error) {
        struct pipeline pipeline = { .root = root };
        char only_variant[NAME_MAX + 1];
        int r;

        r = read_components(&pipeline, error)
                    ?: choose_components(choice, &pipeline, variant, error);
        if (r >= 0 && !variant && *choice->variant) {
                /* diffusers can load it only when asked for that variant, and then prefers it. */
                text_copy(only_variant, sizeof(only_variant), choice->variant);
                choice_done(choice);
                r = choose_components(choice, &pipeline, only_variant, error);
        }
        if (r < 0)
                return r;
        if (choice->checkpoints.n == 0)
                return fail(error, -ENOENT,
                            "%s: its " PIPELINE_INDEX " names no component with weights", root);
        if (variant && !*choice->variant)
                return fail(error, -ENOENT, "%s has no component with weights of the variant %s",
                            root, variant);
        return 0;
}

int pipeline_check_root(const struct choice *choice, const struct folder *root,
                        struct error *error) {
        if (choice->uses_root || !path_has(root->path, MODEL_CONFIG))
                return 0;
        FOLDER_FOREACH (file, root)
                if (is_model_file(file) && (file->kind == FILE_WHOLE || file->kind == FILE_INDEX))
                        return fail(error, -EINVAL,
                                    "%s holds both the pipeline " PIPELINE_INDEX
                                    " and the model %s: name the one to load",
                                    root->path, file->name);
        return 0;
}
