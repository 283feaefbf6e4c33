/* SPDX-License-Identifier: MIT */

/*
 * What both halves of a device kind share. The owner's half (owner.h) runs in the keeper and the
 * user's half (user.h) in libshmclient. They talk to each other only through a hal_handle.
 */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/util.h"

/* Every kind of device. A kind NAME defines hal_NAME_owner and hal_NAME_user in hal/NAME/. */
#define HAL_KINDS(X) X(host) X(ascend) X(cuda)

#define HAL_NAME_MAX 64
#define HAL_HANDLE_MAX 192

/* Where processes number the devices each in their own way, a device also has an identity that is
 * the same for all, such as a UUID. It starts with a capital letter. "KIND:IDENTITY" names the
 * device. */
#define HAL_IDENTITY_MAX 48

/* What a device can promise. The values travel on the wire. */
enum {
        HAL_ENFORCES_READ_ONLY = 1 << 0, /* a reader cannot write, however hard it tries */
        HAL_GUARDS_FAULT = 1 << 1,       /* mappings can have inaccessible ranges around them */
        HAL_KEEPS_ADDRESSES = 1 << 2,    /* addresses stay reserved after unmap() */
        HAL_FABRIC = 1 << 3,             /* segments can be shared with other servers */
        HAL_ADMITS_PROCESSES = 1 << 4,   /* a handle serves only the process it was shared with */
        HAL_MAPPINGS_PIN = 1 << 5,       /* a segment cannot be freed while a client maps it */
        HAL_CPU_ADDRESSABLE = 1 << 6,    /* the CPU can dereference mapped addresses */
        HAL_MAPS_READ_ONLY = 1 << 7, /* not enforced, but a reader's mapping faults on a write */
        HAL_PADS_TAILS = 1 << 8,     /* kernels count on the room that hal_padded_size() adds */
};

/* What buffers and entries are aligned to by default. */
#define HAL_HOST_ALIGNMENT 64
#define HAL_CARD_ALIGNMENT 512 /* as in PyTorch's allocators */

/* How far from its start a kernel may reach into a range of @size bytes, or UINT64_MAX. Ascend's
 * runtime asks for whole blocks of 32 bytes, and one more. */
static inline uint64_t hal_padded_size(uint64_t features, uint64_t size) {
        if (size == 0 || !(features & HAL_PADS_TAILS))
                return size;
        return add_saturating(align_up(size, 32), 32);
}

/* What a process needs to map a segment: bytes that only the kind understands, a descriptor, or
 * both. A newer library may meet an older keeper's bytes, so their layout only ever grows. */
struct hal_handle {
        int fd; /* -1 for none */
        uint32_t size;
        uint8_t bytes[HAL_HANDLE_MAX];
};

enum hal_direction {
        HAL_READ,
        HAL_WRITE,
        HAL_CLEAR,
};

/* A range inside a segment, which is not empty, and what to do with it. */
struct hal_transfer {
        enum hal_direction direction;
        uint64_t offset, size;
        void *data; /* filled by a read, and only read by a write; NULL for a clear */
};

#define HAL_TRANSFER(direction, offset, size, data) \
        (&(const struct hal_transfer){ direction, offset, size, (void *)(data) })

/* "host" or "KIND:NUMBER", taken apart. */
struct hal_name {
        size_t kind; /* position in HAL_KINDS */
        unsigned number;
};

#define HAL_COUNT_KIND(name) +1 /* NOLINT(bugprone-macro-parentheses) */
#define HAL_N_KINDS (0 HAL_KINDS(HAL_COUNT_KIND))
#define HAL_KIND_HOST 0

const char *hal_kind_name(size_t kind);
/* The position of the kind named by the first @length bytes of @name, or -ENODEV. */
int hal_kind_find(const char *name, size_t length);
/* The same for "KIND" or "KIND:N". */
int hal_kind_of(const char *name);
/* -EINVAL if @text is malformed, -ENODEV if its kind is unknown. */
int hal_name_parse(const char *text, struct hal_name *ret, struct error *error);
void hal_name_format(struct hal_name name, char ret[HAL_NAME_MAX]);
/* The kind in "KIND:IDENTITY", or -EINVAL if @text is no such name. */
int hal_name_split_identity(const char *text, const char **ret_identity);

#define HAL_CAPTURE_REFUSAL "a graph is being captured there; call again after the capture"

/* For a forked child, in which no accelerator's driver works. */
#define HAL_FORK_REMEDY \
        "start workers with exec (in Python, the \"spawn\" method), or fork before using a device"
