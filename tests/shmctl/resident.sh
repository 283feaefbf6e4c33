#!/bin/bash
# SPDX-License-Identifier: MIT
# [Set] sections: when their models are loaded, and when they are left alone.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/shmctl/models.sh
. "$(dirname "$0")/models.sh"

# write_model FILE FOUR-LETTERS
write_model() {
        safetensors "{$(tensor a U8 4 0 4)}" "$2" >"$1.new"
        mv "$1.new" "$1"
}

# configure DEVICE [LINE...]
configure() {
        write_model net.safetensors DISK
        printf '%s\n' '[Heap weights]' "Device=$1" '[Set net]' "Path=$PWD/net.safetensors" \
                Heap=weights "${@:2}" >shmd.conf
}

# is STATE [SET]
is() {
        shows "any(.configured_sets[]; .name == \"${2-net}\" and .state == \"$1\")" status
}

# ends_with LETTERS
ends_with() {
        wait_until is loaded
        assert_equal "$(shmctl cat net a --heap=weights)" "$1"
}

publish() {
        write_model trained.safetensors "$1"
        shmctl load net trained.safetensors --heap=weights
}

start_split() {
        start_keeper
        keeper_pid=$!
        start_daemon --attach=keeper.sock "$@"
}

restart_front_end() {
        kill -KILL "$daemon_pid"
        wait "$daemon_pid" || true
        start_daemon --attach=keeper.sock "$@"
}

find_loader() {
        loader=$(pgrep -P "$daemon_pid" -f load-configured)
}

has_ended() {
        ! grep -s '^State:.[^Z]' "/proc/$1/status"
}

test_only_changed_files_are_loaded_again() {
        configure host
        start_daemon
        ends_with DISK
        version=$(newest_version net)
        grep -q "Loaded set \"net\" into heap weights from $PWD/net.safetensors" shmd.log

        shmctl reload
        ends_with DISK
        write_model net.safetensors DISK
        shmctl reload
        ends_with DISK
        assert_equal "$(newest_version net)" "$version"

        write_model net.safetensors NEXT
        shmctl reload
        ends_with NEXT
        shmctl unlink net --heap=weights
        is unlinked
        shmctl reload
        ends_with NEXT
}

test_a_trainers_version_gives_way_only_to_new_files() {
        configure host
        start_split
        ends_with DISK
        publish STEP
        restart_front_end
        ends_with STEP
        shmctl reload
        ends_with STEP

        write_model net.safetensors NEXT
        restart_front_end
        ends_with STEP
        shmctl reload
        ends_with NEXT

        write_model other.safetensors ELSE
        sed -i s/net.safetensors/other.safetensors/ shmd.conf
        restart_front_end
        ends_with ELSE
}

test_it_is_loaded_after_the_keepers_death() {
        configure host
        start_split
        ends_with DISK
        publish STEP
        kill -KILL "$keeper_pid"
        wait "$keeper_pid" || true
        start_keeper
        wait_until shows ".keeper_pid == $!" status
        ends_with DISK
}

test_a_bad_path_fails_alone_and_visibly() {
        printf '[Set early]\nPath=%s\n' "$PWD/late.safetensors" >first
        configure host
        cat first shmd.conf >both && mv both shmd.conf
        start_daemon
        ends_with DISK
        is failed early
        assert_contains "$(shmctl status)" "early in $UID@host, failed"
        assert_contains "$(shmctl metrics)" \
                "shmd_configured_set_state{set=\"early\",heap=\"$UID@host\",state=\"failed\"} 1"
        run 1 shmctl --json doctor
        jq -e 'any(.check == "sets" and .result == "failed" and (.finding | contains("late")))' <<<"$out"

        # As a mount does that comes late.
        write_model late.safetensors LATE
        wait_until is loaded early
        assert_equal "$(shmctl cat early a)" LATE
        assert_equal "$(grep -c 'Cannot load set "early".*late.safetensors' shmd.log)" 1

        truncate --size=20 net.safetensors
        shmctl reload
        wait_until is failed
        assert_equal "$(shmctl cat net a --heap=weights)" DISK
}

test_a_variant_is_taken() {
        mkdir folder
        write_model folder/model.safetensors FULL
        write_model folder/model.fp16.safetensors HALF
        configure host "Path=$PWD/folder" Variant=fp16
        start_daemon
        ends_with HALF
}

test_the_loader_sleeps_is_replaced_and_ends_with_the_daemon() {
        configure host
        start_daemon
        ends_with DISK
        wait_until shows '.n_clients == 1' status
        find_loader
        wait_until grep -q '^State:.S' "/proc/$loader/status"
        switches=$(grep ctxt "/proc/$loader/status")
        publish STEP
        shmctl metrics >/dev/null
        assert_equal "$(grep ctxt "/proc/$loader/status")" "$switches"

        kill -KILL "$loader"
        write_model net.safetensors NEXT
        shmctl reload
        ends_with NEXT
        find_loader
        kill -KILL "$daemon_pid"
        unset daemon_pid
        wait_until has_ended "$loader"
}

test_the_loader_can_be_run_by_hand() {
        configure host
        start_split --no-loader
        is waiting
        assert_contains "$(shmctl doctor || true)" "no loader"
        shmctl load-configured &
        ends_with DISK

        write_model net.safetensors NEXT
        restart_front_end --no-loader
        shmctl reload
        ends_with NEXT
}

# check_card KIND COPY
check_card() {
        configure "$1:0" "[Device $1:0]" Enable=no
        start_daemon
        wait_until shows '.configured_sets[0] | .state == "waiting" and (.reason | contains("off"))' status
        sed -i /Enable=/d shmd.conf
        shmctl reload
        ends_with DISK

        publish STEP
        kill -KILL "$(shmctl --json devices | jq ".[] | select(.name == \"$1:0\").driver_pid")"
        wait_until grep -q 'Lost set "net"' shmd.log
        ends_with DISK

        shmctl unlink net --heap=weights
        shmctl drain "$1:0"
        wait_until "$1-simctl" reset 0
        "$1-simctl" stall "$2:once"
        shmctl enable "$1:0"
        "$1-simctl" wait-stalled "$2"
        is loading
        find_loader
        kill -KILL "$(pgrep -P "$loader")"
        "$1-simctl" lift
        ends_with DISK
        grep -q 'Cannot load set "net".*killed by SIGKILL' shmd.log
}

test_it_follows_an_ascend_card() {
        use_simulator 910b
        check_card ascend drvMemcpy
}

test_it_follows_a_cuda_card() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        check_card cuda cuMemcpyHtoDAsync_v2
}

# The simulator's stall stands for any call that hangs, such as a read from a dead mount.
test_a_load_that_hangs_fails_alone_and_can_still_finish() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        configure cuda:1 '[Heap other]' Device=cuda:2 '[Set second]' "Path=$PWD/net.safetensors" \
                Heap=other '[Device cuda:0]' Enable=no '[Device cuda:2]' Enable=no
        mv net.safetensors old && ln -s old net.safetensors
        cuda-simctl fail '*:device=0'
        cuda-simctl stall cuMemcpyHtoDAsync_v2:device=1
        start_daemon
        cuda-simctl wait-stalled
        sed -i '$d' shmd.conf
        shmctl reload
        wait_until is loaded second
        wait_until shows '.configured_sets[0] | .state == "failed" and (.reason | contains("stalled"))' status
        assert_contains "$(cuda-simctl rules)" 'fail * seen=0'

        # The file that it has open stays as it is.
        write_model net.safetensors NEXT
        shmctl reload
        wait_until is loaded second
        cuda-simctl lift
        ends_with NEXT
}

# stalled_pid SET
stalled_pid() {
        shmctl --json status | jq -er ".configured_sets[] | select(.name == \"$1\") | .reason |
                capture(\"pid (?<pid>[0-9]+). has stalled\").pid"
}

# Waiting for the daemon, as for a large model's pages, would only begin again.
test_a_stalled_load_is_started_afresh_unless_it_waits_for_the_daemon() {
        ((${SHMD_TEST_THOROUGH:-0})) || skip "it takes over two minutes: set SHMD_TEST_THOROUGH=1"
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        configure cuda:0 '[Heap other]' Device=cuda:1 '[Set second]' "Path=$PWD/net.safetensors" \
                Heap=other '[Device cuda:1]' Enable=no
        cuda-simctl stall cuMemCreate:device=0
        cuda-simctl stall cuMemcpyHtoDAsync_v2:device=1:once
        start_daemon
        cuda-simctl wait-stalled cuMemCreate
        sed -i '$d' shmd.conf
        shmctl reload
        sleep 50
        is loading
        wait_until stalled_pid net
        waiting=$(stalled_pid net)
        wait_until stalled_pid second
        stuck=$(stalled_pid second)

        sleep 50
        shmctl reload
        wait_until stalled_pid second
        assert_equal "$(stalled_pid second)" "$stuck"
        sleep 11
        shmctl reload
        wait_until is loaded second
        wait_until has_ended "$stuck"
        assert_equal "$(stalled_pid net)" "$waiting"
        cuda-simctl lift
        ends_with DISK
}

test_a_load_that_kills_its_driver_is_given_up() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        configure cuda:0
        cuda-simctl stall cuMemCreate
        start_daemon
        for n in 1 2 3; do
                cuda-simctl wait-stalled cuMemCreate
                kill -KILL "$(shmctl --json devices | jq '.[] | select(.name == "cuda:0").driver_pid')"
                wait_until shows "any(.name == \"cuda:0\" and .n_restarts == $n)" devices
        done
        wait_until shows 'any(.name == "cuda:0" and .state == "ready")' devices
        cuda-simctl lift
        shows '.configured_sets[0] | .state == "failed" and (.reason | contains("3 loads"))' status
        shmctl reload
        ends_with DISK
}

# refuses TEXT LINE...
refuses() {
        printf '%s\n' "${@:2}" >shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" "$1"
}

test_mistakes_are_named() {
        refuses 'shmd.conf:1: [Set net] needs Path=' '[Set net]'
        refuses 'shmd.conf:2: Path=: "net" is not an absolute path' '[Set net]' Path=net
        refuses 'shmd.conf:3: [Set net] Heap=: there is no [Heap w]' '[Set net]' Path=/net Heap=w
        refuses 'as in [Set llama]' '[Set]'
        refuses 'Path= belongs in [Set NAME]' '[Heap w]' Path=/net
}

run_tests
