# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/guards/test-guards tests/guards/stray
TESTS += tests/guards/test-guards
tests_guards_test_guards_SOURCES = \
	tests/guards/canary.c \
	tests/guards/limits.c \
	tests/guards/probe.c tests/guards/probe.h \
	tests/guards/programs.c \
	tests/guards/quarantine.c \
	tests/guards/reports.c \
	tests/guards/switches.c
tests_guards_test_guards_CPPFLAGS = $(AM_CPPFLAGS) \
	-DTEST_CC='"$(CC)"' -DTEST_SANITIZERS='"$(SANITIZER_CFLAGS)"'
tests_guards_test_guards_LDADD = $(HARNESS_LIBS)

# Without libtool's wrapper script, which valgrind would watch instead.
tests_guards_stray_LDADD = client/libshmclient.la
tests_guards_stray_LDFLAGS = -no-install
