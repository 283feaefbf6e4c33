# SPDX-License-Identifier: MIT
if HAVE_CHECK
include tests/support/Makefile.inc
include tests/unit/Makefile.inc
endif
