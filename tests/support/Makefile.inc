# SPDX-License-Identifier: MIT
check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = \
	tests/support/asserts.h \
	tests/support/buffers.c tests/support/buffers.h \
	tests/support/cgroups.c tests/support/cgroups.h \
	tests/support/channels.c tests/support/channels.h \
	tests/support/child.c tests/support/child.h \
	tests/support/daemon.c tests/support/daemon.h \
	tests/support/groups.c tests/support/groups.h \
	tests/support/harness.h \
	tests/support/main.c \
	tests/support/raw.c tests/support/raw.h \
	tests/support/sets.c tests/support/sets.h \
	tests/support/sim.c tests/support/sim.h \
	tests/support/suite.c tests/support/suite.h \
	tests/support/system.c tests/support/system.h \
	tests/support/tenants.c tests/support/tenants.h
tests_support_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS) \
	-DTEST_BUILD_FOLDER='"$(abs_top_builddir)"' -DTEST_SOURCE_FOLDER='"$(abs_top_srcdir)"'

# With the library's code linked in, its private calls too. Tests that need no daemon can name
# libsupport.la, libbase.la and $(CHECK_LIBS) instead.
HARNESS_LIBS = tests/support/libsupport.la client/libclient.la $(CHECK_LIBS)
