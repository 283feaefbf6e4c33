/* SPDX-License-Identifier: MIT */

/* Devices, as the keeper has reported them. */

#pragma once

#include "daemon/model/session.h"
#include "proto/listings.h"

/* The device is still being opened. The request is run again once a device has changed. */
#define ERROR_DEVICE_OPENING (-EINPROGRESS)

/* A device that the keeper reported, or that only a configured heap names. */
struct device {
        struct tree_node node;
        struct hal_name hal_name;
        char name[HAL_NAME_MAX];
        bool reported;
        uint32_t state; /* PROTO_DEVICE_* */
        char problem[ERROR_TEXT_MAX];
        struct hal_device_info info;
        bool is_disabled; /* by the configuration, as far as the keeper knows */
        struct {
                uint32_t pid;
                bool is_old;
                uint64_t n_restarts;
        } driver;
        uint64_t lost_up_to; /* its segments with ids up to this have lost their memory */
        char loss[ERROR_TEXT_MAX];
        uint64_t free; /* as the driver last told */
        bool querying; /* it is being asked again */

        struct {
                bool exists;
                uint32_t uid, gid, mode;
                uint64_t number; /* as in st_rdev, if it is the driver's own node; or 0 */
                char path[256];
        } node_file;

        uint64_t capacity, user_quota;
        bool open_to_all;
        uint64_t reserved; /* by segments that are there or being made */
        uint64_t dying;    /* by those being destroyed */
        uint64_t idle;     /* the part of what is reserved that idle_segments have */

        struct list idle_segments;  /* empty, and kept for a moment */
        struct list min_size_heaps; /* for which room is set aside */
        struct list waiting_heaps;  /* with allocations that wait for room */
        struct list preparing;      /* allocations that wait for the keeper */
        struct list transits, moves;
        struct timer idle_set_timer; /* has an expire() while somebody waits for an idle set */
};

/* Finds the device or adds it. NULL without memory. */
struct device *device_get(struct model *model, struct hal_name name);
/* The same for one that the keeper tells of, and that is therefore not absent. */
struct device *device_get_reported(struct model *model, struct hal_name name);
void device_free(struct model *model, struct device *device);
/* Works out capacity and quota, after the configuration or the device's size has changed. */
void device_configure(struct model *model, struct device *device);
/* The capacity that @config gives it, once it has been open. */
uint64_t device_capacity_under(const struct config *config, const struct device *device);
bool kind_has_devices(const struct model *model, size_t kind);
/* Every device of @kind has been reported. @problem is why there are none, or has code 0. */
void devices_mark_enumerated(struct model *model, size_t kind, const struct error *problem);

/* -ENODEV or ERROR_DEVICE_OPENING unless it has been open, and so can have heaps and memory. */
int device_check_known(const struct device *device, struct error *error);
/* -ENODEV while it takes no new memory: it has failed, is being drained or is off. */
int device_check_in_use(const struct device *device, struct error *error);
int device_find(struct model *model, struct hal_name name, struct device **ret,
                struct error *error);
/* For a @text that hal_name_split_identity() takes. The device may be in any state. */
int device_find_by_identity(struct model *model, const char *text, struct device **ret,
                            struct error *error);
/* Finds a device by what a client wrote, or the default one if that is empty. */
int device_resolve(struct model *model, const char *text, struct device **ret, struct error *error);

/* Whether @session gets memory there only by the proof of card-proof.h. */
static inline bool device_wants_proof(const struct device *device, const struct session *session) {
        return session->user->tenant && !device->open_to_all && device->node_file.number != 0;
}

/* -EACCES unless @session could open the device's node, or need not, or is to prove it. */
int device_check_node(const struct model *model, const struct device *device,
                      const struct session *session, struct error *error);
/* -EACCES if @session is a tenant's, and may have no memory there in any heap. */
int device_check_tenant(const struct model *model, const struct device *device,
                        const struct session *session, struct error *error);
/* The most that the own heap of @tenant may reserve there. */
uint64_t device_tenant_quota(const struct device *device, const struct tenant *tenant);
/* -EACCES unless @session may have an own heap there. */
int device_check_user(const struct model *model, const struct device *device,
                      const struct session *session, struct error *error);

/* One of its sets may have fallen idle. */
static inline void device_note_idle_set(struct model *model, struct device *device) {
        if (device->idle_set_timer.expire)
                timer_arm(model, &device->idle_set_timer, 0);
}

/* Whether @problem is more than that a machine lacks the kind's driver or its cards. */
static inline bool kind_is_broken(const struct error *problem) {
        return problem->code < 0 && problem->code != -ENOENT && problem->code != -ENXIO;
}

static inline bool device_is_known(const struct device *device) {
        return device->info.granularity != 0;
}

static inline bool device_has(const struct device *device, uint64_t feature) {
        return device->info.features & feature;
}
