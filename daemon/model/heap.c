/* SPDX-License-Identifier: MIT */

/* Heaps, their sizes and their permissions. */

#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/heap.h"

#define MAX_SIZE_LIMIT (UINT64_C(1) << 62)

struct heap *heap_find(const struct model *model, const char *name) {
        struct heap **found = tfind(name, &model->heaps_by_name, compare_strings);

        return found ? *found : NULL;
}

struct heap *heap_new(struct model *model, uint64_t id, const char *name, struct device *device,
                      bool removed) {
        struct heap *heap = calloc(1, sizeof(*heap));

        if (!heap)
                return NULL;
        text_copy(heap->name, sizeof(heap->name), name);
        if (!removed && !tsearch(heap, &model->heaps_by_name, compare_strings)) {
                free(heap);
                return NULL;
        }

        heap->node.key = id;
        heap->device = device;
        heap->removed = removed;
        pool_init(&heap->pool);
        list_init(&heap->segments);
        list_init(&heap->min_size_link);
        list_init(&heap->versions);
        list_init(&heap->waitlist.waiting);
        list_init(&heap->waitlist.cursor);
        list_init(&heap->waitlist.yielding);
        list_init(&heap->waitlist.device_link);
        list_init(&heap->waitlist.turn.link);
        list_init(&heap->other_link);
        if (!account_as_tenant(name))
                list_append(&model->other_heaps, &heap->other_link);
        model_add(model, OBJECT_HEAP, &model->heaps, &heap->node);
        model->n_named_heaps += !removed && !strchr(name, '@');
        return heap;
}

void heap_name_own(const struct user *user, const struct device *device, char ret[HEAP_NAME_SIZE]) {
        snprintf(ret, HEAP_NAME_SIZE, "%.70s@%.24s", UID_TEXT(user->model, user->node.key),
                 device->name);
}

struct heap *heap_find_own(const struct model *model, const struct user *user,
                           const struct device *device) {
        char name[HEAP_NAME_SIZE];

        heap_name_own(user, device, name);
        return heap_find(model, name);
}

void heap_unname(struct model *model, struct heap *heap) {
        if (heap->removed)
                return;
        heap->removed = true;
        tdelete(heap, &model->heaps_by_name, compare_strings);
        model->n_named_heaps -= !strchr(heap->name, '@');
}

void heap_free(struct model *model, struct heap *heap) {
        model_remove(model, OBJECT_HEAP, &model->heaps, &heap->node);
        heap_unname(model, heap);
        list_remove(&heap->other_link);
        list_remove(&heap->min_size_link);
        list_remove(&heap->waitlist.device_link);
        turn_cancel(&heap->waitlist.turn);
        free(heap);
}

void heap_note_use(struct model *model, struct heap *heap) {
        if (!heap->tenant)
                return;
        heap->last_use = now_usec();
        model_mark(model, OBJECT_HEAP, &heap->node);
        /* The timer works out for itself when it is next due. */
        if (heap->tenant->settings.keep_idle_usec > 0)
                timer_arm(model, &heap->tenant->idle_timer, 0);
}

uint64_t heap_max_size(const struct heap *heap) {
        const struct device *device = heap->device;
        uint64_t size = heap->tenant ? device_tenant_quota(device, heap->tenant) : heap->origin == HEAP_OWN ? device->user_quota
                                                 : heap->settings.max_size ?: device->capacity;

        if (!device_is_known(device))
                return 0;
        return align_up(min_u64(size, MAX_SIZE_LIMIT), device->info.granularity);
}

bool heap_is_owned_by(const struct heap *heap, const struct user *user) {
        if (user->tenant)
                return strcmp(heap->settings.tenant, user->tenant->name) == 0;
        return !*heap->settings.tenant && heap->settings.uid == user->node.key;
}

struct id_text heap_format_owner(const struct heap *heap, const struct model *model,
                                 const struct names *names) {
        struct id_text result;

        if (!*heap->settings.tenant)
                return user_format(model, heap->settings.uid, names);
        snprintf(result.text, sizeof(result.text), TENANT_PREFIX "%s", heap->settings.tenant);
        return result;
}

static bool is_reader(const struct heap *heap, const struct user *user) {
        const char *readers = heap->settings.readers;

        return *readers && (user->tenant ? readers_have_tenant(readers, user->tenant->name)
                                         : readers_have_user(readers, (uint32_t)user->node.key));
}

unsigned heap_permissions(const struct model *model, const struct heap *heap,
                          const struct session *session) {
        const struct heap_settings *settings = &heap->settings;
        unsigned bits;

        if (heap->origin == HEAP_TABLES)
                return 0;
        if (session_is_administrator(model, session))
                return MAY_READ | MAY_WRITE;
        /* A tenant is in no group, and is not among the others either. */
        if (session->user->tenant)
                bits = heap_is_owned_by(heap, session->user)
                               ? settings->mode >> 6 & (MAY_READ | MAY_WRITE)
                               : 0;
        else
                bits = identity_permissions(&session->identity,
                                            *settings->tenant ? NO_ID : settings->uid,
                                            settings->gid, settings->mode);
        return bits & MAY_WRITE || (!bits && is_reader(heap, session->user)) ? bits | MAY_READ
                                                                             : bits;
}

int heap_check_access(const struct model *model, const struct heap *heap,
                      const struct session *session, unsigned permission, const char *action,
                      struct error *error) {
        const struct heap_settings *settings = &heap->settings;

        if (heap_permissions(model, heap, session) & permission)
                return 0;
        if (session->user->tenant)
                return fail(error, -EACCES, "tenant %s may not %s heap %s: %s",
                            session->user->tenant->name, action, heap->name,
                            heap->origin == HEAP_OWN ? "it is another user's own heap"
                            : permission == MAY_WRITE
                                    ? "that needs w as its Owner=, so ask an administrator"
                                    : "ask an administrator for a place in its Readers=");
        return fail(error, -EACCES,
                    "user %s may not %s heap %s (owner %s, group %s, mode %04" PRIo32
                    "): that needs %c, so ask an administrator",
                    USER_TEXT(model, session->identity.uid), action, heap->name,
                    heap_format_owner(heap, model, &model->config->names).text,
                    GROUP_TEXT(model->config, settings->gid), settings->mode,
                    permission == MAY_WRITE ? 'w' : 'r');
}
