#!/bin/bash
# SPDX-License-Identifier: MIT
# package.sh TARBALL FOLDER: builds the Debian packages in FOLDER, which it empties first.
set -euo pipefail

rm -rf "$2"
mkdir -p "$2/source"
tar -xf "$1" -C "$2/source" --strip-components=1
cd "$2/source"

profiles=nocheck
if ! dpkg-checkbuilddeps -P "$profiles" 2>/dev/null; then
        # Ubuntu 22.04 has too old a setuptools.
        profiles+=,nopython
fi
DEB_BUILD_OPTIONS="nocheck noautodbgsym terse" dpkg-buildpackage --build=binary --no-sign \
        --no-pre-clean --jobs="${JOBS:-auto}" --build-profiles="$profiles"
