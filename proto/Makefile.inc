# SPDX-License-Identifier: MIT
noinst_LTLIBRARIES += proto/libproto.la
proto_libproto_la_SOURCES = \
	proto/areas.h \
	proto/channels.c proto/channels.h \
	proto/checks.c \
	proto/greeting.c \
	proto/listings.h \
	proto/messages.c proto/messages.h \
	proto/packet.c proto/packet.h \
	proto/record.h proto/record-fields.h proto/records.c \
	proto/stream.c proto/stream.h \
	proto/tenants.h \
	proto/token.c proto/token.h \
	proto/wire.c proto/wire.h
