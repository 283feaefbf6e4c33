#!/bin/bash
# SPDX-License-Identifier: MIT
# Fails if a C file of the product lacks a comment on its job below the licence line, or below
# its include guard. Run it in the root of the sources.
set -euo pipefail

find base proto hal daemon client -path client/python/build -prune -o -name '*.[ch]' -exec awk '
        FNR == 1 { opened = 0; next }
        /^#(ifndef|define) [A-Z_]+_H$/ { next }
        NF && !opened++ && !/^\/\*/ { print FILENAME ": no opening line on its job"; status = 1 }
        END { exit status }' {} +
