/* SPDX-License-Identifier: MIT */
#include <stdio.h>

#include "bench/bench.h"

bool bench_is_full;

int main(int argc, char *argv[]) {
        bench_is_full = argc == 2 && strcmp(argv[1], "--full") == 0;
        if (argc > 1 && !bench_is_full) {
                fprintf(stderr, "usage: %s [--full]\n", argv[0]);
                return 2;
        }
        return test_main(argv);
}
