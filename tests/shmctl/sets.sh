#!/bin/bash
# SPDX-License-Identifier: MIT
# load, sets, show, cat and unlink on good models.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/shmctl/models.sh
. "$(dirname "$0")/models.sh"

assert_loads() {
        run 0 shmctl --json load "${@:2}"
        assert_equal "$(jq .changed <<<"$out")" "$1"
}

assert_sharded_sample() {
        assert_equal "$(shmctl --json show "$1" | jq -r 'map(.key) | join(" ")')" "a b c __metadata__"
        assert_equal "$(for key in a b c; do shmctl cat "$1" $key; done)" AAAABBCCC
}

layout_of() {
        shmctl --json show "$1" | jq -c 'map(del(.buffer))'
}

# overwrite FILE TEXT: the last bytes, in place, and leaves size and mtime as they were.
overwrite() {
        touch -r "$1" .stamp
        printf %s "$2" | dd of="$1" bs=1 seek=$(($(stat -Lc %s "$1") - ${#2})) conv=notrunc status=none
        touch -r .stamp "$1"
}

test_every_dtype_on_host_and_on_an_accelerator() {
        local header='"empty":{"dtype":"F32","shape":[3,0],"data_offsets":[0,0]}' end=1 keys=()

        header+=',"scalar":{"dtype":"I8","shape":[],"data_offsets":[0,1]}'
        for pair in BOOL:8 F4:4 F6_E2M3:6 F6_E3M2:6 U8:8 I8:8 F8_E5M2:8 F8_E4M3:8 F8_E8M0:8 \
                F8_E4M3FNUZ:8 F8_E5M2FNUZ:8 I16:16 U16:16 F16:16 BF16:16 I32:32 U32:32 F32:32 \
                C64:64 F64:64 I64:64 U64:64; do
                header+=,$(tensor "${pair%:*}" "${pair%:*}" 2,4 $end $((end + ${pair#*:})))
                keys+=("${pair%:*}")
                ((end += ${pair#*:}))
        done
        # Large enough for several threads.
        header+=,$(tensor large U8 5000001 $end $((end + 5000001)))
        make_file data $((end + 5000001))
        { safetensors "{$header}" && cat data; } >all.safetensors

        use_simulator 910b
        start_daemon
        for pair in host:64 ascend:0:512; do
                heap=--heap=h${pair##*:}
                shmctl create-heap "${heap#*=}" --device="${pair%:*}"
                assert_loads true net all.safetensors "$heap"
                for key in empty scalar "${keys[@]}" large; do
                        shmctl cat net "$key" "$heap"
                done | cmp - data
                shows "length == 25 and all(.offset % ${pair##*:} == 0)" show net "$heap"
                shows 'map({ key, value: .meta | fromjson }) | from_entries |
                       .scalar == { dtype: "I8", shape: [] } and .empty.shape == [3, 0] and
                       .F6_E2M3 == { dtype: "F6_E2M3", shape: [2, 4] }' show net "$heap"
                assert_loads false net all.safetensors "$heap"
        done
        overwrite all.safetensors X
        assert_loads true net all.safetensors "$heap"
        ascend-simctl violations
}

test_large_model_is_one_buffer() {
        local header='"__metadata__":{}' size=4200001

        start_daemon
        # In the file they lie in the opposite order.
        for i in 0 1 2; do
                header+=,$(tensor t$((2 - i)) U8 $size $((i * size)) $(((i + 1) * size)))
        done
        make_file data $((3 * size))
        { safetensors "{$header}" && cat data; } >net.safetensors
        assert_loads true net net.safetensors
        shows 'map(.buffer) | unique | length == 1' show net
        for key in t2 t1 t0; do shmctl cat net $key; done | cmp - data

        assert_loads false net net.safetensors
        for i in 1 2 3; do
                printf X | dd of=net.safetensors bs=1 seek=$((i * size)) conv=notrunc status=none
                assert_loads true net net.safetensors
        done
}

test_index_folder_and_download_cache() {
        local snapshot=models--org--net/snapshots/0123abcd

        start_daemon
        make_sharded_sample net
        mkdir -p $snapshot models--org--net/{blobs,refs} other single
        printf 0123abcd >models--org--net/refs/main
        for file in net/*; do
                blob=blobs/$(cksum <"$file" | cut -d' ' -f1)
                cp "$file" "models--org--net/$blob"
                ln -s "../../$blob" "$snapshot/${file#*/}"
        done
        ln -s $snapshot link
        cp net/model-* other
        # As an editor on Windows would save it.
        { printf '\xef\xbb\xbf' && sed 's/,/,\r\n\t/g' net/*.json; } >other/unet.safetensors.index.json
        cp net/*.json net/map.json
        whole_sample >single/adapter.safetensors
        touch single/._adapter.safetensors

        for path in net net/ net/model.safetensors.index.json net/map.json $snapshot link \
                link/model.safetensors.index.json models--org--net other single; do
                shmctl load --force net "$path"
                assert_sharded_sample net
        done
}

test_layout_does_not_depend_on_the_files() {
        start_daemon
        make_sharded_sample net
        whole_sample >whole.safetensors
        shmctl load sharded net
        shmctl load whole whole.safetensors
        assert_equal "$(layout_of whole)" "$(layout_of sharded)"
}

test_metadata_is_merged_and_kept() {
        start_daemon
        make_sharded_sample net
        run 0 shmctl load net net
        assert_equal "$err" ""
        shows '.[-1] | .size == 0 and .meta == "{\"format\":\"pt\",\"step\":\"7\"}"' show net

        safetensors "{\"__metadata__\":{\"format\":\"tf\"},$(tensor c U8 3 0 3)}" CCC >net/$second_shard
        run 0 shmctl load net net
        assert_contains "$err" "$second_shard has another \"format\""
        shows '.[-1].meta | fromjson == { format: "pt" }' show net

        text='"\u0000\n\u001b[2J\"\\\/é\u00e9\ud83d\ude00\u202e"'
        safetensors "{\"__metadata__\":{$text:$text},$(tensor 'é\u00e9\"' U8 1 0 1)}  " x >odd.safetensors
        shmctl load odd odd.safetensors
        shows ".[-1].meta | fromjson == { $text: $text }" show odd
        assert_equal "$(shmctl cat odd 'éé"')" x
        assert_lacks "$(shmctl show odd)" $'\e'

        safetensors '{"__metadata__":null}' >none.safetensors
        shmctl load none none.safetensors
        shows 'length == 0' show none
        assert_loads false none none.safetensors
}

test_any_tensor_name_is_kept_and_shown_as_text() {
        local keys=('' '\t' '\u0001' 'a\nb\u001b[2J' '\u009b2J' '\u202e') header='' map=() i

        start_daemon
        for i in "${!keys[@]}"; do
                header+=,$(tensor "${keys[i]}" U8 1 "$i" $((i + 1)))
                map+=("${keys[i]}" odd.safetensors)
        done
        safetensors "{${header#,}}" 012345 >odd.safetensors
        index "${map[@]}" >odd.index.json
        for path in odd.safetensors odd.index.json; do
                shmctl load --force net $path
                for i in "${!keys[@]}"; do
                        assert_equal "$(shmctl cat net "$(jq -j . <<<"\"${keys[i]}\"")")" "$i"
                done
        done
        shows "map(.key) == ([$(printf '"%s",' "${keys[@]}") empty] | sort)" show net
        assert_equal "$({ shmctl show net && shmctl --json show net; } | tr -d '\n -~')" ""
        assert_equal "$(shmctl show net --no-legend | awk '{ print $1 }' | paste -s)" \
                $'""\t?\t?\ta?b?[2J\t??2J\t???'
}

test_tensors_have_the_padding_that_ascend_needs() {
        use_simulator 910b
        start_daemon
        make_file data 1473
        { safetensors "{$(tensor a U8 480 0 480),$(tensor b U8 481 480 961),$(tensor c U8 512 961 1473),
                $(tensor d U8 0 0 0)}" && cat data; } >net.safetensors
        for pair in host:0,512,1024,0 ascend:0:0,512,1536,0; do
                heap=--heap=@${pair%:*}
                shmctl load net net.safetensors "$heap"
                shows "map(.offset) == [${pair##*:}]" show net "$heap"
                for key in a b c d; do shmctl cat net $key "$heap"; done | cmp - data
        done
        ascend-simctl violations
}

test_long_metadata_becomes_contents() {
        start_daemon
        for case in 65535:a 65536:a 65536:b; do
                length=${case%:*}
                json="{\"k\":\"$(printf "%$((length - 8))s" "${case#*:}")\"}"
                safetensors "{\"__metadata__\":$json,$(tensor a U8 1 0 1)}" x >long.safetensors
                assert_loads true net long.safetensors
                assert_loads false net long.safetensors
                shows ".[-1] | (.meta | length) + .size == $length and
                       (.meta == \"\") == ($length > 65535)" show net
                shows "(.[0].buffer != .[1].buffer) == ($length > 65535)" show net
        done
        assert_equal "$(shmctl cat net __metadata__)$(shmctl cat net a)" "${json}x"
}

test_any_other_file_is_one_entry() {
        start_daemon
        make_file net.gguf 300000
        echo '{"model_type": "llama"}' >config.json
        touch empty
        for file in net.gguf config.json empty; do
                shmctl load net "$PWD/$file"
                shows "map(.key) == [\"$file\"]" show net
                shmctl cat net $file | cmp - $file
        done
}

test_only_changed_files_are_loaded_again() {
        start_daemon
        make_sharded_sample net
        run 0 shmctl load net net
        assert_contains "$out" "Loaded net"
        assert_lacks "$(<shmd.log)" Refused
        version=$(newest_version net)

        touch net/*
        run 0 shmctl load net net
        assert_contains "$out" "net is unchanged"
        assert_equal "$(newest_version net)" "$version"
        assert_loads true net net --force
        (($(newest_version net) > version))

        overwrite net/$second_shard X
        assert_loads true net net
        assert_equal "$(shmctl cat net c)" CCX
        sed -i 's/"U8"/"I8"/' net/$second_shard
        assert_loads true net net
        shows 'length == 1' sets
}

# Only a file of some age is judged by its status.
test_change_to_an_aged_file_is_seen() {
        start_daemon
        in_memory=$(mktemp -p /dev/shm)
        whole_sample >net.safetensors
        whole_sample >open.safetensors
        exec {writer}>>open.safetensors
        echo data >"$in_memory"
        exec {memory}<"$in_memory"
        rm "$in_memory"
        wait_until has_aged /dev/fd/$memory
        assert_loads true net net.safetensors
        assert_loads false net net.safetensors
        overwrite net.safetensors X
        assert_loads true net net.safetensors

        # Either could be written through a mapping without a new time stamp.
        shmctl load memory /dev/fd/$memory
        shmctl load open open.safetensors
        exec {writer}>&-
        shmctl load closed open.safetensors
        [[ $(stat -fc %T . /dev/shm | xargs) =~ ^(ext2/ext3|xfs|btrfs)\ tmpfs$ ]] || return 0
        shows 'map(select(.fingerprint | test("unproven") | not).name) == ["closed"]' sets
}

test_load_is_not_bound_by_the_file_size_limit() {
        start_daemon
        make_file data 3000000
        (ulimit -f 1500 && shmctl load net data >/dev/null)
        shmctl cat net data | cmp - data
}

test_racing_loads_copy_once() {
        local pids=()

        start_daemon
        make_file data 3000000
        for i in 1 2 3 4; do
                shmctl --json load net data >result$i &
                pids+=($!)
        done
        for pid in "${pids[@]}"; do wait "$pid"; done
        jq -se '(map(select(.changed)) | length) == 1 and (map(.version) | unique | length) == 1' result?
}

test_waiting_load_is_never_refused() {
        use_simulator 910b
        start_daemon
        shmctl create-heap card --device=ascend:0
        echo old >old
        echo new >new
        ascend-simctl stall halMemCreate:device=0
        shmctl load --heap=card net old &
        first=$!
        ascend-simctl wait-stalled halMemCreate
        shmctl load --heap=card net new 2>errors &
        second=$!
        wait_until grep -q waiting errors
        ascend-simctl lift
        wait $first
        wait $second
        assert_equal "$(shmctl cat --heap=card net new) $(wc -l <errors)" "new 1"
        assert_lacks "$(<shmd.log)" Refused
}

test_old_versions_and_their_holders() {
        start_daemon
        make_file data 300000
        shmctl load net data
        version=$(newest_version net)
        # It keeps the version open until the pipe is read.
        mkfifo pipe
        exec {pipe}<>pipe
        shmctl cat net data >pipe &
        reader=$!
        wait_until shows '.[0].holders | length == 1' sets

        shmctl load --force net data
        shows "map(.state) == [\"old\", \"newest\"] and all(.name == \"net\" and .size == 300000) and
               .[0].version == $version and (.[0].holders | map(.pid)) == [$reader]" sets
        COLUMNS=80 run 0 shmctl sets
        assert_contains "$(grep ' old ' <<<"$out")" "shmctl[$reader]"
        assert_fits "$out"
        shows '.[-1].holders == [{ kind: "set", name: "net" }]' buffers
        assert_contains "$(shmctl buffers)" "set net"

        shows '.name == "net"' unlink net
        shows 'map(.state) == ["old"]' sets
        head -c 300000 <&"$pipe" | cmp - data
        wait $reader
        wait_until shows 'length == 0' sets
}

test_show_cat_and_unlink() {
        start_daemon
        whole_sample >net.safetensors
        shmctl load org/net net.safetensors
        assert_equal "$(shmctl show org/net --no-legend | awk 'NR == 1 { $1 = $1; print }')" "a 4B F16 [1, 2]"
        shows '.size == 2' cat org/net b -o out
        run 1 shmctl cat org/net d -o out
        assert_contains "$err" 'no key "d"'
        assert_equal "$(<out)" BB

        shmctl create-heap other
        shows 'length == 0' sets --heap=other
        run 1 shmctl unlink org/net --heap=other
        shmctl unlink org/net
        for verb in show unlink; do
                run 1 shmctl $verb org/net
                assert_contains "$err" org/net
        done
        for verb in load sets show cat unlink; do
                run 0 shmctl $verb --help
                assert_contains "$out" --heap
        done
}

test_progress_shows_on_a_terminal_only() {
        command -v script >/dev/null || skip "script is not installed"
        start_daemon
        make_file data 3000000
        run 0 env TERM=xterm script -qec "shmctl load net data" /dev/null
        [[ $out =~ Loading\ \[#+\]\ 100%.*/s.*left ]] || fail "no bar in: $out"
        run 0 shmctl load --force net data
        assert_equal "$err" ""
}

run_tests
