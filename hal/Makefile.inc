# SPDX-License-Identifier: MIT
noinst_LTLIBRARIES += hal/libhal.la hal/libowner.la hal/libuser.la
hal_libhal_la_SOURCES = hal/hal.c hal/hal.h hal/status.c hal/status.h
hal_libowner_la_SOURCES = hal/owner.h
hal_libuser_la_SOURCES = hal/user.h

include hal/host/Makefile.inc
include hal/ascend/Makefile.inc
include hal/cuda/Makefile.inc
