#!/bin/bash
# SPDX-License-Identifier: MIT
# put and get with every kind of input and output, and the examples.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

chunk=$((4 << 20))

# put_then_get EXPECTED-FILE PUT-ARGUMENT...
put_then_get() {
        local token

        token=$(shmctl put "${@:2}")
        shmctl get "$token" | cmp - "$1"
}

# Starts a daemon, and leaves the token of the file "data" in $token.
start_with_data() {
        start_daemon
        make_file data 300000
        token=$(shmctl put data)
}

assert_no_temporary() {
        assert_equal "$(find . -name '.shmctl-*')" ""
}

test_files_and_pipes_of_any_size() {
        start_daemon
        for size in 0 1 $chunk $((2 * chunk + 1)); do
                make_file data "$size"
                put_then_get data data
                put_then_get data - < <(cat data)
        done
}

test_accelerator_heaps() {
        use_simulator 910b
        start_daemon
        shmctl create-heap card --device=ascend:0
        make_file data $((chunk + 3))
        put_then_get data --heap=card data
        put_then_get data --heap=card <(cat data)
        put_then_get /dev/null --heap=card /dev/null
        shows 'length == 3 and all(.device == "ascend:0")' buffers
        ascend-simctl violations
}

test_files_that_lie_about_their_size() {
        start_daemon
        # One claims to be empty, the other to fill a page.
        for file in /proc/version /sys/devices/system/cpu/possible; do
                cat $file >expected
                put_then_get expected $file
        done
        shows 'length == 2' buffers
}

# The file changes while shmctl waits for a driver to make the buffer.
test_files_that_change_size() {
        use_simulator 910b
        start_daemon
        for size in 5000 500; do
                shmctl create-heap "card$size" --device=ascend:0
                make_file data 1000
                ascend-simctl stall halMemCreate:device=0
                shmctl put --heap="card$size" data >token &
                put=$!
                ascend-simctl wait-stalled halMemCreate
                make_file data $size
                ascend-simctl lift
                wait $put
                shmctl get - <token | cmp - data
        done
        shows 'map(.size) == [5000, 500]' buffers
}

test_standard_input_is_read_from_where_it_stands() {
        start_daemon
        printf 'heading\nbody\n' >data
        echo body >expected
        { read -r _ && put_then_get expected -; } <data
}

test_any_file_name_makes_a_label() {
        start_daemon
        mkdir folder
        echo hello >$'folder/a\nb\xff'
        echo hello >-n
        shows '.size == 6 and .id > 0 and (.token | length > 20)' put $'folder/a\nb\xff'
        shmctl put -- -n >/dev/null
        shows 'map(.["label"]) == ["a?b?", "-n"]' buffers
}

test_a_failed_put_leaves_nothing() {
        start_daemon
        shmctl create-heap small --max-size=1M
        make_file data 2000000
        run 1 shmctl put missing
        assert_contains "$err" "missing: No such file"
        run 1 shmctl put .
        assert_contains "$err" "Is a directory"
        run 1 shmctl put --heap=small data
        run 1 shmctl put --heap=small /dev/zero
        assert_contains "$err" "limit of 1 MiB"
        run 1 bash -c 'shmctl put - <&-'

        run 1 bash -c 'shmctl put data >/dev/full'
        assert_contains "$err" "No space left"
        run 1 bash -c 'shmctl put data >&-'
        mkfifo pipe
        run 1 bash -c 'exec 3<>pipe >pipe 3<&-; shmctl put data'
        assert_contains "$err" "Broken pipe"
        wait_until shows '. == []' buffers
}

test_a_put_that_is_killed_before_printing_leaves_nothing() {
        start_daemon
        mkfifo pipe
        exec 3<>pipe
        dd if=/dev/zero of=pipe oflag=nonblock bs=4096 2>/dev/null || true
        shmctl put shmd.conf >&3 &
        wait_until shows '.[0].n_tokens == 1' buffers
        kill $!
        run 143 wait $!
        wait_until shows '. == []' buffers
}

test_get_replaces_files() {
        start_with_data
        umask 027
        shows '.size == 300000' get "$token" -o new
        cmp new data
        assert_equal "$(stat -c %a new)" 640

        make_file old 400000
        chmod 604 old
        mkdir folder
        ln -s ../old folder/link
        ln -s absent folder/dangling
        shmctl get "$token" -o folder/link
        shmctl get "$token" -o folder/dangling
        [[ -L folder/link && -L folder/dangling ]]
        cmp old data
        cmp folder/absent data
        assert_equal "$(stat -c %a old)" 604
        assert_no_temporary
}

test_a_failed_get_keeps_the_old_file() {
        start_with_data
        echo good >old
        run 1 shmctl get nonsense -o old
        run 1 shmctl get nonsense -o new
        run 1 bash -c "ulimit -f 100; shmctl get $token -o old"
        assert_contains "$err" "old: File too large"
        assert_equal "$(<old)" good
        [[ ! -e new ]]
        assert_no_temporary

        run 1 shmctl get "$token" -o .
        run 1 shmctl get "$token" -o /dev/full
        assert_contains "$err" "No space left"
        run 1 bash -c "shmctl get $token >/dev/full"
        run 1 bash -c "shmctl get $token >&-"
}

test_a_get_that_is_killed_keeps_the_old_file() {
        use_simulator 910b
        start_daemon
        shmctl create-heap card --device=ascend:0
        token=$(echo new | shmctl put --heap=card -)
        echo good >old
        ASCEND_SIM_STALL=drvMemcpy shmctl get "$token" -o old &
        ascend-simctl wait-stalled drvMemcpy
        kill $!
        ascend-simctl lift
        run 143 wait $!
        assert_equal "$(<old)" good
        assert_no_temporary
}

test_a_wrong_path_does_not_use_up_a_token() {
        start_daemon
        holder_start holder
        holder_answers ok alloc @host 3
        holder_answers ok export-once
        run 1 shmctl get "$answer" -o missing/file
        run 0 shmctl get "$answer"
        assert_equal "$out" abc
        run 1 shmctl get "$answer"
}

test_get_writes_streams_in_place() {
        start_with_data
        shmctl --json get "$token" -o /dev/stdout | cmp - data
        shmctl get "$token" -o - | cmp - data

        cat data data data >expected
        cp data appended
        shmctl get "$token" -o /dev/stdout >>appended
        shmctl get "$token" -o /dev/fd/3 3>>appended
        cmp appended expected

        mkfifo pipe
        cmp pipe data &
        shmctl get "$token" -o pipe
        wait $!
        true <pipe &
        run 1 shmctl get "$token" -o pipe
        assert_contains "$err" "Broken pipe"
}

test_the_demo_on_host() {
        printf Wikipedia >data
        run 0 "$source_tree/client/examples/demo.sh" "$build_tree" host data
        # Adler-32's usual example.
        assert_contains "$out" '9 bytes on host, checksum 11e60398, starting "Wikipedia"'
        assert_lacks "$out" simulated
}

test_the_demo_on_the_simulator() {
        make_file data 1500000
        run 0 env SIMULATE=yes "$source_tree/client/examples/demo.sh" "$build_tree" ascend:0 data
        assert_contains "$out" "1500000 bytes on ascend:0"
        assert_contains "$out" 'starting "hello from'
        assert_contains "$out" "is simulated"
}

run_tests
