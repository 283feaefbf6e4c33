#!/bin/bash
# SPDX-License-Identifier: MIT
# Which files load takes from the folders of transformers, diffusers and the hub's cache.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/shmctl/models.sh
. "$(dirname "$0")/models.sh"

unet=diffusion_pytorch_model

# weights FILE [KEY=TEXT...]: by default the one tensor w, which holds the file's name.
weights() {
        local pairs=("${@:2}") header='' data='' pair text

        (($# > 1)) || pairs=("w=${1##*/}")
        for pair in "${pairs[@]}"; do
                text=${pair#*=}
                header+=,$(tensor "${pair%%=*}" U8 ${#text} ${#data} $((${#data} + ${#text})))
                data+=$text
        done
        mkdir -p "$(dirname "$1")"
        safetensors "{${header#,}}" "$data" >"$1"
}

# loads "KEY=TEXT..." ARGUMENT...
loads() {
        local key contents=()

        run 0 shmctl --json load net "${@:2}"
        for key in $(shmctl --json show net | jq -r '.[].key | select(. != "__metadata__")'); do
                contents+=("$key=$(shmctl cat net "$key")")
        done
        assert_equal "${contents[*]}" "$1"
}

# refuses "ARGUMENT..." WORDS...
refuses() {
        local before arguments words

        before=$(shmctl sets)
        read -ra arguments <<<"$1"
        run 1 shmctl load net "${arguments[@]}"
        for words in "${@:2}"; do
                assert_contains "$err" "$words"
        done
        assert_equal "$(shmctl sets)" "$before"
}

make_pipeline() {
        mkdir -p pipe/{scheduler,tokenizer,guider}
        cat >pipe/model_index.json <<-EOF
	{"_class_name": ["file", "Pipeline"], "requires_safety_checker": false, "size": [1, 2],
	 "vae": ["diffusers", "AutoencoderKL"], "unet": ["diffusers", "UNet2DConditionModel"],
	 "text": ["transformers", "CLIPTextModel"], "safety_checker": [null, null],
	 "scheduler": ["diffusers", "DDIMScheduler"], "tokenizer": ["transformers", "CLIPTokenizer"],
	 "feature_extractor": ["transformers", "CLIPImageProcessor"], "guider": ["own", "Guide"]}
	EOF
        weights pipe/vae/$unet.safetensors w=V
        weights pipe/text/model.safetensors w=T
        weights pipe/unet/$unet-00001-of-00002.safetensors w=U
        weights pipe/unet/$unet-00002-of-00002.safetensors x=X
        index w $unet-00001-of-00002.safetensors x $unet-00002-of-00002.safetensors \
                >pipe/unet/$unet.safetensors.index.json
        echo {} | tee pipe/{vae,unet,text,tokenizer}/config.json >pipe/guider/guider_config.json
}

test_strays_beside_a_model_are_left() {
        start_daemon
        for name in consolidated optimizer model.fp16 ._model model-ema; do
                weights net/$name.safetensors
        done
        touch net/{pytorch_model.bin,training_args.bin,tf_model.h5}
        mkdir net/$unet.safetensors net/snapshots
        weights net/model.safetensors
        loads w=model.safetensors net
        assert_equal "$err" ""
        mv net/model.safetensors net/Model.SafeTensors
        loads w=model.safetensors net
}

test_stray_is_not_taken_for_a_model_that_is_not_there() {
        start_daemon
        weights net/head.safetensors
        loads w=head.safetensors net
        for name in pytorch_model.bin pytorch_model.bin.index.json $unet.bin tf_model.h5; do
                touch net/"$name"
                refuses net "$name" converted
                rm net/"$name"
        done
        echo {} >net/config.json
        refuses net head.safetensors "no model.safetensors"
        loads w=head.safetensors net/head.safetensors
}

test_adapter_is_not_the_model() {
        start_daemon
        weights lora/pytorch_lora_weights.safetensors
        refuses lora "an adapter" pytorch_lora_weights.safetensors
        weights net/adapter_model.safetensors
        echo {} >net/adapter_config.json
        refuses net "an adapter" adapter_model.safetensors
        loads w=adapter_model.safetensors net/adapter_model.safetensors
        touch net/pytorch_model.bin
        refuses net pytorch_model.bin
        weights net/model.safetensors
        loads w=model.safetensors net
        assert_contains "$err" "(adapter_model.safetensors), which is not applied"
}

test_configuration_names_the_weights() {
        start_daemon
        weights net/model.safetensors
        weights net/tuned.safetensors
        weights net/sub/tuned.safetensors w=below
        index w tuned.safetensors >net/sub/own.safetensors.index.json
        for pair in '"tuned.safetensors"=tuned.safetensors' '"sub/tuned.safetensors"=below' \
                '"sub/own.safetensors.index.json"=tuned.safetensors' null=model.safetensors; do
                printf '\xef\xbb\xbf{"limit": [0.0, Infinity], "n": 1%030d,\r\n"transformers_weights": %s,
                        "text_config": {"transformers_weights": "other.safetensors"}}' \
                        0 "${pair%=*}" >net/config.json
                loads "w=${pair#*=}" net
        done
        for pair in '"gone.safetensors"=is missing' '"../net/tuned.safetensors"=not a file in' \
                '"config.json"=no .safetensors file' '7=not a string' 'null,=malformed'; do
                echo "{\"transformers_weights\": ${pair%=*}}" >net/config.json
                refuses net net/config.json "${pair#*=}"
        done
        printf '\xff\xfe{\0}\0' >net/config.json
        refuses net net/config.json UTF-16
}

test_competing_weights_are_both_named() {
        start_daemon
        make_sharded_sample net
        weights net/model.safetensors
        refuses net "model.safetensors and model.safetensors.index.json"
        loads "a=AAAA b=BB c=CCC" net/model.safetensors.index.json
        mv net/model.safetensors.index.json .
        refuses net "model.safetensors and $first_shard"

        # What saving one file over shards leaves, and an index of that one file.
        rm net/model-*
        mv model.safetensors.index.json net
        loads w=model.safetensors net
        index w model.safetensors >net/model.safetensors.index.json
        loads w=model.safetensors net
        weights net/overlay.safetensors
        index w overlay.safetensors >net/model.safetensors.index.json
        refuses net model.safetensors overlay.safetensors
        echo '{' >net/model.safetensors.index.json
        refuses net "model.safetensors beside" malformed

        rm net/*.json
        weights net/$unet.safetensors
        refuses net "$unet.safetensors and model.safetensors"

        weights own/part.safetensors
        index w part.safetensors >own/one.safetensors.index.json
        loads w=part.safetensors own
        weights own/two.safetensors
        refuses own "one.safetensors.index.json and two.safetensors"
}

test_variants() {
        start_daemon
        weights net/model.fp16.safetensors
        loads w=model.fp16.safetensors net
        assert_equal "$(jq -r .variant <<<"$out")" fp16
        loads w=model.fp16.safetensors net/model.fp16.safetensors --variant=fp16
        touch net/pytorch_model.bin
        refuses net pytorch_model.bin --variant=fp16
        rm net/pytorch_model.bin
        weights net/model.bf16.safetensors
        refuses net --variant=fp16 --variant=bf16
        weights net/model.safetensors
        loads w=model.safetensors net
        loads w=model.bf16.safetensors net --variant=bf16
        refuses "net --variant=fp8" "variant fp8" model.bf16.safetensors
        refuses "net --variant=fp1" "variant fp1"
        refuses "net/model.safetensors --variant=fp16" "variant fp16"
}

test_sharded_variants() {
        start_daemon
        for names in model.fp16-0000N-of-00002:model.safetensors.index.fp16.json \
                $unet-0000N-of-00002.fp16:$unet.safetensors.fp16.index.json; do
                shard=${names%:*}.safetensors
                rm -rf net
                weights "net/${shard/N/1}" a=1
                weights "net/${shard/N/2}" b=2
                refuses net "${shard/N/1}" "index.fp16.json is missing"
                index a "${shard/N/1}" b "${shard/N/2}" >"net/${names#*:}"
                loads "a=1 b=2" net
                loads "a=1 b=2" "net/${names#*:}"
                weights net/model.safetensors
                loads w=model.safetensors net
                loads "a=1 b=2" net --variant=fp16
        done
}

# With files that have aged, so that only the fingerprint can tell the indexes apart.
test_index_decides_between_shards() {
        start_daemon
        weights net/base.safetensors a=1 b=1 c=1 unlisted=1
        weights net/patch.safetensors a=2 b=2 c=2
        wait_until has_aged net/patch.safetensors
        index a base.safetensors b patch.safetensors c base.safetensors >net/model.safetensors.index.json
        loads "a=1 b=2 c=1 unlisted=1" net
        index a patch.safetensors b base.safetensors c base.safetensors >net/model.safetensors.index.json
        loads "a=2 b=1 c=1 unlisted=1" net
        index a patch.safetensors b base.safetensors >net/model.safetensors.index.json
        refuses net 'tensor "c"' base.safetensors patch.safetensors
        index a patch.safetensors a base.safetensors >net/model.safetensors.index.json
        refuses net index.json 'tensor "a"' duplicate
}

test_contents_tell_the_format() {
        start_daemon
        for name in 0123abcd net.sft net.bin net.json; do
                weights $name
                loads w=$name $name
        done
        truncate -s -1 0123abcd
        refuses 0123abcd truncated
        truncate -s 12 0123abcd
        refuses 0123abcd truncated
        index w gone.safetensors >4567abcd
        refuses 4567abcd "shard is missing"
        { little_endian 4 && printf '{ 1}'; } >numbers
        run 0 shmctl load net numbers
        shmctl cat net numbers | cmp - numbers
}

test_cache_gives_one_snapshot() {
        local repository=models--org--net

        start_daemon
        mkdir -p $repository/snapshots/{aa,bb}
        weights $repository/blobs/1 w=old
        weights $repository/blobs/2 w=new
        ln -s ../../blobs/1 $repository/snapshots/aa/model.safetensors
        ln -s ../../blobs/2 $repository/snapshots/bb/model.safetensors
        refuses $repository aa bb refs/main
        mkdir $repository/refs
        printf 'bb\r\n' >$repository/refs/main
        loads w=new $repository
        rm $repository/blobs/2
        refuses $repository "link to a missing file"
        rm -r $repository/snapshots/bb
        refuses $repository "lacks bb"
        rm $repository/refs/main
        loads w=old $repository
}

test_pipeline_has_every_component() {
        start_daemon
        make_pipeline
        weights pipe/all-in-one.safetensors
        weights pipe/safety_checker/model.safetensors
        weights pipe/scheduler/stray.safetensors
        weights pipe/vae/model.safetensors
        for path in pipe pipe/model_index.json; do
                loads "text/w=T unet/w=U unet/x=X vae/w=V" $path
        done
        loads "w=U x=X" pipe/unet

        for component in text/model vae/$unet; do
                safetensors "{\"__metadata__\":{\"k\":\"${component%/*}\"}}" >"pipe/$component.safetensors"
        done
        loads "unet/w=U unet/x=X" pipe
        shows '.[-1].meta | fromjson == { "text/k": "text", "vae/k": "vae" }' show net

        weights pipe/model.safetensors
        echo {} >pipe/config.json
        refuses pipe model_index.json model.safetensors
}

test_pipeline_is_whole_or_refused() {
        start_daemon
        make_pipeline
        weights pipe/text/model.safetensors "$(printf %1019s k)=T"
        refuses pipe 'behind "text/"'
        mv pipe/text/{model,stray}.safetensors
        refuses pipe pipe/text stray.safetensors
        mv pipe/text/{stray.safetensors,pytorch_model.bin}
        refuses pipe pipe/text pytorch_model.bin
        rm pipe/text/pytorch_model.bin
        refuses pipe pipe/text "no .safetensors file"
        rm -r pipe/text
        refuses pipe "component text"
        for pair in '{"../pipe/vae": ["a", "B"]}=not the name of a folder' '{}=no component' \
                '{"vae": ["a", "B"], "vae": [null, null]}=duplicate' '[]=malformed'; do
                echo "${pair%=*}" >pipe/model_index.json
                refuses pipe model_index.json "${pair#*=}"
        done
}

test_variant_of_a_pipeline_applies_where_it_exists() {
        start_daemon
        make_pipeline
        refuses "pipe --variant=fp16" "variant fp16"
        weights pipe/vae/$unet.fp16.safetensors w=v
        weights pipe/text/model.fp16.safetensors w=t
        loads "text/w=T unet/w=U unet/x=X vae/w=V" pipe
        loads "text/w=t unet/w=U unet/x=X vae/w=v" pipe --variant=fp16
        rm pipe/text/model.safetensors
        loads "text/w=t unet/w=U unet/x=X vae/w=v" pipe
        touch pipe/unet/$unet.fp16.bin
        refuses "pipe --variant=fp16" $unet.fp16.bin
}

test_pipelines_of_other_shapes() {
        start_daemon
        weights flat/$unet.safetensors w=U
        echo {} >flat/config.json
        echo '{"scheduler": ["diffusers", "DDPMScheduler"], "unet": ["diffusers", "UNet2DModel"]}' \
                >flat/model_index.json
        loads unet/w=U flat

        weights many/control/$unet.safetensors w=0
        weights many/control_1/$unet.safetensors w=1
        echo '{"control": ["controlnet", "MultiControlNetModel"]}' >many/model_index.json
        loads "control/w=0 control_1/w=1" many
}

test_files_are_reported() {
        start_daemon
        make_sharded_sample net
        for _ in loaded unchanged; do
                run 0 shmctl load net net
                assert_equal "$(tail -n 3 <<<"$out" | xargs)" "From 2 files: net/$first_shard net/$second_shard"
        done
        shows ".files == [\"net/$first_shard\", \"net/$second_shard\"] and .variant == \"\"" load net net

        weights $'odd\xff/model.\e[2J.safetensors' w=1
        run 0 shmctl load net $'odd\xff'
        assert_contains "$out" 'variant ?[2J'
        assert_lacks "$out" $'\e'
        shows '.files == ["odd?/model.?[2J.safetensors"]' load net $'odd\xff'
}

run_tests
