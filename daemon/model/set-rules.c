/* SPDX-License-Identifier: MIT */

/* Opening, committing and unlinking sets. */

#include <inttypes.h>
#include <string.h>

#include "daemon/model/set-rules.h"

#define TABLE_HEAP "@tables"

struct heap *sets_table_heap(struct model *model) {
        struct device *host = device_get(model, (struct hal_name){ .kind = HAL_KIND_HOST });
        struct heap *heap = heap_find(model, TABLE_HEAP);

        if (!heap && host && (heap = heap_new(model, model_new_id(model), TABLE_HEAP, host, false)))
                heap->origin = HEAP_TABLES;
        return heap;
}

static int take_reference(struct model *model, struct receipt *receipt, struct version *version,
                          struct set_flags flags, struct error *error) {
        struct session *session = receipt->session;
        bool writable = flags.writable;
        const struct opening *opening =
                TREE_FIND(&session->openings, version->node.key, struct opening);
        uint32_t n[2] = { opening ? opening->n_references[false] : 0,
                          opening ? opening->n_references[true] : 0 };
        int r = user_check(model, session->user, LIMIT_BUFFERS, !opening, error);

        if (r < 0)
                return r;
        if (n[writable]++ == UINT32_MAX)
                return fail(error, -E2BIG, "a connection can open a version %" PRIu32 " times",
                            UINT32_MAX);
        if (opening_set(model, session, version, n[false], n[true]) < 0)
                return fail_oom(error);
        receipt->opened = (struct msg_reference){ version->node.key, writable };
        receipt->opened_to_map = !flags.no_map;
        TREE_FIND(&session->openings, version->node.key, struct opening)->n_unmapped +=
                flags.no_map;
        return 0;
}

static int fail_busy(const struct session *session, const struct version *version,
                     const char *doing, struct error *error) {
        const struct session *holder = NULL;

        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                if (version->number == 0 || opening->n_references[true] > 0)
                        holder = opening->session;
        return fail(error, -EBUSY, "%s is %s set \"%.256s\": wait for it with `wait_usec`",
                    session_as_seen_by(holder, session->user).text, doing, version->set->name);
}

/* The fingerprint of the last build in a set's line of versions. */
static const char *last_build(const struct set *set) {
        return set && set->newest ? set->newest->follows ?: set->newest->fingerprint : "";
}

static int open_draft(struct model *model, struct receipt *receipt, struct heap *heap,
                      const struct msg_set_open *request, const struct msg_set_terms *terms,
                      struct error *error) {
        struct set_flags flags = set_flags_decode(request->flags);
        const struct set *set = set_find(heap, request->name);
        struct session *session = receipt->session;
        struct version *draft;
        int r;

        r = heap_check_access(model, heap, session, MAY_WRITE, "build a set in", error);
        if (r < 0)
                return r;
        if (set && set->draft && set->draft->membership.group &&
            set->draft->user == session->user &&
            strcmp(set->draft->membership.group->name, terms->group) == 0)
                return fail(
                        error, -EBUSY,
                        "group \"%s\" has a draft of set \"%.256s\" already: each member needs a "
                        "name or a heap of its own",
                        terms->group, request->name);
        if (set && set->draft)
                return fail_busy(session, set->draft, "building", error);
        r = user_check(model, session->user, LIMIT_SETS, 1, error);
        if (r >= 0 && *terms->group)
                r = group_check_room(session->user, terms->group, terms->group_size, error);
        if (r < 0)
                return r;

        draft = version_new(model, model_new_id(model), heap, request->name, request->fingerprint,
                            flags.replace ? last_build(set) : NULL, session->user);
        if (!draft)
                return fail_oom(error);
        draft->writable = flags.writable;
        draft->set->draft = draft;
        r = take_reference(model, receipt, draft, flags, error);
        if (r >= 0 && *terms->group) {
                /* The dispatcher closes it. */
                if (group_join(&draft->membership, session->user, terms->group, terms->group_size) <
                    0)
                        r = fail_oom(error);
                model_mark(model, OBJECT_VERSION, &draft->node);
        }
        version_free_if_unused(model, draft);
        return r;
}

static int check_fingerprint(const struct version *newest, const struct msg_set_open *request,
                             const struct msg_resume *resume, bool is_build, struct error *error) {
        const char *wanted = request->fingerprint;

        /* A resume that names none stays with the model that the set was opened for. */
        if (!*wanted && !newest->follows && newest->number != resume->number)
                wanted = resume->opened_with;
        if (!*wanted || strcmp(wanted, newest->fingerprint) == 0 ||
            (is_build && newest->follows && strcmp(wanted, newest->follows) == 0))
                return 0;

        if (is_build && newest->follows)
                return fail(error, -EMEDIUMTYPE,
                            "set \"%.256s\" was published on purpose, and not after a build for "
                            "\"%.256s\", so that build does not displace it: open it without a "
                            "fingerprint, publish it with that one, or unlink it to build anew",
                            request->name, wanted);
        fail(error, -EMEDIUMTYPE,
             "set \"%.256s\" has the fingerprint \"%.256s\", not \"%.256s\": ", request->name,
             newest->fingerprint, wanted);
        error_append(error, wanted == resume->opened_with
                                    ? "name the new fingerprint to resume to it"
                            : newest->follows ? "open it without a fingerprint, or replace it"
                                              : "build it anew with `SHMC_BUILD`");
        return -EMEDIUMTYPE;
}

/* The newest for @number 0. */
static struct version *find_numbered(const struct set *set, uint64_t number) {
        if (!set || number == 0)
                return set ? set->newest : NULL;
        LIST_FOREACH (struct version, version, &set->versions, set_link)
                if (version->number == number)
                        return version;
        return NULL;
}

static bool has_set_for(const struct model *model, const struct heap *heap, const char *name,
                        const struct session *session) {
        return heap && heap->sets && !heap->removed &&
               heap_permissions(model, heap, session) & MAY_READ &&
               find_numbered(set_find(heap, name), 0);
}

/* Leaves out the own heaps of other tenants, so that their number costs nothing. */
static const struct heap *find_elsewhere(const struct model *model, const struct session *session,
                                         const char *name) {
        LIST_FOREACH (struct heap, heap, &model->other_heaps, other_link)
                if (has_set_for(model, heap, name, session))
                        return heap;
        if (!session->user->tenant)
                return NULL;
        TREE_FOREACH (struct device, device, &model->devices) {
                const struct heap *heap = heap_find_own(model, session->user, device);

                if (has_set_for(model, heap, name, session))
                        return heap;
        }
        return NULL;
}

/* The usual cause is a load into another heap, such as one on a card. */
static int fail_absent(const struct model *model, const struct session *session,
                       const struct heap *heap, const char *name, struct error *error) {
        const struct heap *other = find_elsewhere(model, session, name);

        if (other)
                return fail(error, -ENOENT,
                            "heap %s has no set \"%.256s\", but heap %s has: name that heap",
                            heap->name, name, other->name);
        return fail(error, -ENOENT,
                    "heap %s has no set \"%.256s\": shmctl sets lists them, and shmctl load or "
                    "`SHMC_BUILD` makes one",
                    heap->name, name);
}

static int check_suitable(const struct version *newest, const struct msg_set_open *request,
                          const struct msg_resume *resume, bool is_build, struct error *error) {
        int r = check_fingerprint(newest, request, resume, is_build, error);

        if (newest->number <= request->newer_than && !(r < 0 && is_build))
                return fail(error, -ENOENT,
                            "set \"%.256s\" has no version above %" PRIu64
                            ": its newest is %" PRIu64,
                            request->name, request->newer_than, newest->number);
        return r;
}

static int check_writable(const struct session *session, const struct version *version,
                          const struct msg_set_open *request, struct error *error) {
        const struct opening *own =
                TREE_FIND(&session->openings, version->node.key, struct opening);
        /* A writer that resumes must not be refused for its own earlier reference. */
        bool succeeds_itself =
                own && own->n_references[true] > 0 && request->writer_of == version->node.key;

        if (!version->writable)
                return fail(error, -EACCES,
                            "version %" PRIu64 " of set \"%.256s\" is read-only: only one that was "
                            "built with `SHMC_WRITABLE` opens with it",
                            version->number, request->name);
        return version->n_writers > succeeds_itself ? fail_busy(session, version, "writing", error)
                                                    : 0;
}

int set_open(struct model *model, struct receipt *receipt, struct heap *heap,
             const struct msg_set_open *request, const struct msg_set_terms *terms,
             const struct msg_resume *resume, struct error *error) {
        struct version *found = find_numbered(set_find(heap, request->name), terms->version);
        struct set_flags flags = set_flags_decode(request->flags);
        int r;

        r = heap_check_access(model, heap, receipt->session, flags.writable ? MAY_WRITE : MAY_READ,
                              flags.writable ? "write sets in" : "open sets in", error);
        if (r < 0)
                return r;
        if (terms->version != 0 && (!found || found->number <= request->newer_than))
                return fail(
                        error, -ENOENT, "set \"%.256s\" in heap %s has no version %" PRIu64 "%s",
                        request->name, heap->name, terms->version,
                        found ? " above newer_than"
                              : ": one that was replaced lasts only while somebody has it open");
        r = found ? check_suitable(found, request, resume, flags.build, error)
                  : fail_absent(model, receipt->session, heap, request->name, error);
        if (flags.replace || (r < 0 && flags.build && !(found && found->follows)))
                return open_draft(model, receipt, heap, request, terms, error);
        if (r >= 0 && flags.writable)
                r = check_writable(receipt->session, found, request, error);
        return r < 0 ? r : take_reference(model, receipt, found, flags, error);
}

bool set_refusal_may_pass(const struct msg_set_open *request, const struct msg_set_terms *terms,
                          int code) {
        /* A number that is gone never comes back. */
        if (terms->version != 0)
                return code == -EBUSY;
        /* Waiting would only hide that a worker was started with the wrong model. */
        if (code == -EMEDIUMTYPE)
                return !set_flags_decode(request->flags).build;
        return code == -ENOENT || code == -EBUSY;
}

bool set_has_newer(const struct model *model, const struct set_watch *watch) {
        const struct heap *heap = heap_find(model, watch->heap);
        const struct set *set = heap ? set_find(heap, watch->name) : NULL;
        struct error ignored;

        return set && set->newest && set->newest->number > watch->number &&
               heap_permissions(model, heap, watch->session) & MAY_READ &&
               check_fingerprint(set->newest,
                                 &(struct msg_set_open){ .name = watch->name, .fingerprint = "" },
                                 &(struct msg_resume){ watch->opened_with, watch->number }, false,
                                 &ignored) >= 0;
}

void set_drop_newest(struct model *model, struct set *set) {
        struct version *old = TAKE(set->newest);

        model->hooks->set_changed(model, set);
        if (old) {
                model_mark(model, OBJECT_VERSION, &old->node);
                version_free_if_unused(model, old);
        }
}

int set_find_newest(const struct model *model, const struct session *session,
                    const struct heap *heap, const char *name, const char *action,
                    struct version **ret, struct error *error) {
        const struct set *set = set_find(heap, name);
        int r = heap_check_access(model, heap, session, MAY_WRITE, action, error);

        if (r < 0)
                return r;
        if (!set || !set->newest)
                return fail(error, -ENOENT, "heap %s has no set \"%.256s\": shmctl sets lists them",
                            heap->name, name);
        *ret = set->newest;
        return 0;
}

int set_unlink(struct model *model, const struct session *session, struct heap *heap,
               const char *name, struct error *error) {
        struct version *newest;
        int r = set_find_newest(model, session, heap, name, "unlink sets in", &newest, error);

        if (r >= 0)
                set_drop_newest(model, newest->set);
        return r;
}

static int check_buffer_idle(const struct buffer *buffer, const struct session **ret_user,
                             struct error *error) {
        const struct attachment *attachment =
                LIST_FIRST(&buffer->segment->attachments, struct attachment, segment_link);
        const struct hold *hold = hold_after(buffer, NULL);
        bool has_token = buffer->n_keeping_tokens > 0;

        *ret_user = hold ? hold->session : attachment ? attachment->session : NULL;
        /* Imports on another server are not counted. */
        if (buffer->segment->fabric_handle)
                BUFFER_FOREACH_TOKEN (token, buffer)
                        has_token |= token->flags.fabric;
        if (has_token)
                return fail(error, -EBUSY,
                            "tokens keep its buffer %" PRIu64 ": shmctl drop revokes them",
                            buffer->node.key);
        return segment_check(buffer->segment, error);
}

int version_find_user(struct model *model, const struct version *version,
                      const struct session **ret, struct error *error) {
        const struct session *user = NULL;

        LIST_FOREACH (struct opening, opening, &version->openings, version_link)
                if (opening_maps(opening)) {
                        user = opening->session;
                        break;
                }
        TREE_FOREACH (struct member, member, &version->members) {
                if (user)
                        break;
                turns_add_effort(&model->turns, 1);
                if (check_buffer_idle(member->buffer, &user, error) < 0)
                        return error->code;
        }
        *ret = user;
        return 0;
}

int version_check_idle(struct model *model, const struct version *version, struct error *error) {
        const struct session *user = NULL;

        if (version_find_user(model, version, &user, error) < 0)
                return error->code;
        if (user)
                return fail(error, -EBUSY, "it is in use");
        return version->n_claims > 0 ? fail(error, -EBUSY, "it is being opened") : 0;
}

int commit_add(const struct model *model, struct commit *commit, const struct session *session,
               uint64_t id, bool is_table, struct error *error) {
        const struct version *draft = commit->draft;
        const struct segment *segment;
        struct buffer *buffer;
        int r;

        r = proto_check_set_buffers(commit->n_buffers + !is_table, error);
        if (r >= 0)
                r = reference_find(model, session, &(struct msg_reference){ id, true }, &buffer,
                                   error);
        if (r < 0)
                return r;

        segment = buffer->segment;
        if (!segment->flags.draft || segment->flags.table != is_table ||
            (!is_table &&
             (segment->heap != draft->set->heap ||
              segment->flags.sealable != version_gets_sealed(draft) ||
              (commit->n_buffers > 0 && id <= commit->buffers[commit->n_buffers - 1]->node.key))))
                return fail(error, -EINVAL,
                            "buffer %" PRIu64
                            " was not allocated for this draft, or is out of order",
                            id);
        commit->buffers[commit->n_buffers++] = buffer;
        return 0;
}

void commit_apply(struct model *model, const struct commit *commit, struct session *session,
                  uint64_t number) {
        struct version *version = commit->draft;
        struct set *set = version->set;

        set_drop_newest(model, set);
        set->draft = NULL;
        set->newest = version;
        version->is_sealing = false;
        group_leave(&version->membership);
        version->number = number;
        version->n_entries = commit->n_entries;
        heap_note_use(model, set->heap);
        model_mark(model, OBJECT_VERSION, &version->node);

        for (size_t i = 0; i < commit->n_buffers; i++) {
                struct buffer *buffer = commit->buffers[i];

                buffer->segment->flags.draft = false;
                model_mark(model, OBJECT_SEGMENT, &buffer->segment->node);
                version_add_member(model, version, buffer);
                reference_drop(model, session, buffer->node.key, true);
        }
}
