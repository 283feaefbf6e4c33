/* SPDX-License-Identifier: MIT */
#pragma once

#include <libsmartcols.h>

/* Breaks the cells of SCOLS_FL_WRAP columns into lines, so that the table fits @width if it can.
 * libsmartcols would take the same from every such column, however narrow, and break mid-word. */
int table_fit(struct libscols_table *table, size_t width);
