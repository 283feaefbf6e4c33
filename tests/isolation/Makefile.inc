# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/isolation/test-isolation
TESTS += tests/isolation/test-isolation
tests_isolation_test_isolation_SOURCES = \
	tests/isolation/access.c \
	tests/isolation/bookkeeping.c \
	tests/isolation/container.c tests/isolation/container.h \
	tests/isolation/descriptors.c \
	tests/isolation/fairness.c \
	tests/isolation/file-lock.c \
	tests/isolation/host-pages.c \
	tests/isolation/identity.c \
	tests/isolation/limits.c \
	tests/isolation/memory.c \
	tests/isolation/namespaces.c \
	tests/isolation/refusals.c \
	tests/isolation/replies.c \
	tests/isolation/seals.c \
	tests/isolation/sockets.c \
	tests/isolation/tenant-cards.c \
	tests/isolation/tenant-life.c \
	tests/isolation/tenants.c \
	tests/isolation/text.c \
	tests/isolation/users.c tests/isolation/users.h
tests_isolation_test_isolation_LDADD = $(HARNESS_LIBS)
