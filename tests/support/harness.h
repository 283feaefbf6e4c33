/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * All that a test of the daemon needs. In a Makefile.inc, and likewise in TESTS:
 *
 *   check_PROGRAMS += tests/thing/test-thing
 *   tests_thing_test_thing_SOURCES = tests/thing/one.c tests/thing/other.c
 *   tests_thing_test_thing_LDADD = $(HARNESS_LIBS)
 */

#include "tests/support/asserts.h"
#include "tests/support/buffers.h"
#include "tests/support/child.h"
#include "tests/support/daemon.h"
#include "tests/support/raw.h"
#include "tests/support/sim.h"
#include "tests/support/suite.h"
#include "tests/support/system.h"
