/* SPDX-License-Identifier: MIT */

/* The checks of arguments that the library and the daemon both make. */

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "proto/messages.h"

int proto_check_flags(uint64_t flags, uint64_t allowed, const char *call, struct error *error) {
        static const char *const names[] = {
                "ZERO",          "POPULATE",      "DEDICATED", "GUARD",   "GUARD_FRONT",
                "NO_MAP",        "READ_ONLY",     "HOLD",      "ONCE",    "ANY_USER",
                "FABRIC",        "TRUST_READERS", "BUILD",     "REPLACE", "WRITABLE",
                "NO_INHERIT",    "NO_SYNC",       "SEND",      "LATEST",  "SHARED",
                "INTERRUPTIBLE",
        };
        uint64_t wrong = flags & ~allowed;
        size_t bit;

        if (wrong == 0)
                return 0;
        bit = (size_t)__builtin_ctzll(wrong);
        if (bit < ARRAY_SIZE(names))
                return fail(error, -EINVAL, "the flag `SHMC_%s` does not apply to %s", names[bit],
                            call);
        return fail(error, -EINVAL, "%s was given the unknown flags %#" PRIx64, call, wrong);
}

static int check_text(const char *text, size_t limit, const char *what, struct error *error) {
        if (strlen(text) > limit)
                return fail(error, -E2BIG, "the %s has %zu bytes, and the limit is %zu", what,
                            strlen(text), limit);
        if (!text_is_printable(text))
                return fail(error, -EINVAL,
                            "the %s \"%.256s\" must be UTF-8 without control characters", what,
                            text);
        return 0;
}

int proto_check_label(const char *label, const char *what, struct error *error) {
        return !text_is_empty(label) ? check_text(label, PROTO_LABEL_MAX, what, error) : 0;
}

int proto_check_set_text(const char *text, const char *what, struct error *error) {
        if (text_is_empty(text))
                return fail(error, -EINVAL, "the %s is empty", what);
        return check_text(text, PROTO_SET_TEXT_MAX, what, error);
}

int proto_check_set_terms(const struct msg_set_terms *terms, uint64_t flags, struct error *error) {
        bool has_group = !text_is_empty(terms->group),
             builds = flags & (PROTO_BUILD | PROTO_REPLACE);

        if (terms->version != 0 && builds)
                return fail(error, -EINVAL,
                            "version names one that exists, so it excludes `SHMC_BUILD` and "
                            "`SHMC_REPLACE`");
        if (has_group != (terms->group_size != 0))
                return fail(error, -EINVAL, "group and group_size go together: give both or none");
        if (has_group && !builds)
                return fail(
                        error, -EINVAL,
                        "only a draft has a group: open it with `SHMC_BUILD` or `SHMC_REPLACE`");
        if (terms->group_size > PROTO_GROUP_SIZE_MAX)
                return fail(error, -E2BIG, "a group has up to %d members, not %" PRIu64,
                            PROTO_GROUP_SIZE_MAX, terms->group_size);
        return proto_check_label(terms->group, "group's name", error);
}

int proto_check_batch(size_t n, struct error *error) {
        if (n > PROTO_BATCH_MAX)
                return fail(error, -E2BIG, "a batch holds up to %d items, not %zu: split it",
                            PROTO_BATCH_MAX, n);
        return 0;
}

int proto_check_set_buffers(size_t n, struct error *error) {
        if (n > PROTO_SET_BUFFERS_MAX)
                return fail(error, -E2BIG,
                            "a version can have %d buffers: make fewer and larger ones (for "
                            "PyTorch in Python, with allocate_in(reserve=...))",
                            PROTO_SET_BUFFERS_MAX);
        return 0;
}

int proto_check_table_size(uint64_t size, struct error *error) {
        if (size > PROTO_TABLE_MAX)
                return fail(error, -E2BIG, "a set's keys and metadata can take %s",
                            SIZE_TEXT(PROTO_TABLE_MAX));
        return 0;
}
