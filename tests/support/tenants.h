/* SPDX-License-Identifier: MIT */
#pragma once

/* The calls for tenants, as in buffers.h. */

#include "tests/support/buffers.h"

/* Gives the socket's path, if it succeeds. */
int try_create_tenant(shmc *c, struct msg_tenant_create wanted, const char **ret_socket);

/* CREATE_TENANT(c, "a", .quotas = "host=8M") gives the socket's path. */
#define CREATE_TENANT(c, ...)                                                                     \
        ({                                                                                        \
                const char *socket_ = NULL;                                                       \
                ASSERT_OK(try_create_tenant(c, (struct msg_tenant_create){ .name = __VA_ARGS__ }, \
                                            &socket_));                                           \
                socket_;                                                                          \
        })

/* As the daemon lists it. The name is NULL if there is none. */
struct msg_tenant tenant_info(shmc *c, const char *name);
/* Waits until its last client has gone, and removes it. */
void remove_tenant(shmc *c, const char *name);
