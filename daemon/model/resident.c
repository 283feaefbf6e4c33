/* SPDX-License-Identifier: MIT */

/* When a resident set is due to be loaded, and what follows from a load's result. */

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/resident.h"

/* After 1 s, 2 s, and so on. That covers a late mount, and does not retry a wrong path for ever. */
#define RETRIES_MAX 8
/* A load may be what kills the driver process, and on Ascend that costs every card's memory. */
#define DEATHS_MAX 3

static void make_due(struct model *model, struct resident *resident) {
        resident->is_due = true;
        model->has_news_for_loader = true;
}

static void on_retry(struct model *model, struct timer *timer) {
        make_due(model, CONTAINER_OF(timer, struct resident, retry));
}

static void forget_failures(struct model *model, struct resident *resident) {
        timer_disarm(model, &resident->retry);
        resident->n_failures = 0;
        *resident->problem = '\0';
}

struct resident *resident_new(struct model *model, uint64_t id, const char *name) {
        struct resident *resident = calloc(1, sizeof(*resident) + strlen(name) + 1);

        if (!resident)
                return NULL;
        resident->node.key = id;
        resident->retry.expire = on_retry;
        memcpy(resident->name, name, strlen(name) + 1);
        model_add(model, OBJECT_RESIDENT, &model->residents, &resident->node);
        return resident;
}

void resident_free(struct model *model, struct resident *resident) {
        model_remove(model, OBJECT_RESIDENT, &model->residents, &resident->node);
        timer_disarm(model, &resident->retry);
        free(resident);
}

static bool is_known(const struct model *model, const char *name) {
        TREE_FOREACH (struct resident, resident, &model->residents)
                if (strcmp(resident->name, name) == 0)
                        return true;
        return false;
}

int residents_prepare(struct model *model, const struct config *config, struct error *error) {
        LIST_FOREACH (struct set_config, wanted, &config->sets, link)
                if (!device_get(model, wanted->device) ||
                    (!is_known(model, wanted->name) &&
                     !resident_new(model, model_new_id(model), wanted->name)))
                        return fail_oom(error);
        return 0;
}

static void configure(struct model *model, struct resident *resident, bool starting) {
        const struct set_config *config = resident->config;
        const struct heap *heap = heap_find(model, config->heap);
        uint64_t source = text_hash(config->path, text_hash(config->variant ?: "", 0));

        resident->device = heap ? heap->device : device_get(model, config->device);
        resident->wants_refresh |= !starting || (resident->source && resident->source != source);
        resident->source = source;
        resident->n_deaths = 0;
        model_mark(model, OBJECT_RESIDENT, &resident->node);
        forget_failures(model, resident);
        make_due(model, resident);
}

void residents_configure(struct model *model, bool starting) {
        TREE_FOREACH (struct resident, resident, &model->residents) {
                resident->config = config_find_set(model->config, resident->name);
                if (resident->config)
                        configure(model, resident, starting);
                else
                        resident_free(model, resident);
        }
}

void residents_follow_device(struct model *model, const struct device *device) {
        TREE_FOREACH (struct resident, resident, &model->residents)
                if (resident->device == device) {
                        resident->n_deaths += resident->loader &&
                                              resident->n_restarts != device->driver.n_restarts;
                        resident->n_restarts = device->driver.n_restarts;
                        forget_failures(model, resident);
                        make_due(model, resident);
                }
}

const struct version *resident_find_newest(const struct model *model,
                                           const struct resident *resident) {
        const struct heap *heap = heap_find(model, resident->config->heap);
        const struct set *set = heap ? set_find(heap, resident->name) : NULL;

        return set ? set->newest : NULL;
}

/* Without a fingerprint, the next reload could not tell whether the files have changed. */
static bool needs_loader(const struct model *model, const struct resident *resident) {
        return resident->wants_refresh || !*resident->fingerprint ||
               !resident_find_newest(model, resident);
}

struct resident *residents_take(struct model *model, const struct session *loader) {
        /* A loader does one at a time, so it never heard of any that it seems to have. */
        TREE_FOREACH (struct resident, resident, &model->residents)
                if (resident->loader == loader->node.key) {
                        resident->loader = 0;
                        resident->is_due = true;
                }

        TREE_FOREACH (struct resident, resident, &model->residents) {
                if (!resident->is_due || resident->loader != 0 ||
                    resident->device->state != PROTO_DEVICE_READY ||
                    resident->n_deaths >= DEATHS_MAX)
                        continue;
                resident->is_due = false;
                if (needs_loader(model, resident)) {
                        resident->loader = loader->node.key;
                        resident->n_restarts = resident->device->driver.n_restarts;
                        return resident;
                }
                forget_failures(model, resident);
        }
        return NULL;
}

static struct log_subject subject_of(const struct resident *resident, const char *message_id) {
        return (struct log_subject){ .message_id = message_id,
                                     .heap = resident->config->heap,
                                     .device = resident->device->name };
}

static void note_failure(struct model *model, struct resident *resident, const char *text) {
        struct log_subject subject = subject_of(resident, MESSAGE_SET_NOT_LOADED);
        char problem[sizeof(resident->problem)];

        text_copy(problem, sizeof(problem), *text ? text : "the loader gave no reason");
        text_sanitize(problem);
        if (strcmp(problem, resident->problem) != 0)
                log_entry(LOG_ERR, &subject, "Cannot load set \"%s\" into heap %s: %s.",
                          resident->name, resident->config->heap, problem);
        memcpy(resident->problem, problem, sizeof(problem));
        if (resident->n_failures < RETRIES_MAX)
                timer_arm(model, &resident->retry,
                          now_usec() + (USEC_PER_SEC << resident->n_failures++));
}

void resident_finish(struct model *model, struct resident *resident,
                     const struct msg_load_result *result) {
        struct log_subject subject = subject_of(resident, MESSAGE_SET_LOADED);

        /* A load that had stalled may be older than the last reload. */
        resident->is_due |= resident->loader == 0 && result->code >= 0;
        resident->loader = 0;
        model->has_news_for_loader |= resident->is_due;
        if (result->code < 0) {
                /* Whatever has made it due again may have been the cause. */
                if (!resident->is_due)
                        note_failure(model, resident, result->text);
                return;
        }

        if (result->is_new)
                log_entry(LOG_INFO, &subject,
                          "Loaded set \"%s\" into heap %s from %s, as version %" PRIu64 ".",
                          resident->name, resident->config->heap, resident->config->path,
                          result->version);
        forget_failures(model, resident);
        text_copy(resident->fingerprint, sizeof(resident->fingerprint), result->fingerprint);
        resident->version = result->version;
        resident->n_deaths = 0;
        /* A reload during the load wants another look. */
        resident->wants_refresh &= resident->is_due;
        model_mark(model, OBJECT_RESIDENT, &resident->node);
}

void residents_forget_loader(struct model *model, const struct session *session) {
        TREE_FOREACH (struct resident, resident, &model->residents)
                if (resident->loader == session->node.key)
                        resident_finish(model, resident,
                                        &(struct msg_load_result){
                                                .code = -ECANCELED,
                                                .text = "the loader ended before it was done" });
}

uint32_t resident_state(const struct model *model, const struct resident *resident,
                        struct error *ret_reason) {
        *ret_reason = (struct error){};
        if (!needs_loader(model, resident))
                return PROTO_RESIDENT_LOADED;
        if (resident->n_deaths >= DEATHS_MAX) {
                fail(ret_reason, -EIO,
                     "the driver process of %s died during %u loads of it: a reload tries again",
                     resident->device->name, resident->n_deaths);
                return PROTO_RESIDENT_FAILED;
        }
        if (*resident->problem) {
                fail(ret_reason, -EIO, "%s", resident->problem);
                return PROTO_RESIDENT_FAILED;
        }
        if (resident->loader != 0)
                return PROTO_RESIDENT_LOADING;
        if (!resident->is_due)
                return PROTO_RESIDENT_UNLINKED;

        if (device_check_known(resident->device, ret_reason) >= 0 &&
            device_check_in_use(resident->device, ret_reason) >= 0)
                fail(ret_reason, -EAGAIN, "no loader has begun with it yet");
        return resident->device->state == PROTO_DEVICE_FAILED ? PROTO_RESIDENT_FAILED
                                                              : PROTO_RESIDENT_WAITING;
}
