/* SPDX-License-Identifier: MIT */

/* Compares a set's layout with a version's, and exchanges the metadata, which is no part of it. */

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/set/layout.h"

static int PRINTF(4, 5) fail_layout(const shmc_set *s, const struct version_reply *reply,
                                    struct error *error, const char *format, ...) {
        char difference[512];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(difference, sizeof(difference), format, arguments);
        va_end(arguments);
        return fail(error, -EXDEV,
                    "version %" PRIu64
                    " of set \"%.256s\" has another layout (%s), so it cannot take the same "
                    "addresses: publish one like the last, or close the set and open it again",
                    reply->version.number, s->name, difference);
}

/* Names an entry of the set that the version lacks. @reply's entries are at their start. */
static int fail_missing(const shmc_set *s, struct version_reply *reply, struct error *error) {
        CLEANUP(table_deinit) struct table keys = {};
        const struct shmc_entry *own;

        while (wire_has_more(&reply->entries)) {
                struct msg_entry other;
                int r = version_next_entry(reply, &other, error);

                if (r >= 0)
                        r = table_add(&keys, &(struct shmc_entry){ .key = other.key, .meta = "" },
                                      error);
                if (r < 0)
                        return r;
        }
        for (size_t i = 0; (own = table_at(&s->table, i)); i++)
                if (strcmp(own->key, TABLE_METADATA_KEY) != 0 && !table_find(&keys, own->key))
                        return fail_layout(s, reply, error, "it lacks \"%.200s\"", own->key);
        return fail_layout(s, reply, error, "the number of entries");
}

/* Leaves in ->n_kept how many buffers the entries other than the metadata reach. */
static int compare_entries(const shmc_set *s, struct version_reply *reply,
                           struct layout_match *match, struct error *error) {
        size_t n = table_find(&s->table, TABLE_METADATA_KEY) != NULL;
        __typeof__(reply->entries) start = reply->entries;
        const struct shmc_entry *moved = NULL;

        while (wire_has_more(&reply->entries)) {
                const struct shmc_entry *own;
                struct msg_entry other;
                int r = version_next_entry(reply, &other, error);

                if (r < 0)
                        return r;
                if (strcmp(other.key, TABLE_METADATA_KEY) == 0) {
                        match->metadata = other;
                        continue;
                }
                own = table_find(&s->table, other.key);
                if (!own)
                        return fail_layout(s, reply, error, "\"%.200s\" is new", other.key);
                if (strcmp(own->meta, other.meta) != 0)
                        return fail_layout(s, reply, error,
                                           "\"%.200s\" is '%.128s', and was '%.128s'", own->key,
                                           other.meta, own->meta);
                if (own->size != other.size)
                        return fail_layout(s, reply, error,
                                           "\"%.200s\" has %" PRIu64 " bytes, and had %" PRIu64,
                                           own->key, other.size, own->size);
                /* Any other difference moves the entries after it, so this is named last. */
                if (!moved &&
                    (own->buffer->position != other.buffer || own->offset != other.offset))
                        moved = own;
                match->n_kept = max_u64(match->n_kept, other.buffer + UINT64_C(1));
                n++;
        }
        if (n != table_count(&s->table)) {
                reply->entries = start;
                return fail_missing(s, reply, error);
        }
        if (moved)
                return fail_layout(s, reply, error,
                                   "\"%.200s\" lies elsewhere, as when ties differ", moved->key);
        return 0;
}

/* Returns what keeps the version's buffer from taking @b's place, or NULL. */
static const char *find_difference(const shmc_buffer *b, const struct version_reply *reply) {
        if (b->position >= reply->n_buffers)
                return "the number of buffers";
        if (reply->buffers[b->position].size != b->region.size ||
            strcmp(reply->buffers[b->position].device, b->strings) != 0)
                return "a buffer's size or device";
        if (b->mapping &&
            hal_padded_size(reply->version.features, b->region.size) > b->mapping->hal.size)
                return "a buffer's padding";
        return NULL;
}

int layout_compare(const shmc_set *s, struct version_reply *reply, struct layout_match *ret,
                   struct error *error) {
        size_t n_fixed;
        int r;

        *ret = (struct layout_match){};
        r = compare_entries(s, reply, ret, error);
        if (r < 0)
                return r;

        n_fixed = ret->n_kept;
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link) {
                const char *difference = find_difference(b, reply);

                if (!difference)
                        ret->n_kept = b->position + 1;
                else if (b->position < n_fixed || b->position + 1 < s->n_buffers)
                        return fail_layout(s, reply, error, "%s", difference);
        }
        if (reply->n_buffers >
            ret->n_kept + (ret->metadata.key && ret->metadata.buffer == ret->n_kept))
                return fail_layout(s, reply, error, "the number of buffers");
        return 0;
}

void layout_drop_metadata(shmc_set *s, const struct layout_match *match) {
        shmc_buffer *last;

        if (s->n_buffers == match->n_kept)
                return;
        last = CONTAINER_OF(s->buffers.previous, shmc_buffer, set_link);
        buffer_suspend(last);
        list_append(&s->freed_buffers, &last->set_link);
        s->n_buffers--;
}

int layout_take_metadata(shmc_set *s, struct version_reply *reply, const struct layout_match *match,
                         struct error *error) {
        const struct msg_entry *entry = &match->metadata;
        int r = 0;

        if (!entry->key)
                return table_replace_metadata(&s->table, NULL, error);
        if (entry->buffer == s->n_buffers)
                r = set_take_buffer(s, &reply->call, &reply->buffers[entry->buffer],
                                    &(shmc_buffer *){ NULL }, error);
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (r >= 0 && b->position == entry->buffer) {
                        struct shmc_entry located = set_locate_entry(entry, b);

                        r = table_replace_metadata(&s->table, &located, error);
                }
        return r;
}
