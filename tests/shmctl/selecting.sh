#!/bin/bash
# SPDX-License-Identifier: MIT
# Sorting and filtering, processes, units and cards, and long listings.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

# labels_are EXPECTED OPTION...: in JSON and in the table alike.
labels_are() {
        assert_equal "$(shmctl buffers --json "${@:2}" | jq -r '.[]["label"]' | xargs)" "$1"
        assert_equal "$(shmctl buffers --no-legend "${@:2}" | awk '{ print $5 }' | xargs)" "$1"
}

names_are() {
        assert_equal "$(shmctl clients --json "${@:2}" | jq -r '.[].name' | xargs)" "$1"
}

populate() {
        start_daemon
        shmctl create-heap b
        shmctl create-heap a
        start_tenant w10 "alloc b 2000 2"
        w10=$holder_pid
        start_tenant w9 "alloc a 5000 1"
        head -c 3000 /dev/zero | shmctl put --heap=b --label=lost - >/dev/null
}

test_buffers_and_clients_sort() {
        populate
        labels_are "w10 w10 w9 lost"
        labels_are "lost w9 w10 w10" --reverse
        labels_are "w10 w10 w9 lost" --sort=age
        labels_are "w9 lost w10 w10" --sort=size
        labels_are "w10 w10 lost w9" --sort=size -r
        labels_are "w9 w10 w10 lost" --sort=heap
        labels_are "lost w9 w10 w10" --sort=label
        shows 'map(.holders[0].pid // 0) | . == sort and length == 4' buffers --sort=pid
        shows 'map(.age_usec) | .[0] > .[3] and .[3] > 0 and .[0] < 600e6' buffers

        names_are "w10 w9 shmctl" --sort=age
        names_are "w9 w10 shmctl" --sort=size
        names_are "w10 w9 shmctl" --sort=buffers
        names_are "shmctl w9 w10" --sort=name
}

test_buffers_and_clients_filter() {
        populate
        labels_are "w10 w10" --pid="$w10"
        labels_are "w10 w10 w9" --user="$EUID"
        labels_are "" --user=54321
        labels_are "w9 lost" --min-size=3000
        labels_are "w10 w10 w9 lost" --min-age=0.001ms --device=host
        labels_are "" --min-age=1h
        labels_are "w10 w10" --label='w*' --heap=b
        labels_are "lost" --kept-by=token
        labels_are "w9" --kept-by=client --min-size=3000
        labels_are "" --kept-by=set
        run 1 shmctl buffers --device=hots

        names_are "w10" --pid="$w10"
        names_are "w9" --min-size=4001
        names_are "" --min-age=1h
}

test_sets_count_for_their_clients() {
        populate
        make_file model 65536
        shmctl load net model --heap=a
        start_tenant reader "open a net"
        size=$(shmctl sets --json | jq '.[0].size')
        shows "map([.size, .sets]) == [[0, $size]]" clients --pid="$holder_pid"
        names_are "reader w9 w10 shmctl" --sort=size
        names_are "reader" --min-size=64K
}

# systemd writes a dash within a part of a unit's name as \x2d.
test_names_are_shown_as_they_are() {
        start_daemon
        name=$(printf 'a\\x2d%.0s' {1..12})
        start_tenant "$name" "alloc @host 1 1"
        assert_contains "$(shmctl buffers)" " ${name}[$holder_pid]"
        assert_fits "$(COLUMNS=80 shmctl buffers)"

        echo hello | shmctl put --label="$(printf '模型%.0s' {1..30})" - >/dev/null
        assert_contains "$(shmctl buffers)" ' \xe6\xa8\xa1\xe5\x9e\x8b'
        assert_fits "$(COLUMNS=80 shmctl buffers)"
        assert_fits "$(LC_ALL=C.UTF-8 COLUMNS=80 shmctl buffers | sed 's/模\|型/xx/g')"
}

test_sentences_fit_too() {
        use_simulator 910b
        printf '[Heap a]\nDevice=ascend:62\n[Device ascend]\nCapacity=1000M\n' >shmd.conf
        ascend-simctl fail halMemCreate:device=6
        start_daemon
        start_tenant "$(printf 'x%.0s' {1..200})" "alloc @ascend:0 1000 1" "release 0 0" \
                "alloc @ascend:1 $((110 << 20)) 1"
        for verb in devices usage "heap @ascend:0"; do
                # shellcheck disable=SC2086 # several words
                assert_fits "$(COLUMNS=80 shmctl $verb)"
        done
        assert_contains "$(COLUMNS=60 shmctl usage)" $'may have 1000M;\n  '
}

test_units_come_from_proc() {
        unshare --mount true || skip "cannot make a mount namespace"
        populate
        # Only this shmctl sees w10 in that unit.
        echo "0::/system.slice/decoder@1.service" >cgroup
        shmctl() {
                # shellcheck disable=SC2016 # for the inner shell
                unshare --mount sh -c 'mount --bind cgroup "/proc/$0/cgroup" && exec shmctl "$@"' \
                        "$w10" "$@"
        }
        shows "map([.pid, .process, .unit]) ==
                [[$w10, \"$(<"/proc/$w10/comm")\", \"decoder@1.service\"]]" clients --unit='decoder@*'
        labels_are "w10 w10" --unit=decoder@1
        labels_are "" --unit=decoder
        for verb in buffers clients usage top; do
                assert_contains "$(shmctl $verb)" decoder@1.service
                assert_fits "$(COLUMNS=80 shmctl $verb)"
        done
}

test_pids_of_another_namespace_are_not_looked_up() {
        unshare --pid --fork --mount-proc sh -c 'echo 9 >/proc/sys/kernel/ns_last_pid' ||
                skip "cannot make a pid namespace"
        populate
        # There, w10's pid is given to a stranger.
        run 0 unshare --pid --fork --mount-proc sh -ec "echo $((w10 - 1)) >/proc/sys/kernel/ns_last_pid
                sleep 60 &
                test -e /proc/$w10/comm
                shmctl clients --json"
        assert_equal "$(jq -c 'map(.process) | unique' <<<"$out")" '[""]'
        run 1 unshare --pid --fork --mount-proc shmctl clients --unit='*'
        assert_contains "$err" "pid namespace"
}

test_usage_tells_what_others_take_of_a_card() {
        use_simulator 950 # which adds no padding
        # To the daemon under test, this one is just another program that uses the card.
        shmd --socket=other.sock --config=/dev/null 2>other.log &
        wait_until shmctl --socket=other.sock status
        head -c 32M /dev/zero | shmctl --socket=other.sock put --heap=@ascend:0 - >/dev/null
        start_daemon
        start_tenant worker "alloc @ascend:0 $((64 << 20)) 1"
        shows 'map([.kind, .size / 1048576]) == [["client", 64], ["outside", 32]]' usage
}

test_devices_show_an_nvidia_cards_uuid() {
        [[ -e $build_tree/tests/sim/cuda-lib/libcuda.so.1 ]] || skip "the simulator is not built"
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        start_daemon
        wait_until shows 'any(.name == "cuda:0" and (.identity | startswith("GPU-")))' devices
        run 0 shmctl devices
        assert_contains "$out" "identity of cuda:0: GPU-"
        shows '.[] | select(.name == "cuda:0").promises | .read_only_faults and (.enforces_read_only | not)' \
                devices
        assert_contains "$(shmctl metrics)" 'identity="GPU-'
        assert_fits "$(COLUMNS=80 shmctl devices)"
}

test_cells_wrap_between_words() {
        start_daemon
        echo hello | shmctl put --label="alpha-one, beta two, gamma:three delta-four" - >/dev/null
        run 0 env COLUMNS=50 shmctl buffers --no-legend
        assert_equal "$(awk 'length > 50' <<<"$out")" ""
        ((${#out} > 100)) || fail "nothing was wrapped: $out"
        for part in "alpha-one," "beta two," gamma: three delta-four "1 token"; do
                assert_contains "$out" "$part"
        done
}

test_one_long_name_does_not_widen_a_long_listing() {
        start_daemon
        echo hello | shmctl put --label="$(printf 'x%.0s' {1..255})" - >/dev/null
        start_tenant w "alloc @host 64 3000"
        (($(shmctl buffers --no-legend | tail -n 1 | wc -c) < 200))
}

test_a_long_listing_is_printed_as_it_arrives() {
        start_daemon
        start_tenant w "alloc @host 64 8000"
        run 0 shmctl buffers
        assert_equal "$(grep -c LABEL <<<"$out")" 1
        assert_equal "$(awk '/ w\[/ { print $1 }' <<<"$out" | sort -u | wc -l)" 8000
        assert_equal "$(awk '/ w\[/ { print index($0, " w[") }' <<<"$out" | sort -u | wc -l)" 1
        assert_equal "$(shmctl buffers --sort=size --json | jq length)" 8000

        # A reader that stalls holds up neither the daemon, nor more rows than a pipe takes.
        exec {rows}< <(shmctl buffers --no-legend)
        read -r _ <&"$rows"
        holder_answers ok release 0 7999
        (($(wc -l <&"$rows") < 6000))
}

run_tests
