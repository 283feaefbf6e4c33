/* SPDX-License-Identifier: MIT */

/* Keeps channels' areas in line with the model, and tells the model what the ends say in theirs. */

#pragma once

#include "daemon/front/channel-file.h"

/* Sees to it that @end and its channel have their files. */
int roster_provide(struct server *server, const struct end *end);
/* Has a receiver count from now on. Its seat's area is about to be handed to it. */
void roster_admit(struct server *server, const struct end *end);
/* Tells the ends of the channels that have changed. Only after the commit: a sender must not act on
 * a receiver that a restart would forget. */
void rosters_publish(struct server *server);

/* For listings. */
uint64_t roster_n_sent(const struct server *server, const struct channel *channel);
void roster_describe(const struct server *server, const struct end *end, struct msg_end_row *row);

/* The model's hooks. */
void roster_examine_end(struct model *model, const struct end *end, struct end_report *ret);
void roster_tell_loss(struct model *model, const struct channel *channel);
void roster_forget_end(struct model *model, const struct end *end);
void roster_forget_channel(struct model *model, const struct channel *channel);

/* After the files that the keeper held have been adopted. */
int rosters_restore(struct server *server);
/* Leaves them with the keeper, or tells the ends that it is lost. */
void rosters_free(struct server *server);
