#!/bin/bash
# SPDX-License-Identifier: MIT
# load onto each vendor's card: through pinned memory, reading while it copies.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/shmctl/models.sh
. "$(dirname "$0")/models.sh"

# More pieces than there are threads, so that each thread's memory is used again. The tensors lie
# across pieces, and the last is not whole.
make_model() {
        local size=18000001

        make_file data $((2 * size))
        { safetensors "{$(tensor a U8 $size 0 $size),$(tensor b U8 $size $size $((2 * size)))}" &&
                cat data; } >net.safetensors
}

assert_loaded() {
        for key in a b; do shmctl cat net $key "$heap"; done | cmp - data
        shows '.changed | not' load net net.safetensors "$heap"
        "$kind-simctl" violations
}

count_calls() {
        "$kind-simctl" calls | awk -v call="$1" '$1 == call { n = $2 } END { print n + 0 }'
}

has_made_calls() {
        (($(count_calls "$1") >= $2))
}

# check_load KIND ALLOC FREE COPY
check_load() {
        kind=$1 heap=--heap=@$1:0
        make_model
        start_daemon

        # One copy stands still, and the other eight are read and done meanwhile.
        "$kind-simctl" stall "$4:once"
        env "${kind^^}_SIM_PINNED=1" shmctl load net net.safetensors "$heap" &
        loader=$!
        "$kind-simctl" wait-stalled "$4"
        wait_until has_made_calls "$4" 9
        "$kind-simctl" lift
        wait $loader
        has_made_calls "$2" 2
        assert_equal "$(count_calls "$3")" "$(count_calls "$2")"
        assert_loaded

        "$kind-simctl" fail "$4:nth=3"
        run 1 shmctl load --force net net.safetensors "$heap"
        assert_contains "$err" "$4"
        assert_equal "$(count_calls "$3")" "$(count_calls "$2")"
        "$kind-simctl" lift

        "$kind-simctl" fail "$2"
        shmctl load --force net net.safetensors "$heap"
        assert_loaded
        env "${kind^^}_SIM_PINNED=1" shmctl load --force net net.safetensors "$heap"
        run 1 "$kind-simctl" violations
        assert_contains "$out" pageable
}

test_ascend() {
        use_simulator 910b
        check_load ascend aclrtMallocHost aclrtFreeHost drvMemcpy
}

test_cuda() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        check_load cuda cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync_v2
}

run_tests
