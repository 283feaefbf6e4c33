# SPDX-License-Identifier: MIT

# The library's code, which shmctl and some tests link whole for its unexported calls. It is in
# layers, and each uses only those listed before it:
#   process/  what the whole process shares: errors, the lock, regions, guards
#   link/     the sockets, and waiting on them
#   request/  calls, which have a reply, and notices, which have none
#   memory/   mappings, references, and what queued work and fork() do to them
#   set/      sets and drafts
#   ./        the other public calls, and those for shmctl
#   channel/  the ends of channels
#   torch/    PyTorch's allocator
noinst_LTLIBRARIES += client/libclient.la
client_libclient_la_SOURCES = \
	client/lib/process/annotate.c client/lib/process/annotate.h \
	client/lib/process/faults.c client/lib/process/faults.h \
	client/lib/process/library.c client/lib/process/library.h \
	client/lib/process/process.c client/lib/process/process.h \
	client/lib/process/quarantine.c client/lib/process/quarantine.h \
	client/lib/process/region.c client/lib/process/region.h \
	client/lib/link/connection.h \
	client/lib/link/lifeline.c client/lib/link/lifeline.h \
	client/lib/link/link.c client/lib/link/link.h \
	client/lib/link/signal.c client/lib/link/signal.h \
	client/lib/link/wait.c client/lib/link/wait.h \
	client/lib/request/call.c client/lib/request/call.h \
	client/lib/request/card-proof.c client/lib/request/card-proof.h \
	client/lib/request/notice.c client/lib/request/notice.h \
	client/lib/memory/acquire.c client/lib/memory/acquire.h \
	client/lib/memory/atfork.c client/lib/memory/atfork.h \
	client/lib/memory/buffer.c client/lib/memory/buffer.h \
	client/lib/memory/inheritance.c client/lib/memory/inheritance.h \
	client/lib/memory/mapping.c client/lib/memory/mapping.h \
	client/lib/memory/release.c client/lib/memory/release.h \
	client/lib/memory/session.c client/lib/memory/session.h \
	client/lib/memory/work.c client/lib/memory/work.h \
	client/lib/set/draft.c client/lib/set/draft.h \
	client/lib/set/layout.c client/lib/set/layout.h \
	client/lib/set/resume.c \
	client/lib/set/set.c client/lib/set/set.h \
	client/lib/set/table.c client/lib/set/table.h \
	client/lib/set/version.c client/lib/set/version.h \
	client/lib/set/watch.c client/lib/set/watch.h \
	client/lib/channel/end.h \
	client/lib/channel/frame.c client/lib/channel/frame.h \
	client/lib/channel/life.c client/lib/channel/life.h \
	client/lib/channel/open.c \
	client/lib/channel/peers.c client/lib/channel/peers.h \
	client/lib/channel/receiver.c client/lib/channel/receiver.h \
	client/lib/channel/sender.c client/lib/channel/sender.h \
	client/lib/channel/wait.c client/lib/channel/wait.h \
	client/lib/access.c \
	client/lib/alloc.c client/lib/alloc.h \
	client/lib/connect.c \
	client/lib/descriptor.c \
	client/lib/heap.c \
	client/lib/inspect-rows.c client/lib/inspect.c client/lib/inspect.h \
	client/lib/token.c \
	client/lib/torch/allocator.c \
	client/lib/torch/blocks.c client/lib/torch/blocks.h
client_libclient_la_LIBADD = hal/libuser.la hal/libhal.la proto/libproto.la base/libbase.la

# It leaves fork and signal handlers behind, and a driver cannot be unloaded, so it stays loaded.
lib_LTLIBRARIES = client/libshmclient.la
client_libshmclient_la_SOURCES =
client_libshmclient_la_LIBADD = client/libclient.la
client_libshmclient_la_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,-z,nodelete \
	-Wl,--version-script=$(top_srcdir)/client/lib/libshmclient.sym
EXTRA_client_libshmclient_la_DEPENDENCIES = client/lib/libshmclient.sym

include_HEADERS = client/shmclient.h client/shmclient.hpp
pkgconfig_DATA = client/lib/libshmclient.pc
EXTRA_DIST += client/lib/libshmclient.sym

cmakedir = $(libdir)/cmake/shmclient
cmake_DATA = client/lib/shmclient-config.cmake client/lib/shmclient-config-version.cmake
CLEANFILES += $(cmake_DATA)
EXTRA_DIST += client/lib/shmclient-config.cmake.in client/lib/shmclient-config-version.cmake.in

# Not through configure, which would leave ${prefix} in the paths.
make_cmake = $(MKDIR_P) client/lib && $(SED) -e 's|@libdir[@]|$(libdir)|' \
	-e 's|@includedir[@]|$(includedir)|' -e 's|@PACKAGE_VERSION[@]|$(PACKAGE_VERSION)|' \
	$(srcdir)/$@.in >$@.new && mv $@.new $@

client/lib/shmclient-config.cmake: client/lib/shmclient-config.cmake.in Makefile
	$(AM_V_GEN)$(make_cmake)
client/lib/shmclient-config-version.cmake: client/lib/shmclient-config-version.cmake.in Makefile
	$(AM_V_GEN)$(make_cmake)
