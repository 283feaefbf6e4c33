# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/survival/test-survival
if LONG_TESTS
TESTS += tests/survival/test-survival
endif
EXTRA_DIST += \
	tests/survival/version-1/contents \
	tests/survival/version-1/keeper \
	tests/survival/version-1/state
tests_survival_test_survival_SOURCES = \
	daemon/keeper/protocol.c \
	daemon/state/file.c \
	tests/survival/channel-scenarios.c \
	tests/survival/golden.h \
	tests/survival/group-scenarios.c \
	tests/survival/keeper-death.c \
	tests/survival/keeper-protocol.c \
	tests/survival/ledger-sets.c \
	tests/survival/ledger.c tests/survival/ledger.h \
	tests/survival/memory.c \
	tests/survival/reload.c \
	tests/survival/restarts.c \
	tests/survival/rig.c tests/survival/rig.h \
	tests/survival/runs.c \
	tests/survival/scenarios.c \
	tests/survival/set-scenarios.c \
	tests/survival/sets.c \
	tests/survival/steps.c \
	tests/survival/storm.c \
	tests/survival/sweep.c tests/survival/sweep.h \
	tests/survival/tenant-scenarios.c \
	tests/survival/tracer.c tests/survival/tracer.h \
	tests/survival/unreadable.c \
	tests/survival/version-1.c
tests_survival_test_survival_LDADD = $(HARNESS_LIBS) daemon/libdaemon.la

# Without the library, whose private names the keeper has too.
check_PROGRAMS += tests/survival/test-formats
TESTS += tests/survival/test-formats
tests_survival_test_formats_SOURCES = \
	tests/survival/entries.c \
	tests/survival/golden.h \
	tests/survival/keeper-files.c
tests_survival_test_formats_LDADD = tests/support/libsupport.la daemon/libdaemon.la $(CHECK_LIBS)

check_PROGRAMS += tests/survival/shmd-failing
tests_survival_shmd_failing_SOURCES = \
	daemon/main.c \
	tests/survival/failing-malloc.c tests/survival/failing-malloc.h
tests_survival_shmd_failing_CPPFLAGS = $(DAEMON_CPPFLAGS)
tests_survival_shmd_failing_LDADD = daemon/libdaemon.la
