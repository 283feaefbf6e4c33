/* SPDX-License-Identifier: MIT */

/* Finding devices, their capacity, and who may use them. */

#include <inttypes.h>
#include <strings.h>

#include "base/cgroup.h"
#include "base/text.h"
#include "daemon/model/device.h"

/* Far above any device, and low enough that sums of sizes cannot wrap. */
#define CAPACITY_MAX (UINT64_C(1) << 56)

static uint64_t key_of(struct hal_name name) {
        return (uint64_t)name.kind << 32 | name.number;
}

static int fail_absent(const struct model *model, size_t kind, const char *name,
                       struct error *error) {
        const struct error *problem = &model->kinds[kind].problem;

        return fail(error, -ENODEV, "there is no device %.80s: %s", name,
                    problem->code < 0 ? problem->text : "shmctl devices lists those that exist");
}

static void mark_absent(const struct model *model, struct device *device) {
        struct error error;

        fail_absent(model, device->hal_name.kind, device->name, &error);
        text_copy(device->problem, sizeof(device->problem), error.text);
        device->state = PROTO_DEVICE_FAILED;
        log_entry(LOG_ERR,
                  &(struct log_subject){ .message_id = MESSAGE_DEVICE_FAILED,
                                         .device = device->name },
                  "A heap is configured on %s, but %s.", device->name, error.text);
}

static struct device *find_or_add(struct model *model, struct hal_name name, bool is_reported) {
        struct device *device = TREE_FIND(&model->devices, key_of(name), struct device);

        if (device)
                return device;
        device = malloc(sizeof(*device));
        if (!device)
                return NULL;
        *device = (struct device){ .node.key = key_of(name),
                                   .hal_name = name,
                                   .state = PROTO_DEVICE_OPENING };
        hal_name_format(name, device->name);
        list_init(&device->idle_segments);
        list_init(&device->min_size_heaps);
        list_init(&device->waiting_heaps);
        list_init(&device->preparing);
        list_init(&device->transits);
        list_init(&device->moves);
        if (!is_reported && model->kinds[name.kind].enumerated)
                mark_absent(model, device);
        tree_insert(&model->devices, &device->node);
        return device;
}

struct device *device_get(struct model *model, struct hal_name name) {
        return find_or_add(model, name, false);
}

struct device *device_get_reported(struct model *model, struct hal_name name) {
        return find_or_add(model, name, true);
}

void device_free(struct model *model, struct device *device) {
        timer_disarm(model, &device->idle_set_timer);
        tree_remove(&model->devices, &device->node);
        free(device);
}

/* Pages count against the keeper's memory limit, and bookkeeping against both processes'. A keeper
 * that does not tell its limit may well share the front end's. */
static uint64_t keeper_limit(const struct device *host) {
        return min_u64(host->info.total, host->info.memory_limit ?: cgroup_own_memory().limit);
}

uint64_t device_capacity_under(const struct config *config, const struct device *device) {
        struct amount amount = config_for_device(config, device->hal_name).capacity;
        uint64_t capacity = amount_of(amount, device->info.total);

        /* Only the host's. The rest of the machine, or of the container, needs memory too. */
        if (amount.unit == AMOUNT_UNSET)
                capacity = keeper_limit(device) / 2;
        return amount.unit == AMOUNT_BYTES
                       ? align_up(min_u64(capacity, CAPACITY_MAX), device->info.granularity)
                       : align_down(capacity, device->info.granularity);
}

void device_configure(struct model *model, struct device *device) {
        struct device_config config;

        if (!model->config || !device_is_known(device))
                return;
        config = config_for_device(model->config, device->hal_name);
        if (device->hal_name.kind == HAL_KIND_HOST)
                model->bookkeeping.max_size = config_bookkeeping(
                        model->config, min_u64(keeper_limit(device), cgroup_own_memory().limit));
        device->capacity = device_capacity_under(model->config, device);
        device->user_quota = amount_of(config.user_quota, device->capacity);
        device->open_to_all = config.user_access == USER_ACCESS_ALL;
}

bool kind_has_devices(const struct model *model, size_t kind) {
        const struct device *first = TREE_FROM(
                &model->devices, key_of((struct hal_name){ .kind = kind }), struct device);

        return first && first->hal_name.kind == kind;
}

void devices_mark_enumerated(struct model *model, size_t kind, const struct error *problem) {
        model->kinds[kind] = (struct kind){ .enumerated = true, .problem = *problem };
        TREE_FOREACH (struct device, device, &model->devices)
                if (device->hal_name.kind == kind && !device->reported)
                        mark_absent(model, device);
}

int device_check_in_use(const struct device *device, struct error *error) {
        if (device->state == PROTO_DEVICE_READY || device->state == PROTO_DEVICE_OPENING)
                return 0;
        if (!device->reported)
                return fail(error, -ENODEV, "%s", device->problem);
        return fail(error, -ENODEV, "%s %s: %s", device->name,
                    device->state == PROTO_DEVICE_DRAINING ? "is being drained"
                    : device->state == PROTO_DEVICE_OFF    ? "is off"
                    : device_is_known(device)              ? "has failed"
                                                           : "could not be opened",
                    device->problem);
}

int device_check_known(const struct device *device, struct error *error) {
        if (device_is_known(device))
                return 0;
        return device_check_in_use(device, error)
                       ?: fail(error, ERROR_DEVICE_OPENING, "%s is being opened", device->name);
}

int device_find(struct model *model, struct hal_name name, struct device **ret,
                struct error *error) {
        char text[HAL_NAME_MAX];

        *ret = TREE_FIND(&model->devices, key_of(name), struct device);
        if (*ret)
                return device_check_known(*ret, error);
        if (!model->kinds[name.kind].enumerated)
                return fail(error, ERROR_DEVICE_OPENING, "its driver is being loaded");
        hal_name_format(name, text);
        return fail_absent(model, name.kind, text, error);
}

/* A device's identity may be known only once it has been open. */
int device_find_by_identity(struct model *model, const char *text, struct device **ret,
                            struct error *error) {
        const char *identity = "";
        size_t kind = (size_t)hal_name_split_identity(text, &identity);
        bool opening = !model->kinds[kind].enumerated;
        const struct device *unopened = NULL;

        TREE_FOREACH (struct device, device, &model->devices) {
                if (device->hal_name.kind != kind)
                        continue;
                if (strcasecmp(device->info.identity, identity) == 0) {
                        *ret = device;
                        return 0;
                }
                opening |= device->state == PROTO_DEVICE_OPENING;
                if (!unopened && device->reported && !*device->info.identity)
                        unopened = device;
        }
        if (opening)
                return fail(error, ERROR_DEVICE_OPENING, "its driver is being loaded");
        if (unopened && device_check_in_use(unopened, error) < 0)
                return fail(error, -ENODEV,
                            "%.80s is none of the cards that shmd has opened, and %s", text,
                            error->text);
        return fail_absent(model, kind, text, error);
}

int device_resolve(struct model *model, const char *text, struct device **ret,
                   struct error *error) {
        struct hal_name name = model->config->default_device;
        const char *identity;
        int r;

        if (hal_name_split_identity(text, &identity) >= 0)
                return device_find_by_identity(model, text, ret, error)
                               ?: device_check_known(*ret, error);
        r = *text ? hal_name_parse(text, &name, error) : 0;
        return r < 0 ? r : device_find(model, name, ret, error);
}

uint64_t device_tenant_quota(const struct device *device, const struct tenant *tenant) {
        const struct quota *quota = quotas_find(&tenant->settings, device->hal_name);

        if (tenant->settings.n_quotas == 0 && device->hal_name.kind == HAL_KIND_HOST)
                return device->user_quota;
        return quota ? amount_of(quota->amount, device->capacity) : 0;
}

static int fail_no_quota(const struct device *device, const struct tenant *tenant,
                         struct error *error) {
        return fail(error, -EACCES,
                    "tenant %s has no quota on %s: an administrator gives one with Quota= or "
                    "shmctl create-tenant --quota",
                    tenant->name, device->name);
}

int device_check_tenant(const struct model *model, const struct device *device,
                        const struct session *session, struct error *error) {
        const struct tenant *tenant = session->user->tenant;

        if (!tenant)
                return 0;
        if (tenant->settings.n_quotas == 0 ? device->hal_name.kind != HAL_KIND_HOST
                                           : !quotas_find(&tenant->settings, device->hal_name))
                return fail_no_quota(device, tenant, error);
        return device_check_node(model, device, session, error);
}

int device_check_user(const struct model *model, const struct device *device,
                      const struct session *session, struct error *error) {
        const struct tenant *tenant = session->user->tenant;

        if (tenant && device_tenant_quota(device, tenant) == 0)
                return fail_no_quota(device, tenant, error);
        if (!tenant && device->user_quota == 0)
                return fail(error, -EACCES,
                            "own heaps on %s are turned off (UserQuota=0): name a heap that an "
                            "administrator made",
                            device->name);
        return device_check_node(model, device, session, error);
}

int device_check_node(const struct model *model, const struct device *device,
                      const struct session *session, struct error *error) {
        struct identity process = session->identity;
        const struct identity *identity = &process;

        if (device->open_to_all || !*device->node_file.path ||
            session_is_administrator(model, session))
                return 0;
        /* A container's node may have another owner and mode than the host's. */
        if (device_wants_proof(device, session))
                return 0;
        if (session->user->tenant)
                process.uid = process.peer_uid;
        if (identity->uid == 0 && (device->node_file.exists || !session->user->tenant))
                return 0;
        if (!device->node_file.exists)
                return fail(error, -EACCES,
                            "%s does not exist, so only administrators may use %s: reload shmd "
                            "once it is there, or set DeviceNode= or UserAccess=all",
                            device->node_file.path, device->name);
        if (identity_permissions(identity, device->node_file.uid, device->node_file.gid,
                                 device->node_file.mode) == (MAY_READ | MAY_WRITE))
                return 0;
        return fail(error, -EACCES,
                    "user %s could not open %s (owner %s, group %s, mode %04" PRIo32
                    "), and so may not use %s: join that group, or set UserAccess=all",
                    USER_TEXT(model, identity->uid), device->node_file.path,
                    USER_TEXT(model, device->node_file.uid),
                    GROUP_TEXT(model->config, device->node_file.gid), device->node_file.mode,
                    device->name);
}
