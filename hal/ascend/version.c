/* SPDX-License-Identifier: MIT */

/* Reads the driver's version.info, and tells its generation. */

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "hal/ascend/version.h"

#define LINES_MAX 100
#define FIELD_DIGITS_MAX 4

/* Orders the C, SPC and B fields, each of which fits 16 bits. */
#define RELEASE(c, spc, b) ((uint64_t)(c) << 32 | (uint64_t)(spc) << 16 | (uint64_t)(b))

DEFINE_CLEANUP(FILE *, fclose)

/* Reads @key and its number, and moves past them. */
static bool scan_field(const char **text, const char *key, unsigned *ret) {
        size_t n_digits, length = strlen(key);

        if (strncmp(*text, key, length) != 0)
                return false;
        n_digits = strspn(*text + length, "0123456789");
        if (n_digits == 0 || n_digits > FIELD_DIGITS_MAX)
                return false;
        *ret = (unsigned)strtoul(*text + length, NULL, 10);
        *text += length + n_digits;
        return true;
}

int ascend_generation(const char *inner_version) {
        static const uint64_t first_releases[] = {
                RELEASE(18, 0, 100),
                RELEASE(19, 109, 220),
                RELEASE(21, 0, 35),
                RELEASE(23, 5, 219),
        };
        const char *p = inner_version;
        unsigned v, r, c, spc = 0, b;
        int generation = 0;

        if (!scan_field(&p, "V", &v) || !scan_field(&p, "R", &r) || !scan_field(&p, "C", &c))
                return -EINVAL;
        scan_field(&p, "SPC", &spc);
        if (!scan_field(&p, "B", &b) || v != 100 || r != 1)
                return -EINVAL;

        /* The vendor started again at C10 with release 26.0. */
        if (RELEASE(c, spc, b) >= RELEASE(10, 0, 1) && RELEASE(c, spc, b) < RELEASE(14, 0, 999))
                return 4;
        for (size_t i = 0; i < ARRAY_SIZE(first_releases); i++)
                generation += RELEASE(c, spc, b) >= first_releases[i];
        return generation;
}

/* The library is installed as driver/lib64/driver/libascend_hal.so, and the file in driver/. */
static FILE *open_near(const char *library) {
        static const char *const steps[] = { "", "/..", "/../.." };
        const char *slash = library ? strrchr(library, '/') : NULL;
        FILE *file = NULL;

        for (size_t i = 0; slash && !file && i < ARRAY_SIZE(steps); i++) {
                char path[PATH_MAX];

                if (snprintf(path, sizeof(path), "%.*s%s/version.info", (int)(slash - library),
                             library, steps[i]) < PATH_MAX)
                        file = fopen(path, "re");
        }
        return file;
}

static const char *value_of(const char *line, const char *key) {
        return strncmp(line, key, strlen(key)) == 0 ? line + strlen(key) : NULL;
}

void ascend_describe_driver(const char *hal_path, char ret[HAL_NAME_MAX]) {
        static const char *const generations[] = { "before V1", "V1", "V2", "V3", "V4" };
        CLEANUP_FREE char *link_target = realpath(hal_path, NULL);
        CLEANUP(fclosep) FILE *file = open_near(hal_path) ?: open_near(link_target);
        char line[512], version[40] = "unknown";
        int generation = -EINVAL;

        for (unsigned i = 0; file && i < LINES_MAX && fgets(line, sizeof(line), file); i++) {
                const char *outer = value_of(line, "Version=");
                const char *inner = value_of(line, "Innerversion=");

                line[strcspn(line, "\r\n")] = '\0';
                if (!text_is_empty(outer))
                        text_copy(version, sizeof(version), outer);
                if (inner)
                        generation = ascend_generation(inner);
        }

        text_sanitize(version);
        snprintf(ret, HAL_NAME_MAX, "%s (%s)", version,
                 generation < 0 ? "generation unknown" : generations[generation]);
}
