#!/bin/bash
# SPDX-License-Identifier: MIT
# What is quick and faithful under qemu-user. Started in the top of arm-build.sh's tree.
# The simulated Ascend driver is not: it reserves more addresses than qemu can keep track of.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

# passes PROGRAM [ARGUMENT...]: a Check program that ran no test has not passed.
passes() {
        "$build_tree/tests/$1" "${@:2}" | tee output
        grep -q '^100%: Checks: [1-9]' output
}

test_the_programs_are_for_aarch64_and_old_libraries() {
        for file in daemon/shmd.aarch64 client/{shmctl/shmctl.aarch64,.libs/libshmclient.so}; do
                assert_contains "$(readelf --file-header "$build_tree/$file")" AArch64
                "$source_tree/tests/compat/versions.sh" "$build_tree/$file"
        done
}

test_units() {
        passes unit/test-unit
}

test_the_fuzzers_corpus() {
        for program in "$build_tree"/tests/fuzz/fuzz-*.aarch64; do
                "${program%.aarch64}"
        done
}

test_finding_the_ascend_driver() {
        passes hal/test-ascend-loader
}

test_conformance_on_host() {
        start_daemon
        passes conformance/test-conformance host
}

test_the_queues_of_channels_between_threads() {
        CK_RUN_SUITE=ordering passes channels/test-channels
}

test_shmctl_shares_a_file() {
        start_daemon
        make_file file 3000000
        token=$(shmctl put file)
        shows '.[0].size == 3000000' buffers
        shmctl get "$token" | cmp - file
}

run_tests
