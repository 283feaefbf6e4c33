# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/tools/holder
tests_tools_holder_LDADD = client/libshmclient.la
TESTS += tests/tools/structure.sh
EXTRA_DIST += \
	run \
	tests/tools/cache.sh \
	tests/tools/package.sh \
	tests/tools/shipping.sh \
	tests/tools/stages.sh \
	tests/tools/structure.sh \
	tests/tools/tally.awk \
	tests/tools/tap.sh
