/* SPDX-License-Identifier: MIT */

/* Reporting damage to the canary of a guarded buffer, and who may have done it. */

#pragma once

#include "daemon/model/segment.h"

/* Notes that @session holds the buffer in guarded @segment writable. */
void guard_note_writer(struct model *model, struct segment *segment, const struct session *session);

/* Describes @n_bytes of damage between two offsets in @segment, and logs it the first time. The
 * sentence lies in @scratch. */
struct msg_damage guard_report(struct model *model, struct segment *segment, uint64_t n_bytes,
                               uint64_t first, uint64_t last, struct error *scratch);
