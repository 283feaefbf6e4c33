/* SPDX-License-Identifier: MIT */

/* What clients may do with sets. */

#pragma once

#include "daemon/model/receipt.h"
#include "daemon/model/set-watch.h"

/* Gives @receipt's session a version or a draft. @terms and @resume are all default unless the
 * request has them. */
int set_open(struct model *model, struct receipt *receipt, struct heap *heap,
             const struct msg_set_open *request, const struct msg_set_terms *terms,
             const struct msg_resume *resume, struct error *error);
/* Whether waiting may help an open that failed with @code. */
bool set_refusal_may_pass(const struct msg_set_open *request, const struct msg_set_terms *terms,
                          int code);
/* Whether a resume that names nothing would find a newer version than the watcher has. */
bool set_has_newer(const struct model *model, const struct set_watch *watch);
/* Its holders keep it. @set may be gone on return. */
void set_drop_newest(struct model *model, struct set *set);
/* For a @session that may write to @heap. @action completes "may not ...". */
int set_find_newest(const struct model *model, const struct session *session,
                    const struct heap *heap, const char *name, const char *action,
                    struct version **ret, struct error *error);
int set_unlink(struct model *model, const struct session *session, struct heap *heap,
               const char *name, struct error *error);

/* -EBUSY, with a sentence about "it", while somebody can reach its memory or is about to. -ESTALE
 * if that is lost. */
int version_check_idle(struct model *model, const struct version *version, struct error *error);
/* Gives a client that keeps it from being idle, or NULL. Fails if something else is found first. */
int version_find_user(struct model *model, const struct version *version,
                      const struct session **ret, struct error *error);

/* The heap that tables lie in, which no client sees or can name. NULL without memory. */
struct heap *sets_table_heap(struct model *model);

struct commit {
        struct version *draft;
        uint64_t n_entries;
        size_t n_buffers; /* the table is the last */
        struct buffer *buffers[PROTO_SET_BUFFERS_MAX + 1];
};

/* Appends a buffer of @session's, if it is fit for the draft. */
int commit_add(const struct model *model, struct commit *commit, const struct session *session,
               uint64_t id, bool is_table, struct error *error);
/* Those of its buffers that can be sealed have been. */
void commit_apply(struct model *model, const struct commit *commit, struct session *session,
                  uint64_t number);
