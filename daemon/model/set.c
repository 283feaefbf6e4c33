/* SPDX-License-Identifier: MIT */

/* The lives of sets, versions and openings. */

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "daemon/model/set.h"

struct set *set_find(const struct heap *heap, const char *name) {
        struct set **found = tfind(&name, &heap->sets, model_compare_names);

        return found ? *found : NULL;
}

static struct set *set_get(struct heap *heap, const char *name) {
        struct set *set = set_find(heap, name);

        if (set)
                return set;
        set = malloc(sizeof(*set) + strlen(name) + 1);
        if (!set)
                return NULL;
        *set = (struct set){ .name = memcpy(set + 1, name, strlen(name) + 1), .heap = heap };
        list_init(&set->versions);
        if (!tsearch(set, &heap->sets, model_compare_names))
                free(TAKE(set));
        return set;
}

struct version *version_new(struct model *model, uint64_t id, struct heap *heap, const char *name,
                            const char *fingerprint, const char *follows, struct user *user) {
        size_t fingerprint_size = strlen(fingerprint) + 1;
        size_t follows_size = follows ? strlen(follows) + 1 : 0;
        CLEANUP_FREE struct version *version =
                malloc(sizeof(*version) + fingerprint_size + follows_size);
        struct set *set = version ? set_get(heap, name) : NULL;

        if (!set)
                return NULL;
        *version = (struct version){ .node.key = id,
                                     .set = set,
                                     .user = user,
                                     .membership = { .draft = &version->node, .set = set } };
        memcpy(version->fingerprint, fingerprint, fingerprint_size);
        if (follows)
                version->follows =
                        memcpy(version->fingerprint + fingerprint_size, follows, follows_size);
        list_init(&version->openings);
        model_add(model, OBJECT_VERSION, &model->versions, &version->node);
        list_add(&set->versions, &version->set_link);
        list_add(&heap->versions, &version->heap_link);
        charge_take(&version->charge, user, LIMIT_SETS, 1);
        return TAKE(version);
}

static struct buffer *first_member(const struct version *version) {
        struct member *member = TREE_FROM(&version->members, 0, struct member);

        return member ? member->buffer : version->table;
}

void version_free(struct model *model, struct version *version) {
        struct set *set = version->set;

        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                opening_set(model, opening->session, version, 0, 0);
        for (struct buffer *buffer; (buffer = first_member(version));)
                version_remove_member(model, version, buffer);
        model_remove(model, OBJECT_VERSION, &model->versions, &version->node);

        if (set->draft == version)
                set->draft = NULL;
        if (set->newest == version)
                set->newest = NULL;
        group_leave(&version->membership);
        list_remove(&version->set_link);
        list_remove(&version->heap_link);
        if (list_is_empty(&set->versions)) {
                tdelete(set, &set->heap->sets, model_compare_names);
                free(set);
        }
        charge_drop(&version->charge);
        free(version->refusal);
        free(version);
}

void version_add_member(struct model *model, struct version *version, struct buffer *buffer) {
        struct member *member = &buffer->segment->member;

        *member = (struct member){ .node.key = buffer->node.key,
                                   .version = version,
                                   .buffer = buffer };
        if (buffer->segment->flags.table) {
                version->table = buffer;
        } else {
                tree_insert(&version->members, &member->node);
                version->size += buffer->size;
        }
        model_mark(model, OBJECT_MEMBER, &member->node);
}

void version_remove_member(struct model *model, struct version *version, struct buffer *buffer) {
        struct member *member = &buffer->segment->member;

        model_mark_gone(model, OBJECT_MEMBER, &member->node);
        if (buffer == version->table) {
                version->table = NULL;
        } else {
                tree_remove(&version->members, &member->node);
                version->size -= buffer->size;
        }
        *member = (struct member){};
}

void version_move_member(struct model *model, struct buffer *buffer, struct segment *segment) {
        struct member *old = &buffer->segment->member;

        tree_remove(&old->version->members, &old->node);
        segment->member = (struct member){ .node.key = buffer->node.key,
                                           .version = old->version,
                                           .buffer = buffer };
        tree_insert(&old->version->members, &segment->member.node);
        *old = (struct member){};
        buffer_move(model, buffer, segment);
}

void version_free_if_unused(struct model *model, struct version *version) {
        if (version == version->set->newest || !list_is_empty(&version->openings))
                return;
        if (version->membership.group)
                group_abort(model, &version->membership, CAUSE_LEFT);
        for (struct buffer *buffer; (buffer = first_member(version));) {
                version_remove_member(model, version, buffer);
                buffer_free_if_unused(model, buffer);
        }
        version_free(model, version);
}

int opening_set(struct model *model, struct session *session, struct version *version,
                uint32_t n_read_only, uint32_t n_writable) {
        struct opening *opening = TREE_FIND(&session->openings, version->node.key, struct opening);

        if (!opening) {
                opening = malloc(sizeof(*opening));
                if (!opening)
                        return -ENOMEM;
                *opening = (struct opening){ .node.key = version->node.key,
                                             .session = session,
                                             .version = version };
                list_add(&version->openings, &opening->version_link);
                model_add(model, OBJECT_OPENING, &session->openings, &opening->node);
                charge_take(&opening->charge, session->user, LIMIT_BUFFERS, 1);
        }

        if (opening_maps(opening))
                list_append(&version->set->heap->versions, &version->heap_link);
        version->n_writers += (uint64_t)n_writable - opening->n_references[true];
        opening->n_references[false] = n_read_only;
        opening->n_references[true] = n_writable;
        opening->n_unmapped = min_u64(opening->n_unmapped, (uint64_t)n_read_only + n_writable);
        if (n_read_only > 0 || n_writable > 0) {
                model_mark(model, OBJECT_OPENING, &opening->node);
                return 0;
        }

        model_remove(model, OBJECT_OPENING, &session->openings, &opening->node);
        list_remove(&opening->version_link);
        charge_drop(&opening->charge);
        free(opening);
        return 0;
}

static void reduce(struct model *model, struct opening *opening, uint32_t n_read_only,
                   uint32_t n_writable) {
        struct version *version = opening->version;

        if (version == version->set->draft || n_writable < opening->n_references[true])
                model->hooks->set_changed(model, version->set);
        device_note_idle_set(model, version->set->heap->device);
        opening_set(model, opening->session, version, n_read_only, n_writable);
        version_free_if_unused(model, version);
}

void opening_close(struct model *model, struct session *session, uint64_t version, bool writable,
                   bool is_mapped) {
        struct opening *opening = TREE_FIND(&session->openings, version, struct opening);

        if (!opening || opening->n_references[writable] == 0)
                return;
        /* Where all are unmapped, opening_set() lowers the count and sees no use. */
        if (!is_mapped && opening->n_unmapped > 0 && opening_maps(opening))
                opening->n_unmapped--;
        reduce(model, opening, opening->n_references[false] - !writable,
               opening->n_references[true] - writable);
}

void opening_drop(struct model *model, struct opening *opening) {
        reduce(model, opening, 0, 0);
}

int opening_find_version(const struct session *session, uint64_t id, struct version **ret,
                         struct error *error) {
        struct opening *opening = TREE_FIND(&session->openings, id, struct opening);

        if (!opening)
                return fail(error, -ESTALE,
                            "the set is not open any more, because shmd was stopped or lost its "
                            "keeper: close it and open it again");
        *ret = opening->version;
        return 0;
}

int reference_find(const struct model *model, const struct session *session,
                   const struct msg_reference *reference, struct buffer **ret,
                   struct error *error) {
        const struct hold *hold = TREE_FIND(&session->holds, reference->buffer, struct hold);
        struct buffer *buffer =
                hold ? hold->buffer : TREE_FIND(&model->buffers, reference->buffer, struct buffer);
        const struct version *version = buffer ? buffer->segment->member.version : NULL;
        const struct opening *opening =
                version ? TREE_FIND(&session->openings, version->node.key, struct opening) : NULL;

        if (!buffer || (!hold && !opening))
                return fail(error, -ESTALE,
                            "this connection does not hold buffer %" PRIu64 " any more",
                            reference->buffer);
        if (reference->writable && !(hold && hold->n_references[true] > 0) &&
            !(opening && opening->n_references[true] > 0 && buffer != version->table))
                return fail(error, -EACCES, "this connection holds buffer %" PRIu64 " read-only",
                            reference->buffer);
        *ret = buffer;
        return segment_check(buffer->segment, error);
}
