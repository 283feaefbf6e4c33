# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2154 # stages.sh sets $top, $logs and $jobs
# The stages of stages.sh that check what gets shipped. Each prepare_STAGE only downloads and
# compiles. Those run in the background from the start, in the time that earlier stages leave idle.

start_preparing() {
        local stage wanted=()

        for stage; do
                ! declare -F "prepare_$stage" >/dev/null || wanted+=("$stage")
        done
        ((${#wanted[@]} > 0)) || return 0
        # Here, so that two trees never bring the generated files up to date at once.
        build release Makefile config.h
        in_background prepare "${wanted[@]}"
        preparer=$!
}

prepare() {
        local stage

        for stage; do
                "prepare_$stage"
        done
}

wait_until_prepared() {
        [[ -z $preparer ]] || wait "$preparer"
        preparer=
}

make_tarball() {
        rm -f build/release/shmd-*.tar.xz
        XZ_OPT=-0 make -s -C build/release -j "$jobs" "$@"
}

fill_container_root() {
        # Whoever needs it next tells of a failure.
        ((EUID != 0)) || tools/cache.sh root &>"$logs/container-root.log"
}

# openEuler 22.03's compiler and C library.
check_with_gcc_10() {
        local prefix headers=build/oldest

        prefix=$(tools/cache.sh oldest) || return
        # Only these, or a header that glibc gained later would be found too.
        mkdir -p "$headers"
        ln -sf /usr/include/{check.h,check_stdint.h,jansson.h,jansson_config.h} \
                /usr/include/{systemd,valgrind} "$headers"
        each_c_file release "$prefix/bin/x86_64-conda-linux-gnu-gcc" -fsyntax-only -Wall -Werror \
                -isystem "$headers" {}
}

prepare_compat() {
        # Whoever needs it next tells of a failure.
        tools/cache.sh released &>"$logs/released.log"
        if [[ $(uname -m) == x86_64 ]] && command -v micromamba; then
                record gcc-10 check_with_gcc_10
        fi >/dev/null
}

stage_compat() {
        step compat-self-test tests/compat/self-test.sh
        if build plain; then
                step abi make -s -C build/plain check-abi
                step symbol-versions tests/compat/versions.sh build/plain/daemon/shmd \
                        build/plain/client/{shmctl/shmctl,.libs/libshmclient.so}
        fi
        wait_until_prepared
        if [[ $(uname -m) == x86_64 ]] && command -v micromamba >/dev/null; then
                report gcc-10
        else
                skip gcc-10 "it comes through micromamba, on x86-64"
        fi
        build plain check TESTS= && step takeover env -C build/plain "$top/tests/compat/takeover.sh"
}

# The suites run elsewhere. That the tarball lacks none of their files is checked directly. This is
# also where clang builds everything.
check_tarball() {
        local missing

        make_tarball distcheck TESTS= \
                DISTCHECK_CONFIGURE_FLAGS='--quiet CC=clang CFLAGS=-O0 --enable-werror' || return
        missing=$(comm -23 <(sources ! -name '*~' ! -path '.ci/*' | tr '\0' '\n' | sort) \
                <(tar -tf build/release/shmd-*.tar.xz | cut -d/ -f2- | sort))
        [[ -z $missing ]] || ! printf 'Not in the tarball:\n%s\n' "$missing"
}

prepare_dist() {
        record distcheck check_tarball
}

stage_dist() {
        wait_until_prepared
        report distcheck
}

# Two stages need them.
prepare_debs() {
        [[ -f $logs/debs.status ]] || record debs ./run package
        [[ $(<"$logs/debs.status") == 0 ]]
}

# Not optimized, since nothing that is checked depends on it. rpm knows of no package here.
build_rpms() {
        local options=()

        [[ -e $(echo build/package/python3-shmclient_*.deb) ]] || options=(--without python)
        rm -rf build/rpm
        rpmbuild -tb --nodeps "${options[@]}" --define="_topdir $top/build/rpm" \
                --dbpath="$top/build/rpm/database" --define='optflags -O0' \
                --define="_smp_mflags -j$jobs" build/release/shmd-*.tar.xz
}

prepare_package() {
        [[ -f /etc/debian_version ]] || return
        fill_container_root
        prepare_debs || return
        record lintian lintian --fail-on error,warning build/package/*.changes
        record rpms build_rpms
}

stage_package() {
        [[ -f /etc/debian_version ]] || { skip package "this is not Debian or Ubuntu" && return; }
        wait_until_prepared
        report debs || return
        report lintian
        report rpms && step rpm-contents tests/systemd/rpm.sh build/rpm/RPMS/* build/package
        step packages tests/systemd/boot.sh packages build/package
}

can_run_cluster() {
        ((EUID == 0)) && is_debian_on_x86 && command -v micromamba >/dev/null
}

prepare_kubernetes() {
        can_run_cluster || return
        # Whoever needs them next tells of a failure.
        { tools/cache.sh kubernetes && tools/cache.sh containerd; } &>"$logs/kubernetes-install.log" &
        prepare_debs && record image tools/image.sh build/shmd-image.tar
        wait
}

# The cluster mostly waits, so it runs beside the later stages.
stage_kubernetes() {
        can_run_cluster ||
                { skip kubernetes "it needs root and micromamba, on Debian for x86-64" && return; }
        wait_until_prepared
        [[ $(cat "$logs/debs.status") == 0 ]] || { report debs || return; }
        report image || return
        record kubernetes timeout 30m tests/kubernetes/cluster.sh build/shmd-image.tar \
                tests/kubernetes/scenes.sh &
        late_steps+=(kubernetes)
        step csi-driver timeout 30m tests/kubernetes/driver.sh build/package
}

prepare_systemd() {
        fill_container_root
}

stage_systemd() {
        build plain check TESTS= || return
        step systemd tests/systemd/boot.sh inside build/plain
        step systemd-cards tests/systemd/boot.sh cards build/plain
}

# This is also where the tarball is built among its sources, as the README has it.
cross_compile() {
        rm -rf build/arm && mkdir build/arm && make_tarball dist &&
                tar -xf build/release/shmd-*.tar.xz -C build/arm --strip-components=1 &&
                build/arm/tests/compat/arm-build.sh build/arm
}

is_debian_on_x86() {
        [[ $(uname -m) == x86_64 ]] && grep -qsx ID=debian /etc/os-release
}

prepare_arm() {
        ! is_debian_on_x86 || record arm-build cross_compile
}

stage_arm() {
        is_debian_on_x86 || { skip arm "the cross build needs Debian on x86-64" && return; }
        wait_until_prepared
        report arm-build && step arm env -C build/arm "$top/tests/compat/arm-tests.sh"
}
