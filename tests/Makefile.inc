# SPDX-License-Identifier: MIT
if HAVE_CHECK
include tests/sim/Makefile.inc
include tests/support/Makefile.inc
# The longest first, so that a parallel run ends sooner.
include tests/survival/Makefile.inc
include tests/unit/Makefile.inc
include tests/hal/Makefile.inc
include tests/conformance/Makefile.inc
include tests/channels/Makefile.inc
include tests/integration/Makefile.inc
include tests/isolation/Makefile.inc
include tests/guards/Makefile.inc
include tests/cuda/Makefile.inc
include tests/gpu/Makefile.inc
include tests/operate/Makefile.inc
endif
include tests/compat/Makefile.inc
include tests/cxx/Makefile.inc
include tests/engines/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/kubernetes/Makefile.inc
include tests/manual/Makefile.inc
include tests/shmctl/Makefile.inc
include tests/systemd/Makefile.inc
include tests/tools/Makefile.inc
