#!/bin/bash
# SPDX-License-Identifier: MIT
# Bash completion, against the help that the table of verbs gives.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

# shellcheck source=client/shmctl/completion/shmctl
. "$source_tree/client/shmctl/completion/shmctl"

# Prints what is offered after these words, which readline splits at "=" and ":" too.
offers() {
        set +eu
        trap - ERR
        COMP_LINE="shmctl $1" COMP_POINT=$((${#1} + 7))
        _shmctl shmctl "${1##*[ =:]}"
        printf '%s\n' "${COMPREPLY[@]}" | sort | paste -s -d ' '
}

test_every_verb_and_option_is_offered() {
        verbs=$(sed -n 's/^        { "\([a-z-]*\)", verb_.*/\1/p' "$source_tree/client/shmctl/verbs.c" | sort)
        assert_equal "$(offers '')" "$(xargs <<<"$verbs")"
        assert_equal "$(offers 'help hea')" "heap heaps"
        for verb in $verbs; do
                assert_equal "$(offers "$verb -")" \
                        "$(shmctl "$verb" --help | grep -o -e ' --[a-z-]*=\?' | sort | xargs)"
        done
        assert_equal "$(offers '--socket top --json buffers --min')" "--min-age= --min-size="
}

test_choices_are_offered() {
        assert_equal "$(offers 'buffers --kept-by=')" "client set token"
        assert_equal "$(offers 'clients --sort u')" "unit user"
        assert_equal "$(offers 'heaps --sort=')" ""
        assert_equal "$(offers 'heap ')" ""
}

test_variants_come_from_the_folder() {
        mkdir -p net/unet
        touch net/model{,.ema,.fp16-0000{1,2}-of-00002}.safetensors \
                net/unet/diffusion_pytorch_model.bf16.safetensors
        assert_equal "$(offers 'load net net --variant=')" "bf16 ema fp16"
        assert_equal "$(offers 'load --variant=')" ""
}

test_names_come_from_the_daemon() {
        use_simulator 910b
        start_daemon
        shmctl create-heap video --device=host
        echo hello >file
        # shellcheck disable=SC2016 # a name, and it must stay one
        for name in 'my net' '$(touch oops)'; do
                shmctl load "$name" file --heap=video
        done
        wait_until shows 'length == 5' devices
        socket=$SHMD_SOCKET
        SHMD_SOCKET=$PWD/nobody.sock

        assert_equal "$(offers "--socket=$socket heap v")" video
        assert_equal "$(offers "--socket $socket put --heap=@ascend:")" "0 1 3 6"
        assert_equal "$(offers "--socket=$socket usage --device h")" host
        # shellcheck disable=SC2016
        assert_equal "$(offers "--socket=$socket show ")" '\$\(touch\ oops\) my\ net'
        assert_equal "$(offers "--socket=$socket cat --heap video my\\ net ")" file
        assert_equal "$(offers "--socket=$socket create-heap ")" ""
        [[ ! -e oops ]]
}

run_tests
