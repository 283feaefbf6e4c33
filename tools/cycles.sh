#!/bin/bash
# SPDX-License-Identifier: MIT
# cycles.sh [-v]: fails if the product's modules, or its top folders, depend on each other in a
# cycle. Run it in the root of the sources. -v prints every dependency instead.
set -euo pipefail

mapfile -t files < <(find base proto hal daemon client -path client/python/build -prune -o \
        -name '*.[ch]' -print | sort)
# Lines of "USER USED REASON".
edges=$(awk -f "$(dirname "$0")/dependencies.awk" "${files[@]}" | sort -u)
[[ ${1-} != -v ]] || exec cat <<<"$edges"

cycles=$(cut -d' ' -f1,2 <<<"$edges" | LC_ALL=C tsort 2>&1 >/dev/null) && exit
# tsort lists the members of each cycle below a heading. Show what ties them together, once.
awk 'function explain(i, heading) {
                for (i = 1; i <= n; i++)
                        if (user[i] in members && used[i] in members && !shown[i]++)
                                print (heading++ ? "" : "In a cycle:\n") "    " reason[i]
                delete members
        }
        NR == FNR { user[++n] = $1; used[n] = $2; sub(/^[^ ]+ [^ ]+ /, ""); reason[n] = $0; next }
        /contains a loop/ { explain(); next }
        { members[$2] }
        END { explain() }' <(echo "$edges") <(echo "$cycles")
exit 1
