# SPDX-License-Identifier: MIT

# All but main(), so that tests can link the parts.
noinst_LTLIBRARIES += daemon/libdaemon.la
daemon_libdaemon_la_SOURCES = \
	daemon/common/flags.h \
	daemon/common/listener.c daemon/common/listener.h \
	daemon/common/log.c daemon/common/log.h \
	daemon/common/process.c daemon/common/process.h \
	daemon/common/worker.c daemon/common/worker.h \
	daemon/config/complete.c \
	daemon/config/config.c daemon/config/config.h \
	daemon/config/load.c \
	daemon/config/names.c daemon/config/names.h \
	daemon/config/parse.c \
	daemon/config/syntax.c daemon/config/syntax.h \
	daemon/config/tenant.c daemon/config/tenant.h \
	daemon/config/values.c daemon/config/values.h \
	daemon/front/attach.c daemon/front/attach.h \
	daemon/front/buffers.c \
	daemon/front/card-checker.c daemon/front/card-checker.h \
	daemon/front/cards.c \
	daemon/front/channel-file.c daemon/front/channel-file.h \
	daemon/front/channels.c \
	daemon/front/client.c daemon/front/client.h \
	daemon/front/commits.c \
	daemon/front/connection.c daemon/front/connection.h \
	daemon/front/descriptors.c daemon/front/descriptors.h \
	daemon/front/devices.c daemon/front/devices.h \
	daemon/front/dispatch.c daemon/front/dispatch.h \
	daemon/front/forks.c \
	daemon/front/front.c daemon/front/front.h \
	daemon/front/grants.c daemon/front/grants.h \
	daemon/front/handlers.h \
	daemon/front/heaps.c \
	daemon/front/hooks.c daemon/front/hooks.h \
	daemon/front/identity.c daemon/front/identity.h \
	daemon/front/keeper-link.c daemon/front/keeper-link.h \
	daemon/front/listings.c \
	daemon/front/loader.c daemon/front/loader.h \
	daemon/front/lock-file.c daemon/front/lock-file.h \
	daemon/front/loop.c daemon/front/loop.h \
	daemon/front/mailbox.c daemon/front/mailbox.h \
	daemon/front/parking.c \
	daemon/front/reload.c daemon/front/reload.h \
	daemon/front/request.c daemon/front/request.h \
	daemon/front/residents.c daemon/front/residents.h \
	daemon/front/roster.c daemon/front/roster.h \
	daemon/front/server.c daemon/front/server.h \
	daemon/front/service.c daemon/front/service.h \
	daemon/front/sets.c \
	daemon/front/tenancy.c daemon/front/tenancy.h \
	daemon/front/tenant-folder.c daemon/front/tenant-folder.h \
	daemon/front/tenants.c \
	daemon/front/tokens.c \
	daemon/front/watches.c daemon/front/watches.h \
	daemon/keeper/canary.c daemon/keeper/canary.h \
	daemon/keeper/cards.c daemon/keeper/cards.h \
	daemon/keeper/devices.c daemon/keeper/devices.h \
	daemon/keeper/driver-main.c \
	daemon/keeper/drivers.c daemon/keeper/drivers.h \
	daemon/keeper/handover.c daemon/keeper/handover.h \
	daemon/keeper/keeper.h \
	daemon/keeper/kinds.c daemon/keeper/kinds.h \
	daemon/keeper/lasting.c daemon/keeper/lasting.h \
	daemon/keeper/link.c daemon/keeper/link.h \
	daemon/keeper/main.c daemon/keeper/main.h \
	daemon/keeper/protocol.c daemon/keeper/protocol.h \
	daemon/keeper/requests.c daemon/keeper/requests.h \
	daemon/keeper/segments.c daemon/keeper/segments.h \
	daemon/keeper/staging.c daemon/keeper/staging.h \
	daemon/keeper/task.c daemon/keeper/task.h \
	daemon/keeper/upgrade.c daemon/keeper/upgrade.h \
	daemon/keeper/work.c daemon/keeper/work.h \
	daemon/keeper/work-wire.c \
	daemon/model/allocation.c daemon/model/allocation.h \
	daemon/model/buffer.c daemon/model/buffer.h \
	daemon/model/card-proof.c daemon/model/card-proof.h \
	daemon/model/channel-rules.c daemon/model/channel-rules.h \
	daemon/model/channel.c daemon/model/channel.h \
	daemon/model/charge.c daemon/model/charge.h \
	daemon/model/children.c daemon/model/children.h \
	daemon/model/configure.c \
	daemon/model/device.c daemon/model/device.h \
	daemon/model/group.c daemon/model/group.h \
	daemon/model/guard.c daemon/model/guard.h \
	daemon/model/heap-rules.c daemon/model/heap-rules.h \
	daemon/model/heap.c daemon/model/heap.h \
	daemon/model/layout.c daemon/model/layout.h \
	daemon/model/lifecycle.c daemon/model/lifecycle.h \
	daemon/model/loss.c daemon/model/loss.h \
	daemon/model/model.c daemon/model/model.h \
	daemon/model/move.c daemon/model/move.h \
	daemon/model/parking.c daemon/model/parking.h \
	daemon/model/placement.c \
	daemon/model/pool.c daemon/model/pool.h \
	daemon/model/receipt.c daemon/model/receipt.h \
	daemon/model/refusal.c \
	daemon/model/resident.c daemon/model/resident.h \
	daemon/model/segment.c daemon/model/segment.h \
	daemon/model/session.c daemon/model/session.h \
	daemon/model/set-aside.c daemon/model/set-aside.h \
	daemon/model/set-rules.c daemon/model/set-rules.h \
	daemon/model/set-watch.c daemon/model/set-watch.h \
	daemon/model/set.c daemon/model/set.h \
	daemon/model/tenant.c daemon/model/tenant.h \
	daemon/model/tenant-rules.c daemon/model/tenant-rules.h \
	daemon/model/token.c daemon/model/token.h \
	daemon/model/turn.c daemon/model/turn.h \
	daemon/model/user.c daemon/model/user.h \
	daemon/model/waitlist.c daemon/model/waitlist.h \
	daemon/state/entries.c daemon/state/entries.h \
	daemon/state/file.c daemon/state/file.h \
	daemon/state/saved-buffers.c \
	daemon/state/saved-channels.c \
	daemon/state/saved-heaps.c \
	daemon/state/saved-residents.c \
	daemon/state/saved-sessions.c \
	daemon/state/saved-sets.c \
	daemon/state/state.c daemon/state/state.h
daemon_libdaemon_la_CPPFLAGS = $(DAEMON_CPPFLAGS)
daemon_libdaemon_la_LIBADD = hal/libowner.la hal/libhal.la proto/libproto.la base/libbase.la \
	$(SYSTEMD_LIBS)
DAEMON_CPPFLAGS = $(AM_CPPFLAGS) $(SYSTEMD_CFLAGS) \
	-DDEFAULT_CONFIG='"$(sysconfdir)/shmd/shmd.conf"'

bin_PROGRAMS += daemon/shmd
daemon_shmd_SOURCES = daemon/main.c
daemon_shmd_CPPFLAGS = $(DAEMON_CPPFLAGS)
daemon_shmd_LDADD = daemon/libdaemon.la
