# SPDX-License-Identifier: MIT
if LONG_TESTS
TESTS += tests/cxx/cmake.sh
endif
EXTRA_DIST += tests/cxx/cmake.sh tests/cxx/user.cpp
