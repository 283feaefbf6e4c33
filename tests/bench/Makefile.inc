# SPDX-License-Identifier: MIT
# `make check` runs each benchmark once at a tiny size, to keep it working.
check_PROGRAMS += tests/bench/guards
TESTS += tests/bench/guards
tests_bench_guards_SOURCES = tests/bench/bench.c tests/bench/bench.h tests/bench/guards.c
tests_bench_guards_LDADD = $(HARNESS_LIBS)

check_PROGRAMS += tests/bench/restart
TESTS += tests/bench/restart
tests_bench_restart_SOURCES = tests/bench/bench.c tests/bench/bench.h tests/bench/restart.c
tests_bench_restart_LDADD = $(HARNESS_LIBS)

# The workers of `./run bench`. -no-install spares them libtool's wrapper, which would be profiled.
BENCH_STOPWATCH = tests/bench/workers/stopwatch.c tests/bench/workers/stopwatch.h
check_PROGRAMS += tests/bench/workers/bare tests/bench/workers/shmd
tests_bench_workers_bare_SOURCES = $(BENCH_STOPWATCH) tests/bench/workers/bare.c
tests_bench_workers_shmd_SOURCES = $(BENCH_STOPWATCH) \
	tests/bench/workers/bulk.c \
	tests/bench/workers/calls.c \
	tests/bench/workers/crowd.c \
	tests/bench/workers/shmd.c tests/bench/workers/shmd.h
tests_bench_workers_shmd_LDADD = client/libshmclient.la -lm
tests_bench_workers_shmd_LDFLAGS = -no-install

if LONG_TESTS
TESTS += tests/bench/quick.sh
endif

EXTRA_DIST += \
	tests/bench/driver/__init__.py \
	tests/bench/driver/__main__.py \
	tests/bench/driver/chart.py \
	tests/bench/driver/footprint.py \
	tests/bench/driver/page.py \
	tests/bench/driver/processes.py \
	tests/bench/driver/programs.py \
	tests/bench/driver/results.py \
	tests/bench/driver/rows.py \
	tests/bench/driver/tables.py \
	tests/bench/driver/timing.py \
	tests/bench/driver/tools.py \
	tests/bench/lint.sh \
	tests/bench/peers/iceoryx.c \
	tests/bench/peers/plasma.cc \
	tests/bench/quick.sh \
	tests/bench/run.sh \
	tests/bench/workers/python.py
