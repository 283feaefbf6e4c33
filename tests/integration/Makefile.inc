# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/integration/test-integration
TESTS += tests/integration/test-integration tests/integration/library.sh
EXTRA_DIST += tests/integration/library.sh
tests_integration_test_integration_SOURCES = \
	tests/integration/arguments.c \
	tests/integration/ascend.c \
	tests/integration/buffer-fd.c \
	tests/integration/builds.c \
	tests/integration/cards.h \
	tests/integration/connections.c \
	tests/integration/drain.c \
	tests/integration/driver-faults.c \
	tests/integration/drivers.c \
	tests/integration/fairness.c \
	tests/integration/fork.c \
	tests/integration/groups.c \
	tests/integration/inheritance.c \
	tests/integration/model.c \
	tests/integration/parking.c tests/integration/parking.h \
	tests/integration/parking-faults.c \
	tests/integration/patience.c \
	tests/integration/protocol.c \
	tests/integration/set-layouts.c \
	tests/integration/set-memory.c \
	tests/integration/set-pages.c \
	tests/integration/sets.c \
	tests/integration/startup.c \
	tests/integration/stopping.c \
	tests/integration/syscalls.c \
	tests/integration/threads.c \
	tests/integration/upgrade.c \
	tests/integration/watches.c \
	tests/isolation/users.c
tests_integration_test_integration_LDADD = $(HARNESS_LIBS)
