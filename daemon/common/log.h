/* SPDX-License-Identifier: MIT */

/* Logging to the journal under systemd, and to stderr otherwise. It never blocks: what cannot be
 * written at once is counted, and the count is reported later. For the main thread only. */

#pragma once

#include <syslog.h>

#include "base/error.h"

/* MESSAGE_ID values. They never change. systemd/shmd.catalog and shmd(8) explain each. */
#define MESSAGE_STARTED "5b1f0c7e6a2d4f0e9c34d8a17be2f601"
#define MESSAGE_STOPPED "c84e29d3f1704b6a8e5d03b9a6c1f472"
#define MESSAGE_START_FAILED "0e7a6d52b93c48f1a4d6e8107c5b39ad"
#define MESSAGE_RELOADED "93d0b4a1e5f64c27b18a7f2c6d09e53b"
#define MESSAGE_CONFIG_REFUSED "6f2c81e9047d4a35bc90d3e5a8714f6c"
#define MESSAGE_KEEPER_LOST "d17b5e38a2c9460f83e4b06f92a5c7d1"
#define MESSAGE_KEEPER_UPGRADED "7d41c8a05e9b4f63a2d7b6e0193c5f84"
#define MESSAGE_KEEPER_OLD "b30e95f7c2a14d68918f4a7d6c05e2b9"
#define MESSAGE_ATTACH_REFUSED "2a95f6c0d84e4173a7b1c5e39d60f88e"
#define MESSAGE_DEVICE_READY "78e3a0f5c16b4d92b5f84a2d0c7e19b6"
#define MESSAGE_DEVICE_FAILED "e4609c7b3d5a41f8a2c71e8b5f03d694"
#define MESSAGE_DEVICE_DRAINED "19a6f4d20b7e4c35863ce9f15a82d7b0"
#define MESSAGE_MEMORY_LOST "e85c27b1946d40fa9b03d1c87f6a4e52"
#define MESSAGE_HEAP_CREATED "1c8d47b2f0a94e65937e6b0d4a2f85c3"
#define MESSAGE_HEAP_CHANGED "a6f31d80c7254b9eb04c9e72158d3a6f"
#define MESSAGE_HEAP_REMOVED "47b9e2c5a1d04837be6f20c8d93a751e"
#define MESSAGE_SET_MOVED "d3b7205e91c84a6fb5e0c47a28f9163d"
#define MESSAGE_TENANT_CHANGED "4f8b1e6a07d2493cb5a9e31c6d7f0a28"
#define MESSAGE_TENANT_IDLE "a1d96c3e58b74f02867e4b0c9f25d3e7"
#define MESSAGE_TENANT_FAILED "6c03f7d2e9a1458b9d47a58e2b1c60f3"
#define MESSAGE_SET_LOADED "4c9e07b3d81f4a65b2e6a05d97c3f184"
#define MESSAGE_SET_NOT_LOADED "f3a85d1c60e94b27a7c40b9e2d6158f3"
#define MESSAGE_REFUSED "f05a83d6e2b74c19865d7c41b0e9a23f"
#define MESSAGE_CLIENT_GONE "8d2e6b19c4f347a0a9385fd7e61c0b42"
#define MESSAGE_CLIENT_DROPPED "3e71c9a48b0d42f6951ae3c27d84f5b0"
#define MESSAGE_GUARD_DAMAGED "b92f04e7d6a34581ac07b8d3e15f6c29"
#define MESSAGE_DRIVER_FAILED "69c5d2b07e184fa3b3d94a6e0f82c175"
#define MESSAGE_OUT_OF_RESOURCES "cb483f6a19e5407d82f6d1a59c37e04b"
#define MESSAGE_SUPPRESSED "54a7e1d93c6f4b28907bc2f8a4d1365e"

/* What an entry is about. Zero and NULL fields are left out. */
struct log_subject {
        const char *message_id;
        const char *heap, *device, *tenant;
        uint64_t buffer;
        bool has_client;
        uint32_t client_pid, client_uid;
};

/* @identifier outlives all logging. */
void log_open(const char *identifier);
/* "err", "warning", "notice", "info" or "debug", or syslog's number. */
int log_set_level(const char *name, struct error *error);

void log_entry(int level, const struct log_subject *subject, const char *format, ...) PRINTF(3, 4);

#define log_message(level, id, ...) \
        log_entry(level, &(struct log_subject){ .message_id = (id) }, __VA_ARGS__)
