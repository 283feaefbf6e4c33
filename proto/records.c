/* SPDX-License-Identifier: MIT */

/* Turns each RECORD() of messages.h and listings.h into the function that reads and writes it. */

#include "proto/record-fields.h"

#include "proto/listings.h"
#include "proto/messages.h"
