/* SPDX-License-Identifier: MIT */

/* Letting go of a set's memory, getting a version back at the same addresses, and learning when
 * there is a newer one. */

#include "base/text.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/work.h"
#include "client/lib/set/layout.h"

static int check_movable(const shmc_set *s, struct error *error) {
        if (!s->committed)
                return fail(error, -EINVAL,
                            "a draft cannot be suspended or resumed: commit it first");
        if (!(s->features & HAL_KEEPS_ADDRESSES) && !(s->flags & PROTO_NO_MAP))
                return fail(error, -EOPNOTSUPP,
                            "the driver of heap %s chooses every address itself, so a set cannot "
                            "come back at the same ones: close it and open it again",
                            s->heap);
        return 0;
}

static void suspend_buffers(shmc_set *s) {
        set_let_children_hold(s, 0);
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                buffer_suspend(b);
        set_close_version(s);
}

static int suspend(shmc_set *s, struct error *error) {
        int r = set_check(s, error);

        if (r < 0)
                return r;
        LOCKED(&s->lock);

        r = check_movable(s, error) ?: work_wait(set_first_buffer(s), error);
        if (r < 0)
                return r;
        suspend_buffers(s);
        return call_bare(s->c, PACKET_SYNC, error);
}

int shmc_set_suspend(shmc_set *s) {
        return LIBRARY_CALL(suspend, s);
}

static int remap_buffers(shmc_set *s, struct version_reply *reply, uint64_t flags,
                         struct error *error) {
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link) {
                int r;

                b->region.flags |= flags & PROTO_NO_INHERIT;
                if (b->mapping)
                        b->mapping->flags |= flags & PROTO_NO_INHERIT;
                r = buffer_remap(b, reply->call.epoch, &reply->buffers[b->position], error);
                if (r >= 0)
                        r = buffer_prepare(b, flags & PROTO_POPULATE, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int move_to(shmc_set *s, struct version_reply *reply, const struct layout_match *match,
                   uint64_t flags, struct error *error) {
        int r;

        set_let_children_hold(s, 0);
        s->flags |= flags & PROTO_NO_INHERIT;
        layout_drop_metadata(s, match);
        r = remap_buffers(s, reply, flags, error) ?: layout_take_metadata(s, reply, match, error);
        if (r < 0) {
                suspend_buffers(s);
                return r;
        }

        set_close_version(s);
        s->flags = (s->flags & ~PROTO_WRITABLE) | (flags & PROTO_WRITABLE);
        s->epoch = reply->call.epoch;
        s->id = reply->version.id;
        set_let_children_hold(s, s->id);
        __atomic_store_n(&s->number, reply->version.number, __ATOMIC_RELAXED);
        text_copy(s->fingerprint, sizeof(s->fingerprint), reply->version.fingerprint);
        reply->is_kept = true;
        return 0;
}

static int watch(shmc_set *s, struct error *error) {
        return watcher_update(s->c, &s->watcher,
                              &(struct msg_watch){ .heap = s->heap,
                                                   .name = s->name,
                                                   .opened_with = s->opened_with,
                                                   .number = s->number },
                              error);
}

static int resume_locked(shmc_set *s, const struct shmc_set_options *options, struct error *error) {
        LOCKED(&s->lock);
        CLEANUP(version_reply_end) struct version_reply reply = {};
        struct layout_match match;
        int r = check_movable(s, error);

        if (r >= 0 && options->flags & PROTO_NO_MAP & ~s->flags)
                return fail(error, -EINVAL,
                            "a set that was opened mapped cannot be resumed with `SHMC_NO_MAP`");
        if (r >= 0)
                r = version_request(&reply, s->c,
                                    &(struct msg_set_open){
                                            .heap = s->heap,
                                            .name = s->name,
                                            .fingerprint = options->fingerprint,
                                            .flags = options->flags | (s->flags & PROTO_NO_MAP),
                                            .newer_than = options->newer_than,
                                            .writer_of = s->flags & PROTO_WRITABLE ? s->id : 0 },
                                    &(struct msg_resume){ s->opened_with, s->number }, options,
                                    error);
        if (r >= 0)
                r = layout_compare(s, &reply, &match, error);
        if (r >= 0 && !(options->flags & PROTO_NO_SYNC))
                r = work_wait(set_first_buffer(s), error);
        if (r >= 0)
                r = move_to(s, &reply, &match, options->flags, error);
        /* After a refusal too, since it may have come from a new session. If this fails, the
         * descriptor stays as it was, and the next resume tries again. */
        if (s->watcher.id != 0 && reply.call.answered)
                watch(s, &(struct error){});
        return r;
}

static int resume(shmc_set *s, const struct shmc_set_options *given, struct error *error) {
        struct shmc_set_options options;
        int r = set_check(s, error);

        if (r >= 0)
                r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = proto_check_flags(options.flags,
                                      (PROTO_SET_FLAGS | PROTO_LIBRARY_FLAGS) &
                                              ~(PROTO_BUILD | PROTO_REPLACE),
                                      "a resume", error);
        if (r >= 0 && options.heap)
                return fail(error, -EINVAL,
                            "a set is resumed in the heap that it was opened in: leave heap NULL");
        return r < 0 ? r : resume_locked(s, &options, error);
}

int shmc_set_resume(shmc_set *s, const struct shmc_set_options *options) {
        return LIBRARY_CALL(resume, s, options);
}

static int start_watching(shmc_set *s, struct error *error) {
        LOCKED(&s->lock);

        if (!s->committed)
                return fail(error, -EINVAL, "a draft has no newer version: commit it first");
        return s->watcher.id != 0 ? 0 : watch(s, error);
}

static int get_fd(shmc_set *s, struct error *error) {
        int r = set_check(s, error);

        /* Without the lock if it can, which a resume holds for as long as it waits. */
        if (r >= 0 && __atomic_load_n(&s->watcher.id, __ATOMIC_ACQUIRE) == 0)
                r = start_watching(s, error);
        return r < 0 ? r : s->watcher.signal.fd;
}

int shmc_set_get_fd(shmc_set *s) {
        return LIBRARY_CALL(get_fd, s);
}
