# SPDX-License-Identifier: MIT

# Each tests/fuzz/fuzz-NAME replays corpus/NAME/. fuzz.sh links the same code with libFuzzer.
FUZZ_TARGETS = \
	tests/fuzz/fuzz-config \
	tests/fuzz/fuzz-model \
	tests/fuzz/fuzz-queues \
	tests/fuzz/fuzz-replies \
	tests/fuzz/fuzz-requests \
	tests/fuzz/fuzz-state \
	tests/fuzz/fuzz-token
check_PROGRAMS += $(FUZZ_TARGETS)
TESTS += $(FUZZ_TARGETS)
EXTRA_DIST += tests/fuzz/README.md tests/fuzz/config.dict tests/fuzz/corpus tests/fuzz/fuzz.sh

fuzz-targets: $(FUZZ_TARGETS)
.PHONY: fuzz-targets

# In archives, so that the linker leaves out main() beside libFuzzer, and what the rig replaces.
check_LTLIBRARIES += tests/fuzz/libreplay.la tests/fuzz/librig.la
tests_fuzz_libreplay_la_SOURCES = tests/fuzz/fuzz.h tests/fuzz/replay.c
tests_fuzz_libreplay_la_CPPFLAGS = $(AM_CPPFLAGS) \
	-DCORPUS_FOLDER='"$(abs_top_srcdir)/tests/fuzz/corpus"'
tests_fuzz_librig_la_SOURCES = \
	tests/fuzz/marks.c \
	tests/fuzz/rig.c tests/fuzz/rig.h \
	tests/fuzz/script.c tests/fuzz/script.h \
	tests/fuzz/shapes.c \
	tests/fuzz/stand-in.c tests/fuzz/stand-in.h
RIG_LIBS = tests/fuzz/libreplay.la tests/fuzz/librig.la daemon/libdaemon.la
RIG_WRAPS = -Wl,--wrap=clock_gettime,--wrap=getrandom

tests_fuzz_fuzz_config_SOURCES = tests/fuzz/config.c
tests_fuzz_fuzz_config_LDADD = $(RIG_LIBS)
tests_fuzz_fuzz_config_LDFLAGS = $(RIG_WRAPS)

EXTRA_DIST += tests/fuzz/model.dict
tests_fuzz_fuzz_model_SOURCES = \
	tests/fuzz/model.c \
	tests/fuzz/model-layouts.c tests/fuzz/model-layouts.h
tests_fuzz_fuzz_model_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
tests_fuzz_fuzz_model_LDADD = tests/fuzz/libreplay.la client/shmctl/model/libreader.la \
	base/libbase.la $(JANSSON_LIBS)

tests_fuzz_fuzz_queues_SOURCES = tests/fuzz/queues.c tests/channels/queues.c
tests_fuzz_fuzz_queues_LDADD = tests/fuzz/libreplay.la client/libclient.la

tests_fuzz_fuzz_replies_SOURCES = tests/fuzz/replies.c
tests_fuzz_fuzz_replies_LDADD = client/libclient.la $(RIG_LIBS)
tests_fuzz_fuzz_replies_LDFLAGS = $(RIG_WRAPS) -Wl,--wrap=epoll_wait,--wrap=ppoll,--wrap=__ppoll_chk

tests_fuzz_fuzz_requests_SOURCES = tests/fuzz/requests.c
tests_fuzz_fuzz_requests_LDADD = $(RIG_LIBS)
tests_fuzz_fuzz_requests_LDFLAGS = $(RIG_WRAPS)

tests_fuzz_fuzz_state_SOURCES = tests/fuzz/state.c
tests_fuzz_fuzz_state_LDADD = $(RIG_LIBS)
tests_fuzz_fuzz_state_LDFLAGS = $(RIG_WRAPS)

tests_fuzz_fuzz_token_SOURCES = tests/fuzz/token.c
tests_fuzz_fuzz_token_LDADD = tests/fuzz/libreplay.la proto/libproto.la base/libbase.la
