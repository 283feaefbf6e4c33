#!/bin/bash
# SPDX-License-Identifier: MIT
# The manual pages against the header, the library and the daemon.

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

header=$source_tree/client/shmclient.h

public_functions() {
        sed -n 's/^ *\(shmc_[a-z0-9_]*\);$/\1/p' "$source_tree/client/lib/libshmclient.sym" | sort
}

# Puts each declaration on a line, without the spaces that do not matter.
tidy_declarations() {
        tr -s '\n ' ' ' | tr ';' '\n' | sed -E 's/^ //; s/ ?([*(),]) ?/\1/g' | sort
}

test_every_function_is_installed_with_its_page() {
        local name pages=$PWD/installed/man3

        MAKEFLAGS='' make -s -C "$build_tree" mandir="$PWD/installed" install-man install-man-links
        assert_equal "$(basename -s .3 "$pages"/shmc_*.3 | sort)" "$(public_functions)"
        for name in $(public_functions); do
                grep -q "^\.Fn $name " "$pages/$name.3" || fail "$name.3 is about something else"
        done
        MAKEFLAGS='' make -s -C "$build_tree" mandir="$PWD/installed" uninstall-man uninstall-man-links
        assert_equal "$(find installed ! -type d)" ""
}

test_each_synopsis_is_the_headers() {
        awk '$1 == ".Sh" { is_synopsis = $2 == "SYNOPSIS" }
                is_synopsis && $1 == ".Ft" { type = substr($0, 5) }
                is_synopsis && $1 == ".Fn" {
                        name = $2
                        sub(/^\.Fn [^ ]* /, ""); gsub(/" "/, ", "); gsub(/"/, "")
                        print type, name "(" $0 ");"
                }' "$source_tree"/man/*.3 | tidy_declarations >documented
        grep -v '^#\|^ *(&\|__VA_ARGS__' "$header" | cpp -P | grep -v '^extern' |
                tidy_declarations | grep 'shmc_[a-z0-9_]*(' >declared
        assert_equal "$(wc -l <declared)" "$(public_functions | wc -l)"
        diff -u declared documented
}

test_every_constant_and_member_is_described() {
        local name members

        grep -o 'SHMC_[A-Z_]*[A-Z]' "$header" | sort -u >constants
        assert_contains "$(<constants)" SHMC_ZERO
        while read -r name; do
                grep -qw "$name" "$source_tree"/man/*.3 || fail "no page has $name"
        done <constants

        members=$(cpp -P "$header" | sed -n '/^struct shmc_.*{/,/^};/p' | grep -oP '\w+(?=[,;[])')
        assert_contains "$members" wait_usec
        for name in $members; do
                grep -qE "[. ]Fa (.* )?$name( |$)" "$source_tree"/man/*.3 || fail "no page has $name"
        done
}

test_references_lead_somewhere() {
        local name section

        grep -ohE 'Xr (lib)?shm[^ ]* [1-8]' "$source_tree"/man/*.[1-8] | sort -u >references
        assert_contains "$(<references)" shmctl
        while read -r _ name section; do
                grep -qE "^\.Nm $name( |$)" "$source_tree"/man/*."$section" ||
                        fail "there is no $name($section)"
        done <references
}

test_a_client_can_be_written_from_the_protocol_page() {
        python3 -c 'from socket import recv_fds' || skip "it needs Python 3.9"
        python3 -B "$source_tree/tests/manual/protocol.py"
}

run_tests
