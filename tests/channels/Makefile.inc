# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/channels/test-channels
TESTS += tests/channels/test-channels
tests_channels_test_channels_SOURCES = \
	tests/channels/access.c \
	tests/channels/costs.c \
	tests/channels/front-end.c \
	tests/channels/junk.c \
	tests/channels/loss.c \
	tests/channels/ordering.c \
	tests/channels/queues.c tests/channels/queues.h \
	tests/channels/operating.c \
	tests/channels/threads.c \
	tests/isolation/users.c \
	tests/survival/rig.c
tests_channels_test_channels_LDADD = $(HARNESS_LIBS)
tests_channels_test_channels_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray \
	-Wl,--wrap=aligned_alloc,--wrap=strdup

check_PROGRAMS += tests/channels/test-storm
if LONG_TESTS
TESTS += tests/channels/test-storm
endif
tests_channels_test_storm_SOURCES = \
	tests/channels/storm.c tests/channels/storm.h \
	tests/channels/storm-ends.c \
	tests/survival/rig.c
tests_channels_test_storm_LDADD = $(HARNESS_LIBS)

# The lint stage runs this, once for all builds.
EXTRA_DIST += \
	tests/channels/model/channel.pml \
	tests/channels/model/check.sh \
	tests/channels/model/memory.pml \
	tests/channels/model/receiver.pml \
	tests/channels/model/sender.pml
