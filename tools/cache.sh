#!/bin/bash
# SPDX-License-Identifier: MIT
# cache.sh NAME: prints the path of a folder in ~/.cache/shmd, which it fills first if need be.
# Nothing is installed on the machine, and whoever asks meanwhile waits.
#
#   root        a minimal system with systemd; needs root
#   arm64       the libraries and headers that shmd needs, for aarch64
#   oldest      gcc 10 and the headers of glibc 2.34; needs micromamba
#   promtool    that one program, without the server whose package it is in
#   released    the released commit, installed; status 77 without the project's history
#   kubernetes  its programs, etcd and Helm; needs micromamba
#   containerd  with runc and the CNI plug-ins; installed, it would displace Docker's
# shellcheck disable=SC2317 # the fill_ functions are called by name
set -euo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shmd
# shellcheck source=tools/debian.sh
. "$top/tools/debian.sh"

fill_root() {
        local IFS=,

        bootstrap "$folder" --include="$*"
}

# With a state of its own, apt needs no foreign architecture on the machine.
fill_arm64() {
        local state=$folder/apt mirror options file

        mirror=$(find_mirror)
        mkdir -p "$state"/{lists,archives}/partial
        touch "$state/status"
        echo "deb ${mirror:?apt knows no Debian mirror: run apt-get update} $suite main" \
                >"$state/sources.list"
        options=(-qq -o "APT::Architecture=arm64" -o "APT::Architectures=arm64"
                -o "APT::Sandbox::User=$(id -un)" -o "Dir::State=$state" -o "Dir::Cache=$state"
                -o "Dir::State::status=$state/status" -o "Dir::Etc::SourceParts=-"
                -o "Dir::Etc::SourceList=$state/sources.list")
        apt-get "${options[@]}" update
        apt-get "${options[@]}" install --download-only --no-install-recommends "$@"
        for file in "$state"/archives/*.deb; do
                dpkg-deb --extract "$file" "$folder"
        done
        # The emulator would show a program these in place of the machine's.
        rm -rf "${folder:?}"/{apt,bin,etc,sbin,var,usr/{bin,sbin,share}}
        [[ -e $folder/lib ]] || ln -s usr/lib "$folder/lib"
        find "$folder" -lname '/*' | while read -r file; do
                ln -sfnr "$folder$(readlink "$file")" "$file"
        done
}

from_conda_forge() {
        rmdir "$folder"
        micromamba create -qy -p "$folder" --override-channels -c conda-forge "$@"
}

fill_oldest() {
        from_conda_forge "$@"
}

fill_kubernetes() {
        from_conda_forge "$@"
}

download() {
        env -C "$folder" apt-get -qq -o "APT::Sandbox::User=$(id -un)" download "$@"
}

fill_containerd() {
        download "$@"
        find "$folder" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$folder" \; -delete
}

fill_promtool() {
        # Newer releases have a package for it.
        [[ -z $(apt-cache --names-only search '^promtool$') ]] || set -- promtool
        download "$1"
        dpkg-deb --fsys-tarfile "$folder"/*.deb |
                tar -x -C "$folder" --strip-components=3 ./usr/bin/promtool
        rm "$folder"/*.deb
}

fill_released() {
        mkdir "$folder/source"
        git -C "$top" archive "$1" | tar -x -C "$folder/source"
        autoreconf --install "$folder/source"
        env -C "$folder/source" ./configure --quiet --prefix="$folder" CFLAGS=-O0
        make -s -C "$folder/source" -j "${JOBS:-$(nproc)}" install
        rm -r "$folder/source"
}

case ${1-} in
root) packages=(dbus jq libjansson4 passwd python3 systemd systemd-sysv) ;;
arm64) packages=(check libc6-dev libjansson-dev libsystemd-dev) ;;
oldest) packages=(gcc_impl_linux-64=10 sysroot_linux-64=2.34) ;;
promtool) packages=(prometheus) ;;
kubernetes) packages=(kubernetes-{server,node,client}"=1.34" etcd kubernetes-helm=4) ;;
containerd) packages=(containerd containernetworking-plugins runc) ;;
released)
        packages=(7f5cf7daff3ee17d8df766e4a377663ad7d33258)
        git -C "$top" cat-file -e "${packages[0]}^{commit}" || exit 77
        ;;
*) echo "Usage: $0 root|arm64|oldest|promtool|released|kubernetes|containerd" >&2 && exit 2 ;;
esac
folder=$cache/$1-$(cksum <<<"$suite $(uname -m) ${packages[*]}" | cut -d' ' -f1)

# The root has set-uid programs that nobody updates, so other users stay out.
install -d -m 0700 "$cache"
exec 9>"$folder.lock"
flock 9

if [[ ! -d $folder || ! -e $folder.done ]]; then
        echo "Filling $folder, once." >&2
        rm -rf --one-file-system "$folder" "$folder.done"
        mkdir -m 0755 "$folder"
        "fill_$1" "${packages[@]}" >&2 9>&-
        touch "$folder.done"
fi
echo "$folder"
