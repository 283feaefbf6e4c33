# SPDX-License-Identifier: MIT
noinst_LTLIBRARIES += base/libbase.la
base_libbase_la_SOURCES = \
	base/account.c base/account.h \
	base/cgroup.c base/cgroup.h \
	base/clock.h \
	base/error.c base/error.h \
	base/fd.h \
	base/level.h \
	base/list.h \
	base/name.c base/name.h \
	base/readers.c base/readers.h \
	base/socket.c base/socket.h \
	base/text.c base/text.h \
	base/tree.c base/tree.h \
	base/utf8.c base/utf8.h \
	base/util.h
