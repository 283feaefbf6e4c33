/* SPDX-License-Identifier: MIT */

/* Alone in its file, so that the linker leaves it out of a program that has its own. */

#include "tests/support/suite.h"

int main(int argc, char *argv[]) {
        return test_main(argv);
}
