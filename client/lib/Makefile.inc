# SPDX-License-Identifier: MIT

# The library's code, which shmctl and some tests link whole for its unexported calls.
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_SOURCES = \
	client/lib/acquire.c \
	client/lib/alloc.c \
	client/lib/annotate.c client/lib/annotate.h \
	client/lib/atfork.c \
	client/lib/buffer.c client/lib/buffer.h \
	client/lib/call.c client/lib/call.h \
	client/lib/connection.c client/lib/connection.h \
	client/lib/draft.c \
	client/lib/explain.c client/lib/explain.h \
	client/lib/faults.c \
	client/lib/fork.c client/lib/fork.h \
	client/lib/heap.c \
	client/lib/inheritance.c client/lib/inheritance.h \
	client/lib/inspect.c client/lib/inspect.h \
	client/lib/library.c client/lib/library.h \
	client/lib/link.c \
	client/lib/mapping.c client/lib/mapping.h \
	client/lib/notice.c \
	client/lib/quarantine.c \
	client/lib/release.c \
	client/lib/resume.c \
	client/lib/set.c client/lib/set.h \
	client/lib/table.c client/lib/table.h \
	client/lib/token.c \
	client/lib/torch/allocator.c \
	client/lib/torch/loans.c client/lib/torch/loans.h \
	client/lib/version.c \
	client/lib/wait.c \
	client/lib/work.c client/lib/work.h
client_libclient_la_LIBADD = hal/libuser.la hal/libhal.la proto/libproto.la base/libbase.la

# It leaves fork and signal handlers behind, and a driver cannot be unloaded, so it stays loaded.
lib_LTLIBRARIES = client/libshmclient.la
client_libshmclient_la_SOURCES =
client_libshmclient_la_LIBADD = client/libclient.la
client_libshmclient_la_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,-z,nodelete \
	-Wl,--version-script=$(top_srcdir)/client/lib/libshmclient.sym
EXTRA_client_libshmclient_la_DEPENDENCIES = client/lib/libshmclient.sym

include_HEADERS = client/shmclient.h
pkgconfig_DATA = client/lib/libshmclient.pc
EXTRA_DIST += client/lib/libshmclient.sym
