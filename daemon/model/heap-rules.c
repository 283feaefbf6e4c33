/* SPDX-License-Identifier: MIT */

/* Naming, creating and removing heaps. */

#include <inttypes.h>
#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/model/heap-rules.h"
#include "daemon/model/segment.h"
#include "daemon/model/tenant.h"

void heap_announce(struct model *model, const struct heap *heap, const struct session *by,
                   const char *message_id, const char *verb) {
        struct log_subject subject = session_log_subject(by, message_id);
        const struct heap_settings *settings = &heap->settings;
        uint64_t size = heap_max_size(heap) ?: settings->max_size;
        /* Only parking makes an own heap that no client has asked for. */
        bool for_parking =
                !by && heap->origin == HEAP_OWN && strcmp(message_id, MESSAGE_HEAP_CREATED) == 0;

        subject.heap = heap->name;
        subject.device = heap->device->name;
        log_entry(LOG_INFO, &subject,
                  "%s heap %s on %s for %s: up to %s, owner %s, group %" PRIu32 ", mode %04" PRIo32
                  "%s%s.",
                  verb, heap->name, heap->device->name,
                  for_parking ? "a parked set" : session_as_author(by).text,
                  size ? SIZE_TEXT(size) : "the device's capacity",
                  heap_format_owner(heap, model, NULL).text, settings->gid, settings->mode,
                  *settings->readers ? ", readers " : "", settings->readers);
}

static int add_heap(struct model *model, const struct session *session, const char *name,
                    struct device *device, enum heap_origin origin,
                    const struct heap_settings *settings, struct error *error) {
        struct heap *heap = heap_new(model, model_new_id(model), name, device, false);

        if (!heap)
                return fail_oom(error);
        heap->origin = origin;
        heap->settings = *settings;
        heap->tenant = origin == HEAP_OWN ? tenant_find(model, settings->tenant) : NULL;
        heap_announce(model, heap, session, MESSAGE_HEAP_CREATED, "Created");
        return 0;
}

/* Makes it unless it exists. */
static int provide_own(struct model *model, const struct user *user, uint32_t gid,
                       struct device *device, const struct session *by, char name[HEAP_NAME_SIZE],
                       struct error *error) {
        struct heap_settings settings;

        heap_name_own(user, device, name);
        if (heap_find(model, name))
                return 0;
        settings = (struct heap_settings){ .guard_sample = GUARD_SAMPLE_DEFAULT,
                                           .uid = (uint32_t)user->node.key,
                                           .gid = gid,
                                           .mode = 0600 };
        text_copy(settings.tenant, sizeof(settings.tenant), user_tenant_name(user) ?: "");
        return add_heap(model, by, name, device, HEAP_OWN, &settings, error);
}

/* Gives what stands before the '@' in the way that heap_name_own() writes it. */
static bool parse_owner(const char *argument, size_t length, struct id_text *ret) {
        const char *tenant;
        uint64_t uid;

        if (length >= sizeof(ret->text))
                return false;
        *(char *)mempcpy(ret->text, argument, length) = '\0';
        tenant = account_as_tenant(ret->text);
        if (tenant)
                return tenant_name_check(tenant, &(struct error){}) >= 0;
        if (parse_u64(ret->text, &uid) < 0 || uid >= NO_ID)
                return false;
        snprintf(ret->text, sizeof(ret->text), "%" PRIu64, uid);
        return true;
}

/* Makes sure that the own heap meant by "", "@DEVICE", "UID@DEVICE" or "tenant:NAME@DEVICE" exists,
 * if it is the caller's. */
static int prepare_own(struct model *model, const struct session *session, const char *argument,
                       char name[HEAP_NAME_SIZE], struct error *error) {
        struct id_text self = user_format(model, session->identity.uid, NULL), owner = self;
        size_t length = strcspn(argument, "@");
        struct device *device;
        int r;

        if (*argument &&
            (!argument[length + 1] || (length > 0 && !parse_owner(argument, length, &owner))))
                return fail(error, -EINVAL,
                            "\"%.80s\" is not a heap: write a name, @DEVICE, UID@DEVICE "
                            "or " TENANT_PREFIX "NAME@DEVICE",
                            argument);
        r = device_resolve(model, *argument ? argument + length + 1 : "", &device, error);
        if (r < 0)
                return r;
        snprintf(name, HEAP_NAME_SIZE, "%.70s@%.24s", owner.text, device->name);

        if (strcmp(owner.text, self.text) != 0)
                return session_is_administrator(model, session)
                               ? 0
                               : fail(error, -EACCES, "heap %s is another user's own heap", name);
        return device_check_user(model, device, session, error)
                       ?: provide_own(model, session->user, session->identity.gid, device, session,
                                      name, error);
}

struct heap *heap_own_on_host(struct model *model, const struct user *user,
                              const struct heap *like) {
        struct device *host = device_get(model, (struct hal_name){ .kind = HAL_KIND_HOST });
        char name[HEAP_NAME_SIZE];

        if (!host ||
            provide_own(model, user, like->settings.gid, host, NULL, name, &(struct error){}) < 0)
                return NULL;
        return heap_find(model, name);
}

static int find_existing(struct model *model, const char *name, struct heap **ret,
                         struct error *error) {
        *ret = heap_find(model, name);
        if (!*ret && strchr(name, '@'))
                return fail(error, -ENOENT,
                            "there is no heap %s: an own heap is made when its user first uses it, "
                            "so do this as that user, or through that tenant's socket",
                            name);
        if (!*ret)
                return fail(error, -ENOENT,
                            "there is no heap %s: shmctl heaps lists them, and an administrator "
                            "makes one with shmctl create-heap",
                            name);
        return 0;
}

/* Whether @argument is the usual way to name the own heap that @session used last. Most requests
 * do, and so need no name parsed, printed and looked up. */
static bool means_last_own(const struct model *model, const struct session *session,
                           const char *argument) {
        const struct device *device = session->own_heap ? session->own_heap->device : NULL;
        struct hal_name usual = model->config->default_device;

        if (!device || *argument)
                return device && *argument == '@' && strcmp(argument + 1, device->name) == 0;
        return device->hal_name.kind == usual.kind && device->hal_name.number == usual.number;
}

int heap_resolve(struct model *model, struct session *session, const char *argument,
                 char name[HEAP_NAME_SIZE], struct heap **ret, struct error *error) {
        int r;

        if (means_last_own(model, session, argument)) {
                *ret = session->own_heap;
                memcpy(name, (*ret)->name, HEAP_NAME_SIZE);
                return device_check_known((*ret)->device, error)
                               ?: device_check_user(model, (*ret)->device, session, error);
        }

        if (!*argument || strchr(argument, '@')) {
                r = prepare_own(model, session, argument, name, error);
        } else {
                r = heap_name_check(argument, error);
                text_copy(name, HEAP_NAME_SIZE, r < 0 ? "" : argument);
        }
        if (r >= 0)
                r = find_existing(model, name, ret, error);
        if (r < 0)
                return r;
        if ((*ret)->origin == HEAP_OWN && heap_is_owned_by(*ret, session->user))
                session->own_heap = *ret;
        return device_check_known((*ret)->device, error);
}

static int check_administrator(const struct model *model, const struct session *session,
                               const char *name, struct error *error) {
        return heap_name_check(name, error)
                       ?: session_check_administrator(model, session, "create and remove heaps",
                                                      error);
}

static int take_users(struct heap_settings *settings, const struct msg_heap_users *users,
                      struct error *error) {
        if (*users->tenant) {
                if (tenant_name_check(users->tenant, error) < 0)
                        return error->code;
                text_copy(settings->tenant, sizeof(settings->tenant), users->tenant);
                settings->uid = NO_ID;
        }
        return readers_add(settings->readers, users->readers, false, error);
}

int heap_create(struct model *model, const struct session *session,
                const struct msg_heap_create *request, const struct msg_heap_users *users,
                struct error *error) {
        struct heap_settings settings = {
                .flags = heap_flags_decode(request->flags),
                .max_size = request->max_size,
                .guard_sample = GUARD_SAMPLE_DEFAULT,
                .uid = request->uid == NO_ID ? session->identity.uid : request->uid,
                .gid = request->gid == NO_ID ? session->identity.gid : request->gid,
                .mode = (uint32_t)request->mode ?: 0600,
        };
        struct device *device;
        int r;

        r = proto_check_flags(request->flags, PROTO_HEAP_FLAGS, "a heap", error);
        if (r < 0)
                return r;
        if (request->mode > 0777)
                return fail(error, -EINVAL, "the mode %#" PRIo64 " has bits beyond 0777",
                            request->mode);
        r = check_administrator(model, session, request->name, error);
        if (r < 0)
                return r;
        if (heap_find(model, request->name))
                return fail(error, -EEXIST, "heap %s exists already", request->name);
        if (model->n_named_heaps >= NAMED_HEAPS_MAX)
                return fail(error, -E2BIG, "there can be at most %d named heaps", NAMED_HEAPS_MAX);

        r = take_users(&settings, users, error);
        if (r >= 0)
                r = device_resolve(model, request->device, &device, error);
        if (r >= 0)
                r = heap_settings_check(&settings, device->hal_name, device_has(device, HAL_FABRIC),
                                        error);
        if (r < 0)
                return r;
        return add_heap(model, session, request->name, device, HEAP_REQUESTED, &settings, error);
}

void heap_retire_segments(struct model *model, struct heap *heap) {
        LIST_FOREACH (struct segment, segment, &heap->segments, heap_link)
                segment_retire(model, segment);
}

void heap_discard(struct model *model, struct heap *heap, const struct session *by) {
        heap_announce(model, heap, by, MESSAGE_HEAP_REMOVED, "Removed");
        heap_retire_segments(model, heap);
        heap_unname(model, heap);
        if (list_is_empty(&heap->segments))
                heap_free(model, heap);
        else
                model_mark(model, OBJECT_HEAP, &heap->node);
}

int heap_remove(struct model *model, const struct session *session, const char *argument,
                struct error *error) {
        const struct heap_config *configured;
        struct heap *heap;
        int r;

        r = check_administrator(model, session, argument, error);
        if (r >= 0)
                r = find_existing(model, argument, &heap, error);
        if (r < 0)
                return r;
        if (heap->sets)
                return fail(error, -EBUSY, "heap %s has sets: shmctl sets --heap=%s shows them",
                            heap->name, heap->name);
        if (heap->channels)
                return fail(error, -EBUSY,
                            "heap %s has channels: shmctl channels --heap=%s shows them",
                            heap->name, heap->name);
        if (heap_is_in_use(heap))
                return fail(error, -EBUSY,
                            "heap %s has %" PRIu64 " buffer%s and %zu allocation%s under way: "
                            "shmctl buffers --heap=%s shows what keeps them",
                            heap->name, heap->n_buffers, plural(heap->n_buffers),
                            heap->n_allocations, plural(heap->n_allocations), heap->name);
        configured = config_find_heap(model->config, heap->name);
        if (configured)
                return fail(
                        error, -EBUSY,
                        "heap %s would come back at the next start: remove it from %s, and reload",
                        heap->name, configured->path);
        heap_discard(model, heap, session);
        return 0;
}
