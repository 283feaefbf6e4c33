# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/unit/test-unit
TESTS += tests/unit/test-unit
tests_unit_test_unit_SOURCES = \
	tests/unit/arithmetic.c \
	tests/unit/cgroup.c \
	tests/unit/charge.c \
	tests/unit/error.c \
	tests/unit/guard-layout.c daemon/model/layout.c \
	tests/unit/layouts.c \
	tests/unit/pool.c daemon/model/pool.c \
	tests/unit/socket.c \
	tests/unit/stream.c \
	tests/unit/text.c \
	tests/unit/token.c \
	tests/unit/tree.c \
	tests/unit/wire.c
tests_unit_test_unit_LDADD = \
	tests/support/libsupport.la proto/libproto.la base/libbase.la $(CHECK_LIBS)
