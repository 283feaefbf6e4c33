# SPDX-License-Identifier: MIT

check_PROGRAMS += tests/survival/test-survival
TESTS += tests/survival/test-survival
tests_survival_test_survival_SOURCES = \
	tests/survival/ledger.c tests/survival/ledger.h \
	tests/survival/rig.c tests/survival/rig.h \
	tests/survival/scenarios.c \
	tests/survival/steps.c \
	tests/survival/storm.c \
	tests/survival/sweep.c tests/survival/sweep.h
tests_survival_test_survival_LDADD = $(HARNESS_LIBS)
