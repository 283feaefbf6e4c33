# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/conformance/test-conformance
TESTS += tests/conformance/test-conformance
tests_conformance_test_conformance_SOURCES = \
	tests/conformance/batches.c \
	tests/conformance/buffers.c \
	tests/conformance/channel-endings.c \
	tests/conformance/channel-memory.c tests/cuda/fixture.c \
	tests/conformance/channel-receivers.c \
	tests/conformance/channels.c \
	tests/conformance/guards.c tests/guards/probe.c \
	tests/conformance/heaps.c \
	tests/conformance/processes.c \
	tests/conformance/quotas.c \
	tests/conformance/sets.c \
	tests/conformance/target.c tests/conformance/target.h \
	tests/conformance/tokens.c
tests_conformance_test_conformance_LDADD = $(HARNESS_LIBS)
