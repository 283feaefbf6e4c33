#!/bin/bash
# SPDX-License-Identifier: MIT
# bundle.sh BUILD-TREE FOLDER [PYTHON...]: makes a folder that can be copied to a machine with a GPU,
# where FOLDER/check.py needs nothing but the driver, Python and a glibc as new as this machine's.
# Name a PYTHON, with its headers, of the version that is there; the default is python3.
set -euo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
programs=(daemon/shmd client/shmctl/shmctl tests/conformance/test-conformance)

die() {
        echo "bundle.sh: $1" >&2
        exit 2
}

# All but glibc's own, which must match the other machine's dynamic linker.
libraries_of() {
        ldd "$@" | awk '$2 == "=>" && $1 !~ /^(lib(c|m|dl|rt|pthread|resolv)\.so|.*ld-linux)/ { print $3 }' |
                sort -u
}

build_extension() {
        local settings headers suffix

        settings=$("$1" -c 'import sysconfig as s
print(s.get_config_var("EXT_SUFFIX"), s.get_path("include"))')
        read -r suffix headers <<<"$settings"
        [[ -f $headers/Python.h ]] || die "$1 has no headers in $headers: install python3-dev"
        # shellcheck disable=SC2086 # both may be several words
        ${CC:-cc} ${CFLAGS:--O2} -std=gnu11 -shared -fPIC -fvisibility=hidden -I"$top/client" \
                -isystem "$headers" "$top"/client/python/native/*.c -ldl \
                -o "$partial/python/shmclient/_native$suffix"
}

(($# >= 2)) || die "usage: bundle.sh BUILD-TREE FOLDER [PYTHON...]"
tree=$1 folder=${2%/} pythons=("${@:3}")
[[ ! -e $folder ]] || die "$folder exists: remove it, or name another"
for file in "${programs[@]}" client/.libs/libshmclient.so.0; do
        [[ -f $tree/$file ]] || die "$tree/$file is missing: run make -C $tree all ${programs[2]}"
done

partial=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$partial"' EXIT
chmod 755 "$partial"
# The programs' libraries lie apart, so that they hide none of Python's or PyTorch's.
mkdir -p "$partial"/{bin,lib/programs,python/shmclient}
cp "${programs[@]/#/$tree/}" "$partial/bin"
cp -L "$tree/client/.libs/libshmclient.so.0" "$partial/lib"
libraries_of "$partial"/bin/* | xargs -r -d '\n' cp -L -t "$partial/lib/programs"
cp "$top"/client/python/shmclient/*.py "$partial/python/shmclient"
cp "$top"/tests/gpu/{check.py,driver.py,kernels.ptx,rig.py,*_steps.py} "$partial"
for python in "${pythons[@]:-python3}"; do
        build_extension "$python"
done
mv -T "$partial" "$folder"
echo "$folder has $(du -sh "$folder" | cut -f1). Copy it, and run check.py in it."
