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
