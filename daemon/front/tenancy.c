/* SPDX-License-Identifier: MIT */

/* Loads, makes, changes and removes tenants, and listens on their sockets. */

#include <string.h>

#include "daemon/common/listener.h"
#include "daemon/common/process.h"
#include "daemon/front/connection.h"
#include "daemon/front/descriptors.h"
#include "daemon/front/keeper-link.h"
#include "daemon/front/tenancy.h"
#include "daemon/model/tenant-rules.h"

struct tenant_socket {
        struct server *server;
        struct tenant *tenant;
        struct listener listener;
        uint64_t id;  /* by its file, or 0 if it has none */
        bool is_kept; /* the keeper has it, or will have */
};

static uint64_t read_socket_id(const struct server *server, const char *name) {
        uint64_t id = tenant_folder_socket_id(&server->tenants.folder, name);

        return id ? TENANT_SOCKET_ID + id % MODEL_ID_LIMIT : 0;
}

uint64_t tenancy_socket_id(const struct tenant *tenant) {
        return ((const struct tenant_socket *)tenant->front)->id;
}

void tenancy_adopt(struct tenant *tenant, int fd) {
        struct tenant_socket *socket = tenant->front;

        socket->listener.fd = fd;
        socket->is_kept = true;
}

static struct tenant *add_tenant(struct server *server, const char *name, uint32_t uid) {
        CLEANUP_FREE struct tenant_socket *socket = malloc(sizeof(*socket));
        struct tenant *tenant = socket ? tenant_new(&server->model, uid, name) : NULL;

        if (!tenant)
                return NULL;
        *socket = (struct tenant_socket){ server, tenant, .listener.fd = -1,
                                          .id = read_socket_id(server, name) };
        tenant->front = TAKE(socket);
        return tenant;
}

static void free_tenant(struct server *server, struct tenant *tenant) {
        struct tenant_socket *socket = tenant->front;

        listener_close(&socket->listener);
        free(socket);
        tenant_free(&server->model, tenant);
}

void tenancy_free(struct server *server) {
        TREE_FOREACH (struct tenant, tenant, &server->model.tenants)
                free_tenant(server, tenant);
        closep(&server->tenants.folder.fd);
}

static void on_accepted(int fd, void *userdata) {
        const struct tenant_socket *socket = userdata;

        socket->server->tenants.accept(socket->server, socket->tenant, fd);
}

static int take_from_keeper(struct server *server, struct tenant_socket *socket,
                            struct error *error) {
        if (socket->is_kept && keeper_stop_holding(server, socket->id) < 0)
                return fail_oom(error);
        socket->is_kept = false;
        return 0;
}

static void log_failure(const char *name, const struct error *error) {
        log_entry(LOG_ERR,
                  &(struct log_subject){ .message_id = MESSAGE_TENANT_FAILED, .tenant = name },
                  "Tenant %s is not as it should be: %s.", name, error->text);
}

static void on_kept(struct server *server, struct keeper_reply *reply) {
        struct tenant *tenant = TREE_FIND(&server->model.tenants, reply->id, struct tenant);

        if (tenant && reply->error && reply->packet) {
                ((struct tenant_socket *)tenant->front)->is_kept = false;
                log_failure(tenant->name, reply->error);
        }
}

static int tell_keeper(struct server *server, struct tenant_socket *socket) {
        int fd = socket->listener.fd;
        struct packet *packet;
        int r = keeper_hold_packet(server, socket->id, fd, fd, -1, &packet);

        if (r >= 0)
                r = keeper_call(server, packet, on_kept, socket->tenant->node.key, NULL);
        socket->is_kept = r >= 0;
        return r;
}

/* Does whatever is missing, also if the socket's file has been removed. */
static int listen_for(struct server *server, struct tenant *tenant, struct error *error) {
        struct tenant_socket *socket = tenant->front;
        int r = 0;

        if (socket->listener.fd < 0 || socket->id != read_socket_id(server, tenant->name)) {
                r = take_from_keeper(server, socket, error)
                            ?: tenant_folder_listen(&server->tenants.folder, tenant->name, error);
                if (r < 0)
                        return r;
                listener_close(&socket->listener);
                socket->listener.fd = r;
                socket->id = read_socket_id(server, tenant->name);
        }
        if (!socket->listener.source) {
                listener_stop(&socket->listener);
                r = listener_start(&socket->listener, server->loop->event, on_accepted, socket);
        }
        if (r >= 0 && !socket->is_kept)
                r = tell_keeper(server, socket);
        return r < 0 ? process_fail(error, r, "cannot listen for a tenant") : 0;
}

static int load_tenant(const char *name, void *userdata) {
        struct server *server = userdata;
        struct saved_tenant saved;
        struct tenant *tenant;
        struct error error;
        int r;

        r = tenant_folder_read(&server->tenants.folder, name, &saved, &error);
        if (r >= 0 && tree_find(&server->model.tenants, saved.uid))
                r = fail(&error, -EEXIST, "another tenant has its number: create it again");
        if (r < 0) {
                log_failure(name, &error);
                return 0;
        }
        tenant = add_tenant(server, name, saved.uid);
        if (!tenant)
                return -ENOMEM;
        tenant->is_from_file = saved.is_from_file;
        tenant_apply(&server->model, tenant, &saved.settings);
        return 0;
}

static int open_folder(struct server *server, bool create, struct error *error) {
        struct tenant_folder *folder = &server->tenants.folder;
        int r;

        if (folder->fd >= 0)
                return 0;
        r = tenant_folder_open(folder, create, error);
        if (r < 0)
                return r;
        /* With only some of them known, a new one could get another's number. */
        r = tenant_folder_scan(folder, load_tenant, server);
        if (r < 0) {
                process_fail(error, r, "cannot read the tenants' folder");
                server->failure = *error;
        }
        return r;
}

int tenancy_load(struct server *server, struct error *error) {
        int r = open_folder(server, false, error);

        if (r < 0 && r != -ENOENT)
                log_message(LOG_ERR, MESSAGE_TENANT_FAILED, "Serving no tenants: %s.", error->text);
        return server->failure.code;
}

static void announce(const struct tenant *tenant, const struct session *by, const char *verb) {
        struct log_subject subject = session_log_subject(by, MESSAGE_TENANT_CHANGED);
        struct quotas_text quotas = quotas_format(&tenant->settings);

        subject.tenant = tenant->name;
        log_entry(LOG_INFO, &subject, "%s tenant %s for %s: quotas %s.", verb, tenant->name,
                  session_as_author(by).text, *quotas.text ? quotas.text : "as a user's on host");
}

static int create(struct server *server, const char *name, struct saved_tenant *saved,
                  const struct session *by, struct error *error) {
        struct tenant *tenant;
        int r;

        saved->uid = tenant_unused_uid(&server->model);
        if (server->model.tenants.n_nodes >= TENANTS_MAX || saved->uid == NO_ID)
                return fail(error, -E2BIG, "there can be at most %d tenants: remove some",
                            TENANTS_MAX);
        r = descriptors_check_tenant(server, error);
        if (r < 0)
                return r;
        tenant = add_tenant(server, name, saved->uid);
        if (!tenant)
                return fail_oom(error);

        r = listen_for(server, tenant, error)
                    ?: tenant_folder_write(&server->tenants.folder, name, saved, error);
        if (r < 0) {
                take_from_keeper(server, tenant->front, &(struct error){});
                free_tenant(server, tenant);
                return r;
        }
        tenant->is_from_file = saved->is_from_file;
        tenant_apply(&server->model, tenant, &saved->settings);
        announce(tenant, by, "Created");
        return 0;
}

static bool is_as_saved(const struct tenant *tenant, const struct saved_tenant *saved) {
        return tenant->is_from_file == saved->is_from_file &&
               tenant->settings.keep_idle_usec == saved->settings.keep_idle_usec &&
               strcmp(quotas_format(&tenant->settings).text,
                      quotas_format(&saved->settings).text) == 0;
}

int tenancy_set(struct server *server, const char *name, const struct tenant_settings *settings,
                const struct session *by, struct error *error) {
        const struct tenant_config *section = config_find_tenant(server->model.config, name);
        struct saved_tenant saved = { .is_from_file = section,
                                      .settings = section ? section->settings : *settings };
        struct tenant *tenant;
        int r;

        r = open_folder(server, true, error);
        if (r < 0)
                return r;
        tenant = tenant_find(&server->model, name);
        if (!tenant)
                return create(server, name, &saved, by, error);

        r = listen_for(server, tenant, error);
        if (r < 0 || is_as_saved(tenant, &saved))
                return r;
        saved.uid = (uint32_t)tenant->node.key;
        r = tenant_folder_write(&server->tenants.folder, name, &saved, error);
        if (r < 0)
                return r;
        tenant->is_from_file = saved.is_from_file;
        tenant_apply(&server->model, tenant, &saved.settings);
        announce(tenant, by, "Changed");
        return 0;
}

int tenancy_remove(struct server *server, struct tenant *tenant, const struct session *by,
                   struct error *error) {
        struct user *user = tenant->user;
        int r;

        r = take_from_keeper(server, tenant->front, error);
        if (r < 0)
                return r;
        /* Before its files, so that a later tenant of that name finds nothing even after a crash.
         */
        tenant_discard_heaps(&server->model, tenant, by);
        if (!server_commit(server))
                return fail(error, server->failure.code, "%s", server->failure.text);
        r = tenant_folder_remove(&server->tenants.folder, tenant->name, error);
        if (r < 0)
                return r;

        announce(tenant, by, "Removed");
        free_tenant(server, tenant);
        /* Those that have yet to greet would get a session under its number. */
        LIST_FOREACH (struct connection, connection, &server->connections, link)
                if (connection->user == user)
                        connection_abandon(connection);
        return 0;
}

/* Returns 1 if it has gone. */
static int drop_unconfigured(struct server *server, struct tenant *tenant, struct error *error) {
        if (tenant_is_empty(&server->model, tenant))
                return tenancy_remove(server, tenant, NULL, error) ?: 1;
        log_entry(LOG_WARNING,
                  &(struct log_subject){ .message_id = MESSAGE_TENANT_CHANGED,
                                         .tenant = tenant->name },
                  "Tenant %s is no longer configured but still in use. It stays until a reload "
                  "finds it empty, or until shmctl remove-tenant.",
                  tenant->name);
        return 0;
}

static void note_failure(const char *name, const struct error *cause, struct error *first) {
        log_failure(name, cause);
        if (first->code == 0)
                fail(first, cause->code, "tenant %s: %s", name, cause->text);
}

int tenancy_configure(struct server *server, struct error *error) {
        const struct config *config = server->model.config;
        struct error cause;

        error->code = 0;
        TREE_FOREACH (struct tenant, tenant, &server->model.tenants) {
                int r;

                if (config_find_tenant(config, tenant->name))
                        continue;
                r = tenant->is_from_file ? drop_unconfigured(server, tenant, &cause) : 0;
                if (r < 0 || (r == 0 && listen_for(server, tenant, &cause) < 0))
                        note_failure(tenant->name, &cause, error);
        }
        LIST_FOREACH (struct tenant_config, section, &config->tenants, link)
                if (tenancy_set(server, section->name, &section->settings, NULL, &cause) < 0)
                        note_failure(section->name, &cause, error);
        return error->code;
}
