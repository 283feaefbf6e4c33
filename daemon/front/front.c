/* SPDX-License-Identifier: MIT */

/* The front end's life as a process: its socket, its keeper, its signals and its reports. */

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "daemon/common/listener.h"
#include "daemon/common/process.h"
#include "daemon/front/client.h"
#include "daemon/front/devices.h"
#include "daemon/front/front.h"
#include "daemon/front/loader.h"
#include "daemon/front/reload.h"
#include "daemon/front/service.h"
#include "daemon/front/tenancy.h"
#include "daemon/keeper/main.h"
#include "daemon/model/lifecycle.h"

#define STATUS_INTERVAL_USEC USEC_PER_SEC
#define REATTACH_USEC (100 * USEC_PER_MSEC)
#define KEEPER_FD (STDERR_FILENO + 1)
#define KEEPER_EXIT_USEC (5 * USEC_PER_SEC)

struct front {
        const struct front_options *options;
        struct config *config;
        sd_event *event;
        struct loop loop;
        struct listener listener;
        char tenants_path[PATH_MAX]; /* empty if there is none */
        struct server *server;       /* NULL while there is no keeper */
        struct loader loader;
        pid_t private_keeper;
        struct lasting *lasting; /* of all private keepers */
        int attach_result;       /* of the last try, so that each reason is logged once */

        char status[160];
        uint64_t next_status;
};

static int spawn_keeper(struct front *front, struct error *error) {
        int pair[2];

        if (!front->lasting && lasting_open(NULL, &front->lasting, error) < 0)
                return error->code;
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
                return fail_errno(error, "cannot make a socket for the keeper: %m");
        front->private_keeper = fork();
        if (front->private_keeper == 0) {
                dup2(pair[1], KEEPER_FD);
                fcntl(KEEPER_FD, F_SETFD, FD_CLOEXEC);
                closefrom(KEEPER_FD + 1);
                prctl(PR_SET_NAME, "shmd-keeper");
                log_open("shmd-keeper");
                _exit(keeper_main_private(front->config, front->lasting, KEEPER_FD));
        }

        closep(&pair[1]);
        if (front->private_keeper < 0) {
                closep(&pair[0]);
                return fail_errno(error, "cannot start the keeper: %m");
        }
        return pair[0];
}

static bool ends_in_time(pid_t keeper) {
        uint64_t deadline = now_usec() + KEEPER_EXIT_USEC;

        while (waitpid(keeper, NULL, WNOHANG) == 0) {
                if (now_usec() >= deadline)
                        return false;
                usleep(USEC_PER_MSEC);
        }
        return true;
}

/* A private keeper ends when its socket does. Waiting sees to it that its memory is free again. */
static void reap_keeper(struct front *front) {
        pid_t keeper = front->private_keeper;

        front->private_keeper = 0;
        if (keeper <= 0 || ends_in_time(keeper))
                return;
        kill(keeper, SIGKILL);
        /* Unless this process is stopping, its clients must not wait for a stuck driver. */
        if (front->listener.fd >= 0)
                ends_in_time(keeper);
        else
                waitpid(keeper, NULL, 0);
}

static int connect_keeper(const char *path, pid_t *ret_pid, struct error *error) {
        struct socket_address address;
        CLEANUP_CLOSE int fd = -1;
        struct ucred peer;
        int r;

        r = socket_address_parse(path, &address, error);
        if (r < 0)
                return r;
        fd = socket_connect(&address);
        if (fd == -ENOENT)
                return fail(error, fd, "no keeper listens on %s: start shmd --keeper first", path);
        r = fd < 0 ? fd : socket_peer(fd, &peer);
        if (r < 0)
                return fail(error, r, "cannot reach the keeper on %s: %m", path);
        if (peer.uid != 0 && peer.uid != geteuid())
                return fail(error, -EACCES,
                            "the keeper on %s runs as user %u, and only root's or this user's is "
                            "trusted",
                            path, peer.uid);
        *ret_pid = peer.pid;
        return take_fd(&fd);
}

static void detach(struct front *front) {
        listener_stop(&front->listener);
        front->server = server_free(front->server);
        reap_keeper(front);
}

static int attach(struct front *front, struct error *error) {
        pid_t pid = 0;
        int r;

        r = front->options->attach ? connect_keeper(front->options->attach, &pid, error)
                                   : spawn_keeper(front, error);
        if (r >= 0)
                r = server_new(&front->loop, front->config,
                               *front->tenants_path ? front->tenants_path : NULL, r,
                               pid ?: front->private_keeper, &front->server, error);
        if (r >= 0) {
                r = listener_start(&front->listener, front->event, client_accept, front->server);
                if (r < 0)
                        fail(error, r, "cannot watch the socket: %m");
        }
        if (r < 0)
                detach(front);
        return r;
}

static int open_listener(struct front *front, struct error *error) {
        const char *address = front->options->socket, *runtime = getenv("XDG_RUNTIME_DIR");
        char path[PATH_MAX];
        int r;

        r = address ? 0 : listener_inherit(&front->listener, error);
        if (r != 0)
                return r;
        if (!address && geteuid() != 0 && !text_is_empty(runtime)) {
                snprintf(path, sizeof(path), "%s/" USER_SOCKET, runtime);
                address = path;
        }
        return listener_open(&front->listener, address ?: SYSTEM_SOCKET, 0666, error);
}

/* Containers mount the folder of the usual socket, so the tenants' one lies beside that. */
static int name_tenants_folder(struct front *front, struct error *error) {
        const char *socket = front->listener.address, *path = front->options->tenants;
        char usual[sizeof(front->listener.address) + sizeof("-tenants")], here[PATH_MAX] = "";
        size_t start = sub_saturating(strlen(socket), strlen("/" USER_SOCKET));

        if (!path && socket[0] == '@')
                return 0;
        if (strcmp(socket + start, "/" USER_SOCKET) == 0)
                snprintf(usual, sizeof(usual), "%.*s/shmd-tenants", (int)start, socket);
        else
                snprintf(usual, sizeof(usual), "%s.tenants", socket);
        path = path ?: usual;
        if (path[0] != '/' && !getcwd(here, sizeof(here)))
                return fail_errno(error, "cannot tell where %s is: %m", path);
        if (snprintf(front->tenants_path, PATH_MAX, "%s%s%s", here, *here ? "/" : "", path) >=
            PATH_MAX)
                return fail(error, -ENAMETOOLONG, "the path of the tenants' folder is too long");
        return 0;
}

static int on_reload(struct config *config, struct error *error, void *userdata) {
        struct front *front = userdata;

        if (!config ||
            (front->server && model_configure(&front->server->model, config, false, error) < 0)) {
                log_message(LOG_ERR, MESSAGE_CONFIG_REFUSED,
                            "Not reloading, so the old settings stay in force: %s.", error->text);
                config_free(config);
                return error->code;
        }
        if (front->server) {
                devices_tell_configuration(front->server);
                /* The answers bring their nodes' permissions up to date. */
                devices_query(front->server);
        }
        config_free(front->config);
        front->config = config;
        log_message(LOG_INFO, MESSAGE_RELOADED, "Reloaded %s.", front->config->path);
        if (front->server && tenancy_configure(front->server, error) < 0)
                return fail(error, error->code, "all else is in force, but not %s", error->text);
        return 0;
}

static void describe(const struct front *front, char *text, size_t size) {
        const struct model *model = front->server ? &front->server->model : NULL;
        size_t n_heaps = 0, n_buffers = 0;
        uint64_t reserved = 0;

        if (!model) {
                snprintf(text, size, "STATUS=Waiting for a keeper");
                return;
        }
        TREE_FOREACH (struct heap, heap, &model->heaps)
                if (heap->origin != HEAP_TABLES && !heap->removed) {
                        n_heaps++;
                        n_buffers += heap->n_buffers;
                        reserved += heap->reserved;
                }
        snprintf(text, size, "STATUS=%zu client%s, %zu heap%s, %zu buffer%s, %s reserved",
                 model->sessions.n_nodes, plural(model->sessions.n_nodes), n_heaps, plural(n_heaps),
                 n_buffers, plural(n_buffers), SIZE_TEXT(reserved));
}

/* Returns when to look again. An idle daemon's status does not change, so it never wakes for it. */
static uint64_t update_status(struct front *front) {
        char status[sizeof(front->status)];
        uint64_t now = now_usec();

        if (now < front->next_status)
                return front->next_status;
        describe(front, status, sizeof(status));
        if (strcmp(status, front->status) != 0) {
                process_notify(status);
                text_copy(front->status, sizeof(front->status), status);
        }
        front->next_status = now + STATUS_INTERVAL_USEC;
        return NEVER;
}

/* @ret_deadline is when this has to be called again at the latest. */
static int between_events(struct front *front, uint64_t *ret_deadline, struct error *error) {
        if (!front->server) {
                int r = attach(front, error);

                *ret_deadline = now_usec() + REATTACH_USEC;
                if (r < 0 && r != -EUCLEAN && r != front->attach_result)
                        log_message(LOG_NOTICE, MESSAGE_START_FAILED, "Waiting for a keeper: %s.",
                                    error->text);
                front->attach_result = r;
                if (r < 0)
                        return r == -EUCLEAN ? r : 0;
                log_message(LOG_NOTICE, MESSAGE_STARTED, "Serving again, with keeper %d.",
                            front->server->keeper.pid);
        }

        *ret_deadline = server_flush(front->server);
        if (front->server->failure.code < 0) {
                *error = front->server->failure;
                return error->code;
        }
        if (front->server->keeper.lost) {
                log_message(LOG_ERR, MESSAGE_KEEPER_LOST,
                            "The keeper (pid %d) is gone, and with it %zu buffers and their "
                            "tokens. Starting afresh with the next keeper; clients get ESTALE for "
                            "what they held.",
                            front->server->keeper.pid, front->server->model.buffers.n_nodes);
                detach(front);
                *ret_deadline = now_usec() + REATTACH_USEC;
        }
        return 0;
}

/* Only a signal, which sd-event dispatches, asks for that. */
static bool is_to_stop(struct front *front) {
        int code;

        return front->loop.event_is_due && sd_event_get_exit_code(front->event, &code) >= 0;
}

static int run(struct front *front, struct error *error) {
        while (!is_to_stop(front)) {
                uint64_t deadline;
                int r = between_events(front, &deadline, error);

                if (r < 0)
                        return r;
                if (front->config->n_sets > 0 && !front->options->no_loader)
                        deadline =
                                min_u64(deadline, loader_keep_running(&front->loader, front->event,
                                                                      front->listener.address));
                r = loop_run(&front->loop, min_u64(deadline, update_status(front)));
                if (r < 0 && r != -ENOMEM)
                        return fail(error, r, "the event loop failed: %m");
        }
        return 0;
}

static int start(struct front *front, struct error *error) {
        int r;

        r = open_listener(front, error);
        if (r >= 0)
                r = name_tenants_folder(front, error);
        if (r >= 0)
                r = process_event_new(true, &front->event, error);
        if (r < 0)
                return r;
        socket_refuse_fds(front->listener.fd);
        r = reload_watch(front->event, front->options->config_path, on_reload, front);
        if (r >= 0)
                r = sd_event_set_watchdog(front->event, true);
        if (r >= 0)
                r = loop_init(&front->loop, front->event);
        if (r < 0)
                return fail(error, r, "cannot set up the event loop: %m");
        r = attach(front, error);
        if (r < 0)
                return r;

        log_message(LOG_INFO, MESSAGE_STARTED,
                    "shmd " PACKAGE_VERSION
                    " is listening on %s, with keeper %d, %zu client%s and %zu buffer%s.",
                    front->listener.address, front->server->keeper.pid,
                    front->server->model.sessions.n_nodes,
                    plural(front->server->model.sessions.n_nodes),
                    front->server->model.buffers.n_nodes,
                    plural(front->server->model.buffers.n_nodes));
        update_status(front);
        sd_notify(false, "READY=1");
        return 0;
}

int front_main(const struct front_options *options, struct config *config) {
        struct front front = { .options = options, .config = config, .listener.fd = -1 };
        struct error error;
        int r;

        /* Otherwise malloc() gives a batch's memory back each time, and faults it in again. */
        mallopt(M_MMAP_THRESHOLD, (int)(MIB / 2));
        mallopt(M_TRIM_THRESHOLD, (int)MIB);
        /* A child that is stuck in a driver may end long after it was given up. */
        sigaction(SIGCHLD, &(struct sigaction){ .sa_flags = SA_NOCLDWAIT }, NULL);

        r = start(&front, &error);
        if (r < 0) {
                log_message(LOG_ERR, MESSAGE_START_FAILED, "Cannot start: %s.", error.text);
        } else {
                r = run(&front, &error);
                process_notify("STOPPING=1");
                if (r < 0)
                        log_message(LOG_ERR, MESSAGE_STOPPED, "Stopping: %s.", error.text);
                else
                        log_message(LOG_INFO, MESSAGE_STOPPED, "Stopping.");
        }

        loader_stop(&front.loader);
        listener_close(&front.listener);
        detach(&front);
        loop_deinit(&front.loop);
        sd_event_unref(front.event);
        config_free(front.config);
        return r >= 0 ? EXIT_SUCCESS : r == -EUCLEAN ? EX_CONFIG : EXIT_FAILURE;
}
