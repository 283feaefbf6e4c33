/* SPDX-License-Identifier: MIT */

/* UTF-8, whatever the locale. Text from users passes through here before it is shown. */

#pragma once

#include "base/util.h"

/* The length of the character at @text, or 0 if it is malformed. */
size_t text_decode(const char *text, uint32_t *ret);
bool character_is_control(uint32_t c);

bool text_is_utf8(const char *text);
/* Valid UTF-8 with nothing that moves a cursor, breaks a line or reorders one. */
bool text_is_printable(const char *text);
/* Replaces each byte that text_is_printable() would object to with '?'. */
void text_sanitize(char *text);
