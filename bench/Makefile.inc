# SPDX-License-Identifier: MIT
# `make check` runs each benchmark once at a tiny size, to keep it working.

# These drive the daemon through the tests' harness.
if HAVE_CHECK
check_PROGRAMS += bench/guards
TESTS += bench/guards
bench_guards_SOURCES = bench/bench.c bench/bench.h bench/guards.c
bench_guards_LDADD = $(HARNESS_LIBS)

check_PROGRAMS += bench/parking
TESTS += bench/parking
bench_parking_SOURCES = bench/bench.c bench/bench.h bench/parking.c
bench_parking_LDADD = $(HARNESS_LIBS)

check_PROGRAMS += bench/restart
TESTS += bench/restart
bench_restart_SOURCES = bench/bench.c bench/bench.h bench/restart.c
bench_restart_LDADD = $(HARNESS_LIBS)
endif

# The workers of `./run bench`. -no-install spares them libtool's wrapper, which would be profiled.
BENCH_STOPWATCH = bench/workers/stopwatch.c bench/workers/stopwatch.h
BENCH_FRAMES = bench/workers/frames.c bench/workers/frames.h
check_PROGRAMS += bench/workers/bare bench/workers/shmd
bench_workers_bare_SOURCES = $(BENCH_STOPWATCH) $(BENCH_FRAMES) \
	bench/workers/bare.c \
	bench/workers/words.c
bench_workers_shmd_SOURCES = $(BENCH_STOPWATCH) $(BENCH_FRAMES) \
	bench/workers/bulk.c \
	bench/workers/calls.c \
	bench/workers/channels.c \
	bench/workers/crowd.c \
	bench/workers/shmd.c bench/workers/shmd.h
bench_workers_shmd_LDADD = client/libshmclient.la -lm
bench_workers_shmd_LDFLAGS = -no-install

if LONG_TESTS
TESTS += bench/quick.sh
endif

EXTRA_DIST += \
	bench/README.md \
	bench/driver/__init__.py \
	bench/driver/__main__.py \
	bench/driver/chart.py \
	bench/driver/footprint.py \
	bench/driver/page.py \
	bench/driver/processes.py \
	bench/driver/programs.py \
	bench/driver/results.py \
	bench/driver/rows.py \
	bench/driver/tables.py \
	bench/driver/timing.py \
	bench/driver/tools.py \
	bench/engines.py \
	bench/lint.sh \
	bench/model.py \
	bench/peers/iceoryx.c \
	bench/peers/plasma.cc \
	bench/pretrained.py \
	bench/quick.sh \
	bench/run.sh \
	bench/workers/python.py \
	bench/workers/video.py
