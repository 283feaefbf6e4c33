#!/bin/bash
# SPDX-License-Identifier: MIT
# The lint stage's own scripts pass what is sound and refuse the rest.

tools=$(cd "$(dirname "$0")/../../tools" && pwd)
# shellcheck source=tests/tools/tap.sh
. "$tools/../tests/tools/tap.sh"

# write FILE LINE...
write() {
        printf '%s\n' '/* SPDX-License-Identifier: MIT */' '/* Its job. */' "${@:2}" >"$1"
}

set_up() {
        mkdir base proto hal daemon client
        write client/shmclient.h 'int shmc_open(void);'
        write client/open.c '#include "shmclient.h"' '#include "client/link.h"' 'int shmc_open(void) {'
        write client/link.h '#include "shmclient.h"' '#include "proto/wire.h"'
        write proto/wire.h '#include "client/shmclient.h"' '#include "base/low.h"'
        write base/low.h 'int low(void);'
        write base/high.h '#include "base/low.h"' 'int high(void);'
}

refuses() {
        run 1 "$tools/cycles.sh"
        assert_contains "$out" "$1"
}

test_layers_pass() {
        write client/link.c '/* Unlike shmc_open(). */' '        fail("call shmc_open() first");'
        run 0 "$tools/cycles.sh"
        run 0 "$tools/openings.sh"
}

test_modules_in_a_cycle() {
        write base/low.c '#include "high.h"'
        refuses "base/low.c includes base/high.h"
}

test_folders_in_a_cycle() {
        write base/other.h '#include "proto/wire.h"'
        refuses "base/other.h includes proto/wire.h"
}

test_file_without_a_header() {
        write base/rest.c '#include "base/low.h"' '#include "base/high.h"' 'int low(void) {'
        refuses "base/rest.c includes base/high.h"
}

test_function_of_another_module() {
        write base/high.c '#include "base/high.h"' 'int low(void) {'
        refuses "base/low.h declares low() of base/high.c"
}

test_public_function_called_from_below() {
        write client/link.c '        return shmc_open();'
        refuses "client/link.c calls shmc_open()"
}

test_file_without_an_opening() {
        printf '%s\n' '/* SPDX-License-Identifier: MIT */' '' '#include <errno.h>' >base/low.c
        run 1 "$tools/openings.sh"
        assert_contains "$out" base/low.c
}

test_tidy_remembers_only_what_passed_unchanged() {
        command -v clang-tidy >/dev/null || skip "this needs clang-tidy"
        export XDG_CACHE_HOME=$PWD/cache
        echo "{ Checks: '-*,clang-analyzer-*', WarningsAsErrors: '*' }" >.clang-tidy
        write base/low.c '#include "low.h"' 'int low(void) { int n = DIVISOR; return 1 / n; }'
        write base/low.h '#define DIVISOR 1'
        run 0 "$tools/tidy.sh" base/low.c
        write base/low.h '#define DIVISOR 0'
        run 1 "$tools/tidy.sh" base/low.c
        run 1 "$tools/tidy.sh" base/low.c
        assert_contains "$out" "Division by zero"
        sed -i s/clang-analyzer/cert/ .clang-tidy
        run 0 "$tools/tidy.sh" base/low.c
        sed -i s/cert/clang-analyzer/ .clang-tidy
        run 1 "$tools/tidy.sh" base/low.c
}

run_tests
