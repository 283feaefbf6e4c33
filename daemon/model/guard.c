/* SPDX-License-Identifier: MIT */

/* The writers of a guarded buffer, and the sentence about its damage. */

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "daemon/model/guard.h"

void guard_note_writer(struct model *model, struct segment *segment,
                       const struct session *session) {
        struct guard *guard = segment->guard;
        struct guard_writer *writer;

        for (size_t i = 0; i < guard->n_writers; i++)
                if (guard->writers[i].pid == session->identity.pid &&
                    guard->writers[i].uid == session->identity.uid)
                        return;

        if (guard->n_writers == GUARD_WRITERS_MAX) {
                guard->has_more_writers = true;
                guard->n_writers--;
                memmove(&guard->writers[1], &guard->writers[2],
                        (GUARD_WRITERS_MAX - 2) * sizeof(*writer));
        }
        writer = &guard->writers[guard->n_writers++];
        *writer =
                (struct guard_writer){ .pid = session->identity.pid, .uid = session->identity.uid };
        text_copy(writer->name, sizeof(writer->name), session->name);
        text_sanitize(writer->name); /* the cut may have split a character */
        model_mark(model, OBJECT_SEGMENT, &segment->node);
}

static void describe_place(const struct guard *guard, const struct msg_damage *damage, char *text,
                           size_t size) {
        uint64_t before = (uint64_t)-damage->first,
                 after = (uint64_t)damage->last - guard->size + 1;

        if (damage->last < 0)
                snprintf(text, size, "up to %" PRIu64 " byte%s before the start", before,
                         plural(before));
        else if (damage->first >= 0)
                snprintf(text, size, "up to %" PRIu64 " byte%s past the end", after, plural(after));
        else
                snprintf(text, size, "before the start and past the end");
}

static void describe_writers(const struct model *model, const struct guard *guard, char *text,
                             size_t size) {
        size_t length = 0;

        for (size_t i = 0; i < guard->n_writers && length < size; i++)
                length += (size_t)snprintf(text + length, size - length,
                                           "%spid %" PRIu32 " (%s, user %s)", i > 0 ? ", " : "",
                                           guard->writers[i].pid, guard->writers[i].name,
                                           UID_TEXT(model, guard->writers[i].uid));
        if (guard->has_more_writers && length < size)
                snprintf(text + length, size - length, " and others");
}

struct msg_damage guard_report(struct model *model, struct segment *segment, uint64_t n_bytes,
                               uint64_t first, uint64_t last, struct error *scratch) {
        struct guard *guard = segment->guard;
        struct msg_damage damage = { .n_bytes = n_bytes,
                                     .first = (int64_t)(first - guard->offset),
                                     .last = (int64_t)(last - guard->offset),
                                     .sentence = scratch->text };
        char place[64], writers[GUARD_WRITERS_MAX * 72] = "";
        const char *quote = *guard->label ? "\"" : "";

        if (n_bytes == 0)
                return (struct msg_damage){};

        describe_place(guard, &damage, place, sizeof(place));
        describe_writers(model, guard, writers, sizeof(writers));
        fail(scratch, -EUCLEAN,
             "%" PRIu64 " byte%s overwritten %s of buffer %" PRIu64 "%s%s%s%s (%" PRIu64
             " byte%s, heap %s, allocated by pid %" PRIu32 "), at offsets %" PRId64 " to %" PRId64
             "; held writable by %s",
             n_bytes, plural(n_bytes), place, guard->buffer, *quote ? " " : "", quote, guard->label,
             quote, guard->size, plural(guard->size), segment->heap->name, guard->writers[0].pid,
             damage.first, damage.last, writers);

        segment->heap->counters.n_damaged += !guard->counted && !guard->reported;
        guard->counted = true;
        if (guard->reported || !user_may_log(model, segment->user, &segment->user->damage_log))
                return damage;
        guard->reported = true;
        model_mark(model, OBJECT_SEGMENT, &segment->node);
        log_entry(LOG_ERR,
                  &(struct log_subject){ .message_id = MESSAGE_GUARD_DAMAGED,
                                         .heap = segment->heap->name,
                                         .device = segment->heap->device->name,
                                         .buffer = guard->buffer,
                                         .tenant = user_tenant_name(segment->user),
                                         .has_client = true,
                                         .client_pid = guard->writers[0].pid,
                                         .client_uid = guard->writers[0].uid },
                  "Damaged canary: %s.", damage.sentence);
        return damage;
}
