#!/bin/bash
# SPDX-License-Identifier: MIT
# Compiles and runs the examples of the README, the guides and the pages, taken from their text.
# test_examples.py has those in Python.

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

export LD_LIBRARY_PATH=$build_tree/client/.libs

# block DOCUMENT TEXT: the one fenced block that contains TEXT.
block() {
        awk -v text="$2" '
                /^ *```/ {
                        if (is_inside && index(lines, text)) { printf "%s", lines; n++ }
                        is_inside = !is_inside; lines = ""; next
                }
                { lines = lines $0 "\n" }
                END { exit n != 1 }' "$source_tree/$1" || fail "$1 has not one block with \"$2\""
}

page_example() {
        sed -n '/^\.Sh EXAMPLES/,/^\.Ed/p' "$1" | sed '1,/^\.Bd/d; /^\.Ed/d; s/\\e/\\/g'
}

# The documents' commands find this build through these two, as they would an installed one.
cc() {
        # shellcheck disable=SC2046 # each holds several words
        command $(configured CC) $(configured SANITIZER_CFLAGS) -Wall -Werror "$@"
}

pkg-config() {
        assert_equal "$*" "--cflags --libs libshmclient"
        echo "-I$source_tree/client -L$build_tree/client/.libs -lshmclient"
}

compile() {
        # shellcheck disable=SC2046
        cc "$1.c" -o "$1" $(pkg-config --cflags --libs libshmclient)
}

# replay DOCUMENT TEXT: runs a block's lines that start with "$ ", which must print the others.
replay() {
        block "$@" >transcript
        eval "$(sed -n 's/^\$ //p' transcript)" >printed
        diff -u <(grep -v '^\$ ' transcript) printed
}

test_section_3_pages() {
        local page lines expected i n=0

        start_daemon
        for page in "$source_tree"/man/*.3; do
                page_example "$page" >example.c
                [[ -s example.c ]] || continue
                echo "$page"
                compile example
                run 0 ./example
                mapfile -t lines <<<"$out"
                mapfile -t expected < <(sed -n 's|.*/\* prints: \(.*\) \*/|\1|p' example.c)
                assert_equal "${#lines[@]}" "${#expected[@]}"
                for i in "${!lines[@]}"; do
                        # shellcheck disable=SC2053 # "..." stands for anything
                        [[ ${lines[i]} == ${expected[i]/.../*} ]] || fail "it prints: ${lines[i]}"
                done
                ((++n))
        done
        assert_equal "$n" "$(grep -l '^\.Sh EXAMPLES' "$source_tree"/man/*.3 | wc -l)"
}

test_first_commands() {
        local commands

        start_daemon
        block README.md 'shmctl put' | sed -n '/^token=/,$p' >readme.sh
        page_example "$source_tree/man/shmd-overview.7" >overview.sh
        for commands in readme.sh overview.sh; do
                run 0 bash -eo pipefail "$commands"
                assert_contains "$out" "1 token" # what keeps the file
                shows 'length == 0' buffers
        done
}

test_readme_in_c() {
        cat >readme.c <<EOF
#include <stdio.h>
#include <string.h>
#include <shmclient.h>
static void fill(char *bytes) { strcpy(bytes, "filled"); }
static void use(char *bytes) { puts(bytes); fflush(stdout); }
int main(void) {
        char token[SHMC_TOKEN_MAX];
        size_t size = 100;
        shmc_buffer *b;
        shmc *c;
        $(block README.md 'shmc_export(')
        return *shmc_last_error();
}
EOF
        compile readme
        start_daemon
        # It has both processes' lines, and the first leaves its clean-up to the exit.
        ASAN_OPTIONS=detect_leaks=0 run 0 ./readme
        assert_equal "$out" filled
}

test_sharing() {
        eval "$(block docs/sharing.md 'export SHMD_SOCKET')" 2>shmd.log
        daemon_pid=$!
        wait_until shmctl status

        block docs/sharing.md '/* send.c */' >send.c
        block docs/sharing.md '/* receive.c */' >receive.c
        replay docs/sharing.md 'cc send.c'
        replay docs/sharing.md 'create-heap small'
        wait_until shows 'length == 0' buffers

        ./send small >tokens &
        wait_until awk 'END { exit NR != 2 }' tokens
        shows 'length == 2' buffers
        head -n 1 tokens | ./receive
        wait $!
}

test_sharing_on_a_card() {
        local device

        [[ -e $build_tree/tests/sim/lib/libascend_hal.so ]] || skip "the simulators are not built"
        block docs/sharing.md '/* send.c */' >send.c
        block docs/sharing.md '/* receive.c */' >receive.c
        compile send
        compile receive
        LD_LIBRARY_PATH+=:$build_tree/tests/sim/lib:$build_tree/tests/sim/cuda-lib
        export ASCEND_SIM_DIR=$PWD/ascend CUDA_SIM_DIR=$PWD/cuda
        unset CUDA_VISIBLE_DEVICES
        start_daemon
        for device in ascend:0 cuda:0; do
                assert_contains "$(./send "@$device" | ./receive)" "result 2 on $device"
        done
}

test_channels() {
        local stage

        for stage in camera invert meter; do
                block docs/channels.md "/* $stage.c */" >$stage.c
        done
        start_daemon
        replay docs/channels.md './camera &'
        wait_until shows 'length == 0' channels

        install_library
        block docs/channels.md '// meter.cpp' >meter.cpp
        block docs/channels.md find_package >CMakeLists.txt
        CXXFLAGS+=' -Wno-conversion' cmake -S . -B built
        MAKEFLAGS='' cmake --build built
        ./camera &
        ./invert &
        built/meter | diff -u printed -
}

test_the_demo_on_a_simulated_gpu() {
        [[ -e $build_tree/tests/sim/cuda-lib/libcuda.so.1 ]] || skip "the simulators are not built"
        make_file data 100000
        run 0 env SIMULATE=yes "$source_tree/client/examples/demo.sh" "$build_tree" cuda:0 data
        assert_contains "$out" "100000 bytes on cuda:0"
        assert_contains "$out" "That was the simulated cuda:0"
}

test_containers() {
        unshare --map-root-user --pid --fork --mount --ipc --net true || skip "no user namespaces"
        start_daemon
        ASAN_OPTIONS=detect_leaks=0 replay docs/containers.md unshare
}

test_keeper_of_its_own() {
        local commands keeper

        mkdir shmd shmd-keeper
        mapfile -t commands < <(block docs/containers.md --keeper | sed "s|/run/|$PWD/|g")
        ${commands[0]} --config=/dev/null 2>keeper.log &
        keeper=$!
        wait_until test -S shmd-keeper/keeper.sock
        ${commands[1]} --config=/dev/null 2>shmd.log &
        daemon_pid=$!
        SHMD_SOCKET=$PWD/shmd/shmd.sock wait_until shows ".keeper_pid == $keeper" status
}

# Ids, pids and uids differ from run to run.
test_guards() {
        local text said

        ulimit -c 0
        start_daemon
        for text in 'SHMC_REPORT_FAULTS=1 client' 'drew 100x75'; do
                block docs/guards.md "$text" >transcript
                env -C "$build_tree" bash -c "$(sed -n 's/^\$ //p' transcript)" &>printed || true
                said=$(grep '^shm' transcript | sed -E 's/(buffer|pid|heap|user) [0-9]+/\1 [0-9]+/g' |
                        sed 's/[()]/./g')
                assert_contains "$said" 'past the end'
                wait_until grep -E "$said" printed shmd.log
        done
}

# tenant_start NAME REQUEST...: a client that does those and stays.
tenant_start() {
        local request

        holder_start tenant "$1"
        for request in "${@:2}"; do
                holder_answers ok "$request"
        done
}

without_figures() {
        tr -d '0-9. ' | sort
}

prints_the_same_rows() {
        diff -u <(sed 1d transcript | without_figures) \
                <(eval "$(sed -n 's/^\$ //p' transcript)" | without_figures)
}

test_operating() {
        local name

        [[ -e $build_tree/tests/sim/cuda-lib/libcuda.so.1 ]] || skip "the simulators are not built"
        LD_LIBRARY_PATH+=:$build_tree/tests/sim/cuda-lib
        export CUDA_SIM_DIR=$PWD/cuda CUDA_SIM_DEVICES=0 CUDA_SIM_MEMORY=1G
        unset CUDA_VISIBLE_DEVICES
        start_daemon
        shmctl create-heap weights --device=cuda:0 --max-size=256M
        shmctl create-heap frames --device=cuda:0 --max-size=128M
        truncate -s 96M model.bin
        truncate -s 24M dump.bin
        shmctl load llama model.bin --heap=weights
        shmctl put dump.bin --heap=frames
        tenant_start worker 'open weights llama'
        tenant_start decoder 'alloc frames 3000000 10' 'release 2 4'

        block docs/operating.md 'shmctl usage' >transcript
        wait_until prints_the_same_rows # once the idle segments have gone

        run 0 shmctl metrics
        grep -o 'shmd_[a-z_]*' "$source_tree/docs/operating.md" >names
        while read -r name; do
                assert_contains "$out" "# TYPE $name "
        done <names
}

test_configurations() {
        local file

        awk '/^ *```/ { file = "" } file { print >file } /^ *```ini/ { file = ++n ".conf" }' \
                "$source_tree"/README.md "$source_tree"/docs/*.md
        for file in *.conf; do
                # The documents' accounts need not exist here, and units are not shmd's to read.
                sed -Ei 's/(Owner|Group)=.*/\1=0/' "$file"
                grep -q '^\[Service\]' "$file" || shmd --check-config --config="$file"
        done
}

test_links() {
        local document link target

        cd "$source_tree" || exit
        for document in README.md CONTRIBUTING.md docs/*.md; do
                while read -r link; do
                        target=$(dirname "$document")/${link%%#*}
                        [[ $link != '#'* ]] || target=$document
                        [[ -e $target ]] || fail "$document: there is no $link"
                        [[ $link != *'#'* ]] ||
                                grep -qx -- "${link#*#}" <(sed -n 's/^##* //p' "$target" |
                                        tr -cd '[:alnum:]_ \n-' | tr 'A-Z ' 'a-z-') ||
                                fail "$document: there is no heading $link"
                done < <(grep -oP '\]\(\K(?!https?:)[^) ]+(?=\))' "$document")
        done
        cd "$OLDPWD" || exit
}

run_tests
