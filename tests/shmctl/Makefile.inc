# SPDX-License-Identifier: MIT

shmctl_tests = \
	tests/shmctl/seeing.sh \
	tests/shmctl/transfer.sh \
	tests/shmctl/verbs.sh
shmctl_long_tests = \
	tests/shmctl/channels.sh \
	tests/shmctl/choosing.sh \
	tests/shmctl/completion.sh \
	tests/shmctl/metrics.sh \
	tests/shmctl/pinned.sh \
	tests/shmctl/refusals.sh \
	tests/shmctl/resident.sh \
	tests/shmctl/selecting.sh \
	tests/shmctl/set-aside.sh \
	tests/shmctl/sets.sh \
	tests/shmctl/tenants.sh \
	tests/shmctl/top.sh
TESTS += $(shmctl_tests)
if LONG_TESTS
TESTS += $(shmctl_long_tests)
endif
EXTRA_DIST += $(shmctl_tests) $(shmctl_long_tests) tests/shmctl/common.sh tests/shmctl/models.sh

check_PROGRAMS += tests/shmctl/tenant
tests_shmctl_tenant_LDADD = client/libshmclient.la

if HAVE_CHECK
check_PROGRAMS += tests/shmctl/test-cgroups
TESTS += tests/shmctl/test-cgroups
tests_shmctl_test_cgroups_SOURCES = tests/shmctl/cgroups.c client/shmctl/cgroup.c
tests_shmctl_test_cgroups_LDADD = tests/support/libsupport.la base/libbase.la $(CHECK_LIBS)
endif
