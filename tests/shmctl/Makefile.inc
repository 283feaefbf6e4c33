# SPDX-License-Identifier: MIT
shmctl_tests = \
	tests/shmctl/refusals.sh \
	tests/shmctl/sets.sh \
	tests/shmctl/transfer.sh \
	tests/shmctl/verbs.sh
TESTS += $(shmctl_tests)
EXTRA_DIST += $(shmctl_tests) tests/shmctl/common.sh tests/shmctl/models.sh
