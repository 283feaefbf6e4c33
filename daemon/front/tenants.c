/* SPDX-License-Identifier: MIT */

/* Requests about tenants. */

#include "proto/tenants.h"
#include "base/clock.h"
#include "daemon/front/handlers.h"
#include "daemon/front/tenancy.h"
#include "daemon/model/tenant-rules.h"

DEFINE_DECODER(msg_tenant_create);
DEFINE_DECODER(msg_text);

static int check_administrator(const struct request *request, const char *name,
                               struct error *error) {
        return session_check_administrator(request->model, request->session,
                                           "create and remove tenants", error)
                       ?: tenant_name_check(name, error);
}

static int find_tenant(const struct request *request, const char *name, struct tenant **ret,
                       struct error *error) {
        int r = check_administrator(request, name, error);

        if (r < 0)
                return r;
        *ret = tenant_find(request->model, name);
        return *ret ? 0
                    : fail(error, -ENOENT, "there is no tenant %s: shmctl tenants lists them",
                           name);
}

void put_tenant(struct request *request, const struct tenant *tenant) {
        const struct model *model = request->model;
        struct socket_path socket =
                tenant_folder_socket(&request->server->tenants.folder, tenant->name);
        struct quotas_text quotas = quotas_format(&tenant->settings);
        struct msg_tenant row = { .name = tenant->name,
                                  .socket = socket.text,
                                  .quotas = quotas.text,
                                  .uid = (uint32_t)tenant->node.key,
                                  .is_configured = config_find_tenant(model->config, tenant->name),
                                  .keep_idle_usec = tenant->settings.keep_idle_usec,
                                  .n_clients = user_n_sessions(tenant->user) };

        tenant_measure(model, tenant, &row.reserved, &row.used);
        wire_record(request_out(request), msg_tenant, &row);
}

/* The reply waits for an answer of the keeper, which holds the socket by then. */
static int reply_create(struct request *request, struct error *error) {
        const struct msg_tenant_create *wanted = request->arguments;
        struct tenant_settings settings = { .keep_idle_usec = wanted->keep_idle_usec };
        int r;

        r = check_administrator(request, wanted->name, error);
        if (r >= 0)
                r = quotas_parse(wanted->quotas, &settings, error);
        if (r >= 0)
                r = tenancy_set(request->server, wanted->name, &settings, request->session, error);
        if (r < 0)
                return r;
        put_tenant(request, tenant_find(request->model, wanted->name));
        return request_ask_keeper(request, keeper_probe_packet(request->server),
                                  request_continue_on_answer, 0, error);
}

static int apply_remove(struct request *request, struct error *error) {
        const char *name = ((const struct msg_text *)request->arguments)->value;
        const struct tenant_config *section;
        struct tenant *tenant;
        int r;

        r = find_tenant(request, name, &tenant, error);
        if (r < 0)
                return r;
        section = config_find_tenant(request->model->config, name);
        if (section)
                return fail(error, -EBUSY,
                            "tenant %s would come back at the next start: remove it from %s, and "
                            "reload",
                            name, section->path);
        r = tenant_check_removable(request->model, tenant, error);
        if (r < 0)
                return r;
        if (!tenant_purge(request->model, tenant, &request->cursor))
                return request_wait(request, &request->server->tenants.removals, now_usec());
        return tenancy_remove(request->server, tenant, request->session, error);
}

const struct request_type tenant_requests[] = {
        { PACKET_TENANT_CREATE, "create a tenant", &msg_tenant_create_decoder, NULL, reply_create,
          NO_RECEIPT },
        { PACKET_TENANT_REMOVE, "remove a tenant", &msg_text_decoder, apply_remove, NULL,
          NO_RECEIPT },
        {},
};
