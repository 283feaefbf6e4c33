#!/bin/bash
# SPDX-License-Identifier: MIT
# Models that load must refuse, and leave the current version alone.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/shmctl/models.sh
. "$(dirname "$0")/models.sh"

index_file=net/model.safetensors.index.json

start_with_sample() {
        start_daemon
        make_sharded_sample net
        shmctl load net net
        sets_before=$(shmctl sets)
}

# refuses PATH WORDS...
refuses() {
        run 1 shmctl load net "$1"
        for words in "${@:2}"; do
                assert_contains "$err" "$words"
        done
        assert_equal "$out" ""
        assert_equal "$(shmctl sets)" "$sets_before"
}

# refuses_header HEADER DATA WORDS...
refuses_header() {
        safetensors "$1" "$2" >bad.safetensors
        refuses bad.safetensors bad.safetensors "${@:3}"
}

test_truncated_shard() {
        start_with_sample
        truncate -s -1 net/$second_shard
        refuses net $second_shard 'tensor "c"' truncated
        for size in 20 7 0; do
                truncate -s $size net/$second_shard
                refuses net $second_shard truncated
        done
}

test_truncated_index_is_not_taken_for_a_plain_file() {
        start_with_sample
        head -c 30 $index_file >other.index.json
        refuses other.index.json other.index.json
}

test_missing_shard() {
        start_with_sample
        rm net/$second_shard
        refuses net $second_shard 'tensor "c"' missing
        ln -s ../blobs/0123 net/$second_shard
        refuses net $second_shard 'tensor "c"' "link to a missing file"
        rm net/$second_shard $index_file
        refuses net $first_shard "index.json is missing"
}

test_git_lfs_pointer() {
        start_with_sample
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 123\n' 0 >net.gguf
        refuses net.gguf net.gguf "git lfs pull"
        cp net.gguf net/$second_shard
        refuses net $second_shard 'tensor "c"' "Git LFS pointer"
        cp net.gguf $index_file
        refuses net $index_file "Git LFS pointer"
}

test_wrong_offsets() {
        start_with_sample
        refuses_header "{$(tensor a U8 2 0 2),$(tensor b U8 2 1 3)}" 123 '"b" overlaps tensor "a"'
        refuses_header "{$(tensor a U8 2 0 2),$(tensor b U8 2 0 2)}" 12 '"b" overlaps tensor "a"'
        refuses_header "{$(tensor a U8 2 1 3)}" 12 'tensor "a"' "out of range"
        refuses_header "{$(tensor a U8 1 18446744073709551614 18446744073709551615)}" 1 "out of range"
        refuses_header "{$(tensor a U8 1 0 18446744073709551617)}" 1 'tensor "a"' "64 bits"
        refuses_header "{$(tensor a U8 2 2 0)}" 12 'tensor "a"' "end before"
        refuses_header "{$(tensor a U8 2 -1 1)}" 12 'tensor "a"' negative
        refuses_header "{$(tensor a U8 2 0 2,2)}" 12 'tensor "a"' "two numbers"
        refuses_header "{$(tensor a U8 1 1 2)}" 12 'tensor "a"' gap
        refuses_header "{$(tensor a U8 1 0 1)}" 12 "belong to no tensor"
}

test_shape_that_does_not_match() {
        start_with_sample
        refuses_header "{$(tensor a F32 2,3 0 4)}" 1234 'tensor "a"' "[2,3] of F32 takes 24 bytes"
        refuses_header "{$(tensor a F32 "" 0 0)}" "" 'tensor "a"' "takes 4 bytes"
        refuses_header "{$(tensor a F4 3 0 2)}" 12 'tensor "a"' "whole bytes"
        refuses_header "{$(tensor a U8 4294967296,4294967296 0 0)}" "" 'tensor "a"' "too large"
        refuses_header "{$(tensor a U8 1.0 0 1)}" 1 'tensor "a"' "whole number"
        refuses_header "{$(tensor a U8 "$(printf '1,%.0s' {1..256})1" 0 1)}" 1 dimensions
        refuses_header "{$(tensor a F128 1 0 16)}" 1 'tensor "a"' F128
        refuses_header '{"a":{"dtype":"U8","data_offsets":[0,1]}}' 1 'tensor "a"' 'no "shape"'
}

test_duplicate_key() {
        start_with_sample
        refuses_header "{$(tensor a U8 1 0 1),$(tensor a U8 1 0 1)}" 1 'tensor "a"' duplicate
        refuses_header "{$(tensor a U8 1 0 1),$(tensor b U8 1 1 2),$(tensor '\u0061' U8 1 2 3)}" 123 \
                'tensor "a"' duplicate
        refuses_header '{"a":{"dtype":"U8","dtype":"I8"}}' "" 'tensor "a"' duplicate
        refuses_header '{"__metadata__":{"k":"1","k":"1"}}' "" '"k" is a duplicate'
        refuses_header '{"__metadata__":{},"__metadata__":{}}' "" duplicate

        index a $first_shard a $first_shard >$index_file
        refuses net $index_file 'tensor "a"' duplicate
        index a $first_shard c $second_shard >$index_file
        safetensors "{$(tensor c U8 1 0 1),$(tensor b U8 1 1 2)}" 12 >net/$second_shard
        refuses net $first_shard $second_shard 'tensor "b"' duplicate
}

test_oversized_header() {
        start_with_sample
        for size in 100000001 -1; do
                little_endian $size >bad.safetensors
                truncate -s 101000000 bad.safetensors
                refuses bad.safetensors bad.safetensors "header is too large" 100000000
        done
        echo '<!DOCTYPE html>' >bad.safetensors
        refuses bad.safetensors "web page"
}

test_malformed_header() {
        start_with_sample
        for header in '' '[]' '{' '{,}' '{}x' '{"a"}' '{"\x":1}' '{"\ud800":1}' $'{"\xc0\x80":1}'; do
                refuses_header "$header" "" "malformed JSON"
        done
        refuses_header "{\"$(printf %16777217s k)\":1}" "" "longer than 16 MiB"
        refuses_header '{"__metadata__":{"step":7}}' "" '"step"' "not a string"
        refuses_header "{\"a\":{\"x\":$(printf '[%.0s' {1..200})" "" nested
        refuses_header "{$(tensor 'a\u001b[2J\u0000b' U8 1 0 1)}" 1 'tensor "a?[2J?b"' "a NUL"
        refuses_header "{$(tensor "$(printf %1024s k)" U8 1 0 1)}" 1 "1024 bytes" 1023
        refuses_header "{$(tensor '' U8 1 0 1),$(tensor '' U8 1 1 2)}" 12 'tensor ""' duplicate
}

test_index_that_does_not_match_its_shards() {
        start_with_sample
        index a $first_shard d $first_shard >$index_file
        refuses net $first_shard 'tensor "d"' missing
        index a $second_shard b $first_shard >$index_file
        refuses net $second_shard 'tensor "a"' missing
        for shard in ../net/$first_shard "$PWD/net/$first_shard" ""; do
                index a "$shard" >$index_file
                refuses net $index_file 'tensor "a"' "not a file in the index's folder"
        done
        for text in '{}' '{"weight_map":{}}' '{"weight_map":{"a":1}}' '{"weight_map":'; do
                echo "$text" >$index_file
                refuses net $index_file
        done
        printf '{\n"weight_map": {\n"a": "%s",\n}}' $first_shard >$index_file
        refuses net $index_file "on line 4: expected a string, but found '}'"
        printf '\xff\xfe{\0}\0' >$index_file
        refuses net $index_file UTF-16
}

test_paths_that_are_no_model() {
        start_with_sample
        mkdir folder
        mkfifo pipe
        refuses nothing nothing "No such file"
        refuses pipe "not a regular file"
        refuses /proc/version "longer than its size"
        refuses folder "no .safetensors file"
        whole_sample | tee folder/one.safetensors >folder/two.safetensors
        refuses folder one.safetensors two.safetensors
}

test_model_that_does_not_fit() {
        printf '[Device host]\nUserQuota=4M\n' >shmd.conf
        start_daemon
        truncate -s 3M old new
        truncate -s 5M large
        echo new 1<>new
        shmctl load net old
        sets_before=$(shmctl sets)

        refuses large large "needs 5 MiB" "limit is 4 MiB"
        refuses new new "needs 3 MiB" "has 1 MiB" "shmctl unlink"
        run 1 shmctl load other new
        assert_contains "$err" "left; 'shmctl usage' shows"
        shmctl load net old
        shmctl unlink net
        shmctl load net new
}

test_file_that_changes_while_it_is_read() {
        use_simulator 910b
        start_daemon
        shmctl create-heap card --device=ascend:0
        echo old >data
        ascend-simctl stall halMemCreate:device=0
        shmctl load --heap=card net data 2>errors &
        load=$!
        ascend-simctl wait-stalled halMemCreate
        echo newer >data
        ascend-simctl lift
        if wait $load; then fail "it was published"; fi
        assert_contains "$(<errors)" "data changed while"
        wait_until shows 'length == 0' sets
}

run_tests
