# SPDX-License-Identifier: MIT

# The library's code, which shmctl and some tests link whole for its unexported calls.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_SOURCES = \
	client/acquire.c \
	client/alloc.c \
	client/annotate.c client/annotate.h \
	client/atfork.c \
	client/buffer.c client/buffer.h \
	client/call.c client/call.h \
	client/connection.c client/connection.h \
	client/draft.c \
	client/explain.c client/explain.h \
	client/faults.c \
	client/fork.c client/fork.h \
	client/heap.c \
	client/inheritance.c client/inheritance.h \
	client/inspect.c client/inspect.h \
	client/library.c client/library.h \
	client/link.c \
	client/mapping.c client/mapping.h \
	client/notice.c \
	client/quarantine.c \
	client/release.c \
	client/resume.c \
	client/set.c client/set.h \
	client/table.c client/table.h \
	client/token.c \
	client/version.c \
	client/wait.c \
	client/work.c client/work.h
client_libclient_la_LIBADD = hal/libuser.la hal/libhal.la proto/libproto.la base/libbase.la

# It leaves fork and signal handlers behind, and a driver cannot be unloaded, so it stays loaded.
lib_LTLIBRARIES = client/libshmclient.la
client_libshmclient_la_SOURCES =
client_libshmclient_la_LIBADD = client/libclient.la
client_libshmclient_la_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,-z,nodelete \
	-Wl,--version-script=$(top_srcdir)/client/libshmclient.sym
EXTRA_client_libshmclient_la_DEPENDENCIES = client/libshmclient.sym

include_HEADERS = client/shmclient.h
pkgconfig_DATA = client/libshmclient.pc
EXTRA_DIST += client/libshmclient.sym
