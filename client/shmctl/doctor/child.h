/* SPDX-License-Identifier: MIT */

/* Runs what might crash or hang in a process of its own, and collects its output. */

#pragma once

#include "base/error.h"
#include "client/shmctl/doctor/process.h"

struct child_output {
        char text[4 * KIB]; /* the start of standard output and error, without a last newline */
};

/* Both return the exit status. A signal, a time-out and a failure to start give an errno, and
 * @error then has the end of a sentence, such as "is not in $PATH". */
int child_call(int (*function)(const void *), const void *userdata, struct child_output *ret,
               struct error *error);
/* @argv[0] is looked for beside this program, and then in $PATH; -ENOENT if it is nowhere. Root
 * runs it as @as, unless that is NULL. */
int child_run(const char *const argv[], const struct credentials *as, struct child_output *ret,
              struct error *error);
