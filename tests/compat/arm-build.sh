#!/bin/bash
# SPDX-License-Identifier: MIT
# arm-build.sh TREE: cross-compiles everything for aarch64 in TREE. In the place of each program it
# puts a script that runs it under qemu-user. So they start each other without binfmt_misc.
set -euo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
sysroot=$("$top/tools/cache.sh" arm64)
libraries=$sysroot/usr/lib/aarch64-linux-gnu
cc=(aarch64-linux-gnu-gcc --sysroot="$sysroot")

mkdir -p "$1"
cd "$1"
if ! grep -qsF "$sysroot" Makefile; then
        "$top/configure" --quiet --host=aarch64-linux-gnu --build=x86_64-linux-gnu \
                --enable-werror CC="${cc[*]}" CFLAGS=-O0 \
                PKG_CONFIG="env PKG_CONFIG_SYSROOT_DIR=$sysroot pkg-config" \
                PKG_CONFIG_LIBDIR="$libraries/pkgconfig" PKG_CONFIG_PATH=
fi
make -s -j "${JOBS:-$(nproc)}" check TESTS=

"${cc[@]}" -D_GNU_SOURCE -shared -fPIC -o qemu-gaps.so "$top/tests/compat/qemu-gaps.c"
emulator=(qemu-aarch64 -L "$sysroot" -E "LD_PRELOAD=$PWD/qemu-gaps.so")

find "$PWD" -type f -executable ! -name '*.*' | while read -r program; do
        readelf --file-header "$program" &>/dev/null || continue
        mv "$program" "$program.aarch64"
        # qemu spends memory on every page of addresses: 32 GiB on the Ascend driver's 8 TiB.
        cat >"$program" <<END
#!/bin/bash
ulimit -v $((64 << 20))
exec ${emulator[*]@Q} -0 "\$0" ${program@Q}.aarch64 "\$@"
END
        chmod +x "$program"
done
