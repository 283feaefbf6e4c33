#!/bin/bash
# SPDX-License-Identifier: MIT
# image.sh FILE: builds kubernetes/Containerfile from the packages in build/package, and writes the
# image to FILE. Its base is made anew each time, so that it has Debian's latest fixes.
set -euo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tools/debian.sh
. "$top/tools/debian.sh"

scratch=$(mktemp -d)
buildah=(buildah --root="$scratch/storage" --runroot="$scratch/run" --storage-driver=vfs)
trap '"${buildah[@]}" rm --all >/dev/null; rm -rf --one-file-system "$scratch"' EXIT
# Or Buildah would make a folder in /etc, for networks that this does not use.
export CONTAINERS_CONF=$scratch/containers.conf
printf '[network]\nnetwork_config_dir = "%s"\n' "$scratch" >"$CONTAINERS_CONF"
version=$(dpkg-deb --field "$top"/build/package/shmd_*.deb Version)

# shellcheck disable=SC2016 # mmdebstrap passes the root, into which it has copied this machine's
bootstrap "$scratch/base.tar" --dpkgopt=force-unsafe-io \
        --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --aptopt='Acquire::Languages "none"' \
        --customize-hook='truncate -s 0 "$1/etc/hostname" "$1/etc/resolv.conf"'
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$scratch/base.tar" /
"${buildah[@]}" commit --quiet --rm "$base" localhost/base

rm -f "$1"
"${buildah[@]}" build --isolation=chroot --pull-never --build-arg=BASE=localhost/base \
        --file="$top/kubernetes/Containerfile" --tag="docker-archive:$1:localhost/shmd:$version" "$top"
