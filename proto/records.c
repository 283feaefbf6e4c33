/* SPDX-License-Identifier: MIT */

/* Turns each RECORD() of the protocol into the function that reads and writes it. */

#include "proto/record-fields.h"

#include "proto/channels.h"
#include "proto/listings.h"
#include "proto/messages.h"
#include "proto/tenants.h"
