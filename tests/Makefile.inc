# SPDX-License-Identifier: MIT
if HAVE_CHECK
include tests/support/Makefile.inc
endif
