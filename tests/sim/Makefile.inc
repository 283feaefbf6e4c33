# SPDX-License-Identifier: MIT

check_LTLIBRARIES += \
	tests/sim/libsimstate.la \
	tests/sim/libascend_sim.la \
	tests/sim/libascend_hal.la \
	tests/sim/libascendcl.la
check_PROGRAMS += tests/sim/ascend-simctl
check_DATA += tests/sim/lib/libascend_hal.so
EXTRA_DIST += tests/sim/README.md tests/sim/ascend/README.md tests/sim/ascend/stage.sh
CLEANFILES += \
	tests/sim/lib/*.so \
	tests/sim/lib/models/*/driver/version.info \
	tests/sim/lib/models/*/driver/lib64/driver/*.so

sim_cflags = $(AM_CFLAGS) -fvisibility=hidden
# Without -rpath, libtool makes no shared object of a library that is never installed.
sim_ldflags = -module -avoid-version -shared -rpath /nonexistent
simctl_sources = tests/sim/control.c tests/sim/control.h tests/sim/simctl.c

tests_sim_libsimstate_la_CFLAGS = $(sim_cflags)
tests_sim_libsimstate_la_SOURCES = \
	base/error.c base/text.c base/utf8.c \
	tests/sim/bytes.c tests/sim/bytes.h \
	tests/sim/call.c tests/sim/call.h \
	tests/sim/pids.c tests/sim/pids.h \
	tests/sim/pinned.c tests/sim/pinned.h \
	tests/sim/rules.c tests/sim/rules.h \
	tests/sim/state.c tests/sim/state.h \
	tests/sim/table.c tests/sim/table.h

tests_sim_libascend_sim_la_CFLAGS = $(sim_cflags)
tests_sim_libascend_sim_la_LDFLAGS = $(sim_ldflags)
tests_sim_libascend_sim_la_LIBADD = tests/sim/libsimstate.la
tests_sim_libascend_sim_la_SOURCES = \
	tests/sim/ascend/abi.h \
	tests/sim/ascend/access.h \
	tests/sim/ascend/copy.c tests/sim/ascend/copy.h \
	tests/sim/ascend/devices.c \
	tests/sim/ascend/driver.c tests/sim/ascend/driver.h \
	tests/sim/ascend/model.h \
	tests/sim/ascend/names.c \
	tests/sim/ascend/objects.c tests/sim/ascend/objects.h \
	tests/sim/ascend/runtime.c \
	tests/sim/ascend/share.c \
	tests/sim/ascend/streams.c tests/sim/ascend/streams.h \
	tests/sim/ascend/symbols.h \
	tests/sim/ascend/vmm.c

tests_sim_libascend_hal_la_CFLAGS = $(sim_cflags)
tests_sim_libascend_hal_la_LDFLAGS = $(sim_ldflags)
tests_sim_libascend_hal_la_SOURCES = tests/sim/ascend/forward.c

tests_sim_libascendcl_la_CFLAGS = $(sim_cflags) -DFORWARD_ACL
tests_sim_libascendcl_la_LDFLAGS = $(sim_ldflags)
tests_sim_libascendcl_la_SOURCES = tests/sim/ascend/forward.c

tests/sim/lib/libascend_hal.so: tests/sim/ascend/stage.sh \
		tests/sim/libascend_sim.la tests/sim/libascend_hal.la tests/sim/libascendcl.la
	$(AM_V_GEN)$(SHELL) $(top_srcdir)/tests/sim/ascend/stage.sh tests/sim/.libs tests/sim/lib

tests_sim_ascend_simctl_LDADD = tests/sim/libsimstate.la
tests_sim_ascend_simctl_SOURCES = tests/sim/ascend/objects.c $(simctl_sources)

check_PROGRAMS += tests/sim/test-ascend-sim
TESTS += tests/sim/test-ascend-sim
tests_sim_test_ascend_sim_CPPFLAGS = $(AM_CPPFLAGS) -DSIM_BUILD_DIR='"$(abs_top_builddir)/tests/sim"'
tests_sim_test_ascend_sim_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
tests_sim_test_ascend_sim_LDADD = $(CHECK_LIBS)
tests_sim_test_ascend_sim_SOURCES = \
	tests/sim/ascend/harness.c tests/sim/ascend/harness.h \
	tests/sim/ascend/test-control.c \
	tests/sim/ascend/test-names.c \
	tests/sim/ascend/test-runtime.c \
	tests/sim/ascend/test-sharing.c \
	tests/sim/ascend/test-vmm.c

include tests/sim/cuda/Makefile.inc
