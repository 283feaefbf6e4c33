#!/bin/bash
# SPDX-License-Identifier: MIT
# tidy.sh FILE FLAG...: runs clang-tidy, unless the file has passed before with the same headers,
# flags, checks and clang-tidy. Run it beside .clang-tidy.
set -euo pipefail

passed=${XDG_CACHE_HOME:-$HOME/.cache}/shmd/tidy
inputs=$(gcc -M -MT .clang-tidy "$@" | tr -d '\\:')
key=$({
        echo "$@"
        stat -Lc '%s %Y' "$(command -v clang-tidy)"
        xargs cat <<<"$inputs"
} | sha256sum)
mark=$passed/${key%% *}

[[ -e $mark ]] ||
        clang-tidy --quiet "$1" -- "${@:2}" 2>&1 | sed '/^[0-9]* warnings\? generated\.$/d'
mkdir -p "$passed"
touch "$mark"
