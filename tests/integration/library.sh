#!/bin/sh
# SPDX-License-Identifier: MIT
# The shared library and its header, as another project sees them. Run by `make check`.
set -eu

header=${srcdir:-.}/client/shmclient.h
library=client/.libs/libshmclient.so
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "The exported symbols are exactly the header's, and each has a version"
${CC:-cc} -E -P "$header" | grep -o 'shmc_[a-z0-9_]*(' | tr -d '(' | sort -u >"$work/declared"
grep -qx shmc_connect "$work/declared"
nm -D --defined-only --with-symbol-versions "$library" |
        awk '$2 != "A" { print $3 }' >"$work/exported"
sed 's/@.*//' "$work/exported" | sort -u | diff -u "$work/declared" -
if grep -v '@[A-Z]*SHMCLIENT_[0-9]' "$work/exported"; then
        exit 1
fi

echo "It needs nothing but the C library"
objdump -p "$library" | awk '$1 == "NEEDED" { print $2 }' >"$work/needed"
grep -q '^libc\.so' "$work/needed"
if grep -Ev '^(libc|libdl|libpthread|lib(a|t|ub)san)\.so|^ld' "$work/needed"; then
        exit 1
fi

cat >"$work/user.c" <<'END'
#include <shmclient.h>
#include <shmclient.h>

int use(shmc *c, shmc_buffer **ret);
int use(shmc *c, shmc_buffer **ret) {
#ifdef __cplusplus
        shmc_alloc_options options{};

        options.struct_size = sizeof(options);
        options.flags = SHMC_ZERO | SHMC_POPULATE;
        return shmc_alloc(c, 1, &options, ret);
#else
        return shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .flags = SHMC_ZERO | SHMC_POPULATE), ret);
#endif
}
END

compile() {
        "$@" -pedantic-errors -Wall -Wextra -Werror -I"${header%/*}" -c "$work/user.c" -o "$work/user.o"
        nm "$work/user.o" | grep -q ' U shmc_alloc$'
}

echo "The header is C11"
# shellcheck disable=SC2086 # $CC may hold arguments
compile ${CC:-cc} -std=c11

if command -v c++ >/dev/null; then
        echo "The header is C++17"
        compile c++ -std=c++17 -x c++
else
        echo "SKIP C++17: c++ is not installed"
fi
