# SPDX-License-Identifier: MIT
if HAVE_CHECK
include tests/support/Makefile.inc
include tests/unit/Makefile.inc
endif
include tests/shmctl/Makefile.inc
include tests/systemd/Makefile.inc
include tests/tools/Makefile.inc
