# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/tools/holder
tests_tools_holder_LDADD = client/libshmclient.la
TESTS += tests/tools/lint.sh
EXTRA_DIST += tests/tools/lint.sh tests/tools/tap.sh
