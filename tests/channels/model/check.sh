#!/bin/bash
# SPDX-License-Identifier: MIT
# Has spin search every scene of channel.pml, and see that it finds each of the mistakes there.
# With a scene's name, and perhaps a mistake's, it runs that alone and shows the search's output.
set -euo pipefail

model=$(cd "$(dirname "$0")" && pwd)/channel.pml
scenes=(LONE HANDOVER LATE_POOL POOL_DEATH LATEST SUCCESSOR LATEST_SUCCESSOR)
# Each with a scene that it spoils, and how.
mistakes='
        SENDER_SLEEPS_AT_ONCE    LONE              invalid end state
        RECEIVER_SLEEPS_AT_ONCE  LONE              invalid end state
        LATE_ENTRY               LONE              invalid end state
        LATE_RELEASE             LONE              invalid end state
        LATE_FORGOTTEN           LATE_POOL         assertion violated
        LATE_RETIRED             LATEST            assertion violated
        LATE_PIN                 LATEST            assertion violated
        PIN_IS_TRUSTED           LATEST            assertion violated
        ONE_LOOK_AT_ROSTER       LATE_POOL         assertion violated
        NO_RAISE                 LATE_POOL         assertion violated
        SKIP_IS_UNSEEN           LATE_POOL         assertion violated
        STALE_HOLD_COUNTS        LATE_POOL         assertion violated
        LOSER_MOVES_CURSOR       LATE_POOL         assertion violated
        NO_WITNESS               HANDOVER          assertion violated
        ENDING_AFTER_RING        SUCCESSOR         assertion violated
        LAP_IS_UNSEEN            LONE              assertion violated
        HEAD_IS_TRUSTED          LATEST_SUCCESSOR  invalid end state'

number_of() {
        grep -oP "^#define \Q$1\E \K[0-9]+" "$model"
}

# search SCENE MISTAKE
search() {
        local scene mistake

        scene=$(number_of "$1") && mistake=$(number_of "$2") &&
                SCENE=$scene MISTAKE=$mistake ./pan -n -m20000 -w24
}

# verdict DESCRIPTION STATUS
verdict() {
        if (($2 == 0)); then
                echo "ok $((++n)) - $1"
        else
                echo "not ok $((++n)) - $1"
                sed 's/^/# /' output
                status=1
        fi
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
spin -a "$model"
gcc -w -DSAFETY -DNOREDUCE -DNOFAIR -DVECTORSZ=256 -o pan pan.c
if (($# > 0)); then
        search "$1" "${2:-NO_MISTAKE}"
        exit
fi

set +e
n=0 status=0
for scene in "${scenes[@]}"; do
        search "$scene" NO_MISTAKE &>output
        grep -q 'errors: 0$' output && ! grep -q -e 'not completed' -e 'too small' output
        holds=$?
        verdict "$scene holds in $(awk '/states, stored/ { print $1 }' output) states" $holds
done
while read -r mistake scene error; do
        search "$scene" "$mistake" &>output
        grep -q "^pan:1: $error" output
        verdict "$mistake spoils $scene" $?
done <<<"${mistakes#?}"
echo "1..$n"
exit $status
