# SPDX-License-Identifier: MIT
# One non-recursive build. Each folder's Makefile.inc appends to the lists below.

ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include $(top_builddir)/config.h -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/client
AM_CFLAGS = -std=gnu11 -pthread $(WARNING_CFLAGS) $(SANITIZER_CFLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
noinst_LTLIBRARIES =
check_PROGRAMS =
check_LTLIBRARIES =
check_DATA =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE README .clang-format .clang-tidy

include base/Makefile.inc
include proto/Makefile.inc
include hal/Makefile.inc
include daemon/Makefile.inc
include client/lib/Makefile.inc
include client/shmctl/Makefile.inc
include client/shmctl/doctor/Makefile.inc
include client/shmctl/model/Makefile.inc
include client/examples/Makefile.inc
include client/python/Makefile.inc
include systemd/Makefile.inc
include man/Makefile.inc
include docs/Makefile.inc
include debian/Makefile.inc
include rpm/Makefile.inc
include kubernetes/Makefile.inc
include tools/Makefile.inc
include tests/Makefile.inc
include bench/Makefile.inc
