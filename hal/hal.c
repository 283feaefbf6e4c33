/* SPDX-License-Identifier: MIT */

/* Parses and formats the names of devices. */

#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "hal/hal.h"

#define NUMBER_MAX 65535

#define KIND_NAME(name) #name,
#define KIND_WORD(name) " " #name
static const char *const kind_names[] = { HAL_KINDS(KIND_NAME) };

const char *hal_kind_name(size_t kind) {
        return kind_names[kind];
}

int hal_kind_find(const char *name, size_t length) {
        for (size_t kind = 0; kind < ARRAY_SIZE(kind_names); kind++)
                if (strlen(kind_names[kind]) == length &&
                    memcmp(kind_names[kind], name, length) == 0)
                        return (int)kind;
        return -ENODEV;
}

int hal_kind_of(const char *name) {
        return hal_kind_find(name, strcspn(name, ":"));
}

/* This runs for every buffer that a client gets, and strspn() is slow with so long a set. */
static size_t count_letters(const char *text) {
        size_t n = 0;

        while (text[n] >= 'a' && text[n] <= 'z')
                n++;
        return n;
}

int hal_name_parse(const char *text, struct hal_name *ret, struct error *error) {
        size_t length = count_letters(text);
        int kind = hal_kind_find(text, length);
        bool numbered = text[length] == ':';
        uint64_t number = 0;

        if (length == 0 ||
            (numbered ? parse_u64(text + length + 1, &number) < 0 : text[length] != '\0') ||
            (kind >= 0 && numbered == (kind == HAL_KIND_HOST)))
                return fail(error, -EINVAL,
                            "\"%.64s\" is not a device name: write host, or a kind and a number "
                            "such as ascend:0 or cuda:0",
                            text);
        if (kind < 0)
                return fail(
                        error, -ENODEV,
                        "there is no device %.64s: the kinds of device are" HAL_KINDS(KIND_WORD),
                        text);
        if (number > NUMBER_MAX)
                return fail(error, -ENODEV, "there is no device %.64s: see shmctl devices", text);

        *ret = (struct hal_name){ .kind = (size_t)kind, .number = (unsigned)number };
        return 0;
}

void hal_name_format(struct hal_name name, char ret[HAL_NAME_MAX]) {
        if (name.kind == HAL_KIND_HOST)
                text_copy(ret, HAL_NAME_MAX, kind_names[name.kind]);
        else
                snprintf(ret, HAL_NAME_MAX, "%s:%u", kind_names[name.kind], name.number);
}

int hal_name_split_identity(const char *text, const char **ret_identity) {
        const char *colon = strchr(text, ':');
        int kind = colon ? hal_kind_find(text, (size_t)(colon - text)) : -EINVAL;

        if (kind < 0 || kind == HAL_KIND_HOST || colon[1] < 'A' || colon[1] > 'Z')
                return -EINVAL;
        *ret_identity = colon + 1;
        return kind;
}
