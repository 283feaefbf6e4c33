/* SPDX-License-Identifier: MIT */

/* The command line. */

#pragma once

#include "client/shmctl/verbs.h"

/* A failure means wrong usage. If the help or the version was asked for, prints that and leaves
 * *@ret alone. */
int arguments_parse(struct shmctl *ctl, int argc, char *argv[], const struct verb **ret);
void arguments_done(struct shmctl *ctl);
