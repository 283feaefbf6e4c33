#!/bin/bash
# SPDX-License-Identifier: MIT
# MinSize=: room that no other heap can take.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

M=$((1 << 20))

# configure MIN-SIZE [CAPACITY]
configure() {
        printf '%s\n' '[Device host]' "Capacity=${2-64M}" '[Heap other]' '[Heap kept]' "MinSize=$1" \
                >shmd.conf
}

test_other_heaps_get_only_the_rest() {
        configure 40M
        start_keeper
        start_daemon --attach=keeper.sock
        shows "map(.min_size) == [0, 40 * $M]" heaps
        assert_contains "$(shmctl heaps)" min=40M
        assert_contains "$(shmctl usage)" "MinSize= keeps another 40M"
        assert_contains "$(shmctl metrics)" "shmd_device_set_aside_bytes{device=\"host\"} $((40 * M))"

        start_tenant tenant "alloc other $((12 * M)) 2"
        holder_answers ENOMEM alloc @host 1 1
        assert_contains "$answer" "MinSize= has 40 MiB set aside for heap kept, with 40 MiB unused"
        holder_answers ENOMEM alloc other $((25 * M)) 1
        assert_contains "$answer" "can never have room"

        kill -KILL "$daemon_pid"
        start_daemon --attach=keeper.sock
        holder_answers ENOMEM alloc other 1 1
        holder_answers ok alloc kept $((20 * M)) 1
        holder_answers ENOMEM alloc other 1 1
        holder_answers ok alloc kept $((20 * M)) 1

        # What it gives back stays its own, and it may grow into the rest.
        holder_answers ok release 1 3
        holder_answers ENOMEM alloc other $((13 * M)) 1
        holder_answers ok alloc kept $((52 * M)) 1
}

test_a_reload_sets_aside_only_what_is_free() {
        configure 0
        start_daemon
        start_tenant tenant "alloc other $((20 * M)) 2"
        configure 40M
        run 1 shmctl reload
        assert_contains "$err" "shmd.conf:5: [Heap kept] MinSize=: host would have to keep 40 MiB free"
        shows 'all(.min_size == 0)' heaps

        holder_answers ok release 1 1
        wait_until shmctl reload
        holder_answers ENOMEM alloc other $((20 * M)) 1
        configure 20M
        shmctl reload
        holder_answers ok alloc other $((20 * M)) 1

        configure 9000G 1%
        run 1 shmctl reload
        assert_contains "$err" "more than its capacity"
}

# wait_for_room NAME HEAP SIZE: a client whose answers go to the file NAME.
wait_for_room() {
        printf 'patient\nalloc %s %s 1\n' "$2" "$3" | tenant waiter >"$1" &
        wait_until grep -q ok "$1"
}

has_room() {
        [[ $(grep -c ^ok "$1") == 2 ]]
}

test_a_waiter_gets_only_room_that_is_not_set_aside() {
        configure 40M
        start_daemon
        start_tenant tenant "alloc other $((20 * M)) 1" "alloc kept $((44 * M)) 1"
        wait_for_room first other $((20 * M))
        wait_for_room own kept $((40 * M))
        holder_answers ok release 1 1
        wait_until has_room own
        wait_until shows 'any(.name == "kept" and .reserved == 0)' heaps
        run 1 has_room first
        holder_answers ok release 0 0
        wait_until has_room first

        holder_answers ok patient
        holder_answers ok alloc other $((20 * M)) 1
        wait_for_room second other $((20 * M))
        configure 20M
        shmctl reload
        wait_until has_room second
}

test_a_start_keeps_what_is_in_the_way() {
        configure 0
        start_keeper
        start_daemon --attach=keeper.sock
        start_tenant tenant "alloc other $((20 * M)) 2"
        configure 40M
        kill -KILL "$daemon_pid"
        start_daemon --attach=keeper.sock
        assert_equal "$(grep -c 'would have to keep 40 MiB free' shmd.log)" 1
        run 1 shmctl --json doctor
        jq -e 'any(.result == "failed" and (.finding | contains("MinSize=")))' <<<"$out"
        shmctl reload

        holder_answers ENOMEM alloc other 1 1
        holder_answers ok alloc kept $((24 * M)) 1
}

test_a_drained_heap_moves_once_its_parked_sets_are_unlinked() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        printf '[Heap kept]\nMinSize=4M\nDevice=cuda:0\n' >shmd.conf
        start_daemon
        shmctl load net shmd.conf --heap=kept
        shmctl drain cuda:0
        wait_until shows '.[0].parked' sets
        grep -q '@host on host for a parked set' shmd.log

        echo Device=cuda:1 >>shmd.conf
        run 1 shmctl reload
        assert_contains "$err" "or parked from there"
        shows 'length == 1' sets --heap=kept
        shmctl unlink net --heap=kept
        wait_until shmctl reload
        shows 'any(.name == "kept" and .device == "cuda:1" and .min_size > 0)' heaps
}

test_mistakes_are_named() {
        configure 65M
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" "shmd.conf:5: [Heap kept] MinSize=: with this heap, 65 MiB is set aside"
        configure 40M
        printf '[Heap other]\nMinSize=30M\n' >>shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" "70 MiB is set aside on host, which is more than its capacity of 64 MiB"
        configure 40M
        echo MaxSize=32M >>shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" "40 MiB is more than its MaxSize= of 32 MiB"
        printf '[Heap kept]\nFabric=no\nPark=yes\n' >shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" "shmd.conf:3: [Heap kept] Park="
}

run_tests
