# SPDX-License-Identifier: MIT
# Not part of "make check". See "./run test compat arm".
EXTRA_DIST += \
	tests/compat/abi.sh \
	tests/compat/arm-build.sh \
	tests/compat/arm-tests.sh \
	tests/compat/cut-growth.awk \
	tests/compat/libshmclient.abi \
	tests/compat/libshmclient.constants \
	tests/compat/qemu-gaps.c \
	tests/compat/self-test.sh \
	tests/compat/takeover.sh \
	tests/compat/versions.sh \
	tests/compat/workload.c

abi_arguments = client/.libs/libshmclient.so $(srcdir)/client/shmclient.h \
	$(srcdir)/tests/compat/libshmclient

check-abi: client/libshmclient.la
	$(srcdir)/tests/compat/abi.sh check $(abi_arguments)

# What the baseline lacks is not guarded, so record additions. A break cannot be recorded.
record-abi: check-abi
	$(srcdir)/tests/compat/abi.sh record $(abi_arguments)

.PHONY: check-abi record-abi
