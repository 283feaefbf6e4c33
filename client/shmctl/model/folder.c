/* SPDX-License-Identifier: MIT */

/* Lists a folder, and reads each weight file's writer, variant and kind from its name. */

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/shmctl/model/folder.h"

#define DIGITS "0123456789"

DEFINE_CLEANUP(DIR *, closedir)

bool has_suffix(const char *name, const char *suffix) {
        size_t length = strlen(name), wanted = strlen(suffix);

        return length >= wanted && strcasecmp(name + length - wanted, suffix) == 0;
}

bool name_is_index(const char *name) {
        return has_suffix(name, ".json") && strcasestr(name, ".index.");
}

bool name_has_variant(const char *name, const char *variant) {
        char infix[NAME_MAX + 1];

        return snprintf(infix, sizeof(infix), ".%s.", variant) < (int)sizeof(infix) &&
               strcasestr(name, infix);
}

bool name_stays_in_folder(const char *name) {
        return !text_is_empty(name) && text_is_printable(name) && name[0] != '/' &&
               strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

char *path_join(const char *folder, const char *name) {
        return xasprintf("%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name);
}

bool path_is_folder(const char *path) {
        struct stat status;

        return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_has(const char *folder, const char *name) {
        CLEANUP_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct stat status;

        return fd >= 0 && fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static void cut(char *start, size_t length) {
        memmove(start, start + length, strlen(start + length) + 1);
}

/* Removes the last ".WORD" that ends @name or that a dot follows. */
static bool cut_word(char *name, const char *word) {
        size_t length = strlen(word);

        for (size_t i = strlen(name); i-- > 0;)
                if (name[i] == '.' && strncasecmp(name + i + 1, word, length) == 0 &&
                    (name[i + 1 + length] == '.' || name[i + 1 + length] == '\0')) {
                        cut(name + i, 1 + length);
                        return true;
                }
        return false;
}

/* Removes "-00001-of-00003", unless that says that there are no others. */
static bool cut_shard_number(char *name) {
        char *of = strcasestr(name, "-of-"), *start = of, *end;

        if (!of || strtoull(of + strlen("-of-"), &end, 10) <= 1)
                return false;
        while (start > name && strchr(DIGITS, start[-1]))
                start--;
        if (start == of)
                return false;
        start -= start > name && start[-1] == '-';
        cut(start, (size_t)(end - start));
        return true;
}

static enum writer find_writer(const char *stem) {
        static const struct {
                const char *stem;
                enum writer writer;
        } stems[] = {
                { "model", WRITER_TRANSFORMERS },
                { "pytorch_model", WRITER_TRANSFORMERS },
                { "tf_model", WRITER_TRANSFORMERS },
                { "flax_model", WRITER_TRANSFORMERS },
                { "diffusion_pytorch_model", WRITER_DIFFUSERS },
                { "diffusion_flax_model", WRITER_DIFFUSERS },
                { "adapter_model", WRITER_ADAPTER },
                { "pytorch_lora_weights", WRITER_ADAPTER },
        };

        for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
                if (strcasecmp(stem, stems[i].stem) == 0)
                        return stems[i].writer;
        return WRITER_UNKNOWN;
}

/*
 * What is left of a name without its format, "index" and shard number is STEM or STEM.VARIANT.
 * That covers every order in which the libraries have written them:
 *
 *   model.fp16.safetensors                   model.safetensors.index.fp16.json
 *   model.fp16-00001-of-00002.safetensors    model.safetensors.fp16.index.json
 *   model-00001-of-00002.fp16.safetensors
 */
static bool parse_name(const char *name, struct weight_file *ret) {
        static const char *const formats[] = { ".safetensors", ".bin",  ".ckpt", ".gguf", ".h5",
                                               ".msgpack",     ".onnx", ".pt",   ".pth" };
        bool is_index = name_is_index(name);
        char rest[NAME_MAX + 1], *variant = rest;
        size_t i;

        text_copy(rest, sizeof(rest), name);
        if (is_index) {
                cut_word(rest, "json");
                cut_word(rest, "index");
        }
        for (i = 0; i < ARRAY_SIZE(formats); i++)
                if ((is_index || has_suffix(rest, formats[i])) && cut_word(rest, formats[i] + 1))
                        break;
        if (i == ARRAY_SIZE(formats))
                return false;

        *ret = (struct weight_file){ .kind = is_index ? FILE_INDEX : FILE_WHOLE };
        if (cut_shard_number(rest) && !is_index)
                ret->kind = FILE_SHARD;
        if (i > 0)
                ret->kind = FILE_OTHER_FORMAT;
        ret->writer = find_writer(strsep(&variant, "."));
        text_copy(ret->name, sizeof(ret->name), name);
        text_copy(ret->variant, sizeof(ret->variant), variant ?: "");
        return true;
}

int folder_list(struct folder *folder, const char *path, struct error *error) {
        CLEANUP(closedirp) DIR *stream = opendir(path);

        if (!stream)
                return fail_errno(error, "cannot open %s: %m", path);
        folder->path = or_exit(strdup(path));
        folder->is_empty = true;

        for (const struct dirent *entry; errno = 0, (entry = readdir(stream));) {
                struct weight_file file;
                struct stat status;

                /* Hidden files include the "._NAME" that macOS leaves beside each file. */
                if (entry->d_name[0] == '.')
                        continue;
                folder->is_empty = false;
                if (!parse_name(entry->d_name, &file) ||
                    (fstatat(dirfd(stream), file.name, &status, 0) == 0 && S_ISDIR(status.st_mode)))
                        continue;
                ARRAY_APPEND(&folder->files, file);
        }
        if (errno != 0)
                return fail_errno(error, "cannot list %s: %m", path);
        ARRAY_SORT(&folder->files, compare_strings);
        return 0;
}

void folder_done(struct folder *folder) {
        free(folder->path);
        free(folder->files.items);
}

struct weight_file *folder_find(const struct folder *folder, const char *name) {
        return ARRAY_SEARCH(&folder->files, name, compare_strings);
}
