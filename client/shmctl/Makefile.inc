# SPDX-License-Identifier: MIT
bin_PROGRAMS += client/shmctl/shmctl
client_shmctl_shmctl_SOURCES = \
	client/shmctl/arguments.c client/shmctl/arguments.h \
	client/shmctl/array.h \
	client/shmctl/buffers.c \
	client/shmctl/cgroup.c client/shmctl/cgroup.h \
	client/shmctl/channel-ends.c client/shmctl/channel-ends.h \
	client/shmctl/channels.c \
	client/shmctl/check.c \
	client/shmctl/clients.c \
	client/shmctl/destination.c client/shmctl/destination.h \
	client/shmctl/devices.c \
	client/shmctl/drain.c \
	client/shmctl/format.c client/shmctl/format.h \
	client/shmctl/heaps.c \
	client/shmctl/help.c \
	client/shmctl/holders.c client/shmctl/holders.h \
	client/shmctl/io.c client/shmctl/io.h \
	client/shmctl/json.h \
	client/shmctl/layout.c client/shmctl/layout.h \
	client/shmctl/listing.c client/shmctl/listing.h \
	client/shmctl/load.c client/shmctl/load.h \
	client/shmctl/loader.c \
	client/shmctl/main.c \
	client/shmctl/map.c \
	client/shmctl/metrics.c \
	client/shmctl/process.c client/shmctl/process.h \
	client/shmctl/progress.c client/shmctl/progress.h \
	client/shmctl/put.c \
	client/shmctl/rows.h \
	client/shmctl/save.c \
	client/shmctl/screen.c client/shmctl/screen.h \
	client/shmctl/selection.c client/shmctl/selection.h \
	client/shmctl/sets.c \
	client/shmctl/shares.c client/shmctl/shares.h \
	client/shmctl/shmctl.h \
	client/shmctl/snapshot.c client/shmctl/snapshot.h \
	client/shmctl/status.c \
	client/shmctl/sweep.c client/shmctl/sweep.h \
	client/shmctl/table.c client/shmctl/table.h \
	client/shmctl/tenants.c \
	client/shmctl/tokens.c \
	client/shmctl/top.c \
	client/shmctl/top-frame.c client/shmctl/top-frame.h \
	client/shmctl/usage.c \
	client/shmctl/users.c client/shmctl/users.h \
	client/shmctl/values.c client/shmctl/values.h \
	client/shmctl/verbs.c client/shmctl/verbs.h \
	client/shmctl/width.c client/shmctl/width.h
client_shmctl_shmctl_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
client_shmctl_shmctl_LDADD = client/shmctl/model/libreader.la client/libclient.la $(JANSSON_LIBS)

completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = client/shmctl/completion/shmctl
