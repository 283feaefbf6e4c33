# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/tools/holder
tests_tools_holder_LDADD = client/libshmclient.la
TESTS += tests/tools/structure.sh
EXTRA_DIST += tests/tools/structure.sh tests/tools/tap.sh
