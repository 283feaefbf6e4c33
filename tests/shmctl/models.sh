# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Writes small models.

first_shard=model-00001-of-00002.safetensors
second_shard=model-00002-of-00002.safetensors

little_endian() {
        for shift in 0 8 16 24 32 40 48 56; do
                printf -v octal %o $(($1 >> shift & 255))
                printf %b "\\0$octal"
        done
}

# safetensors HEADER [DATA]
safetensors() {
        little_endian ${#1}
        printf %s "$1" "${2-}"
}

# tensor KEY DTYPE SHAPE BEGIN END
tensor() {
        printf '"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}' "$@"
}

# index KEY SHARD...
index() {
        local map

        printf -v map '"%s":"%s",' "$@"
        echo "{\"metadata\":{\"total_size\":9,\"more\":[-1.5e3,true,null,NaN,-Infinity]},\"weight_map\":{${map%,}}}"
}

# Both samples have the tensors a, b and c, which hold AAAA, BB and CCC.
make_sharded_sample() {
        mkdir -p "$1"
        safetensors "{\"__metadata__\":{\"format\":\"pt\"},$(tensor b U8 2 0 2),$(tensor a F16 1,2 2 6)}" \
                BBAAAA >"$1/$first_shard"
        safetensors "{$(tensor c U8 3 0 3),\"__metadata__\":{\"step\":\"7\",\"format\":\"pt\"}}" \
                CCC >"$1/$second_shard"
        index c $second_shard a $first_shard b $first_shard >"$1/model.safetensors.index.json"
}

whole_sample() {
        local tensors

        tensors=$(tensor b U8 2 7 9),$(tensor c U8 3 0 3),$(tensor a F16 1,2 3 7)
        safetensors "{$tensors,\"__metadata__\":{\"step\":\"7\",\"format\":\"pt\"}}" CCCAAAABB
}

has_aged() {
        (($(date +%s) > $(stat -Lc %Z "$1") + 2))
}

newest_version() {
        shmctl --json sets | jq -e ".[] | select(.name == \"$1\" and .state == \"newest\").version"
}
