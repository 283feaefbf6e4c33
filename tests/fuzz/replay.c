/* SPDX-License-Identifier: MIT */

/* Stands in for libFuzzer's main(), so that any compiler's build can run a corpus. */

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>

#include "tests/fuzz/fuzz.h"

static void replay(const char *path) {
        CLEANUP_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        CLEANUP_FREE uint8_t *data = NULL;
        struct stat status;

        fprintf(stderr, "%s\n", path);
        REQUIRE(fd >= 0 && fstat(fd, &status) == 0);
        /* Of the exact size, so that a sanitizer sees a read past the end. */
        data = malloc(max_u64((uint64_t)status.st_size, 1));
        REQUIRE(data && read(fd, data, (size_t)status.st_size) == status.st_size);
        LLVMFuzzerTestOneInput(data, (size_t)status.st_size);
}

/* Runs the files that are named, or else corpus/NAME/ for the program fuzz-NAME. */
int main(int argc, char *argv[]) {
        const char *name = strstr(program_invocation_short_name, "fuzz-");
        char pattern[PATH_MAX];
        glob_t corpus;

        for (int i = 1; i < argc; i++)
                replay(argv[i]);
        if (argc > 1)
                return EXIT_SUCCESS;

        REQUIRE(name);
        snprintf(pattern, sizeof(pattern), "%s/%s/*", CORPUS_FOLDER, name + strlen("fuzz-"));
        REQUIRE(glob(pattern, 0, NULL, &corpus) == 0);
        for (size_t i = 0; i < corpus.gl_pathc; i++)
                replay(corpus.gl_pathv[i]);
        globfree(&corpus);
        return EXIT_SUCCESS;
}
