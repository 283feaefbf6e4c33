/* SPDX-License-Identifier: MIT */

/* The request to prove a card, and the process that checks the proof. */

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "daemon/common/process.h"
#include "daemon/front/card-checker.h"
#include "daemon/front/handlers.h"
#include "daemon/model/card-proof.h"
#include "proto/tenants.h"

#define PATIENCE_SECONDS 10
#define EFFORT_SPAWN (16 * EFFORT_PER_TURN)

struct checker {
        struct tree_node node; /* by its tenant's number */
        struct server *server;
        const struct device *device;
        uint64_t session;
        struct watch output;
        struct list waiters; /* the tenant's further requests to prove a card */
};

/* Returns 0 unless the descriptor shows that a device was opened for reading and writing. */
static uint64_t receive_device_number(void) {
        CLEANUP(received_deinit) struct received packet = {};
        CLEANUP(stream_deinit) struct stream stream;
        struct stat status;
        int fd;

        stream_init(&stream, STDIN_FILENO, true);
        poll(&(struct pollfd){ .fd = stream.fd, .events = POLLIN }, 1, -1);
        if (stream_fill(&stream) <= 0 || stream_next(&stream, &packet) <= 0 ||
            packet.fds.n_fds == 0)
                return 0;
        /* O_PATH, which the kernel allows on any node, reads as O_RDONLY. */
        fd = packet.fds.fds[0];
        if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDWR || fstat(fd, &status) < 0)
                return 0;
        return S_ISCHR(status.st_mode) ? status.st_rdev : 0;
}

/* It answers only once it has closed all that it was sent, so a tenant cannot pile checkers up. */
void card_checker_main(void) {
        uint64_t number;
        sigset_t none;

        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGALRM, SIG_DFL);
        alarm(PATIENCE_SECONDS);
        number = receive_device_number();
        _exit(write(STDOUT_FILENO, &number, sizeof(number)) < 0);
}

static void checker_free(struct checker *checker) {
        requests_wake(&checker->waiters);
        loop_unwatch(checker->server->loop, &checker->output);
        close(checker->output.fd);
        tree_remove(&checker->server->tenants.checkers, &checker->node);
        free(checker);
}

void card_checkers_free(struct server *server) {
        TREE_FOREACH (struct checker, checker, &server->tenants.checkers)
                checker_free(checker);
}

static void on_output(struct watch *watch, uint32_t events) {
        struct checker *checker = CONTAINER_OF(watch, struct checker, output);
        struct session *session =
                TREE_FIND(&checker->server->model.sessions, checker->session, struct session);
        uint64_t number;

        if (read(watch->fd, &number, sizeof(number)) == sizeof(number) && session && number != 0 &&
            number == checker->device->node_file.number)
                card_proof_note(checker->device, session);
        checker_free(checker);
}

static int spawn(int input, int output) {
        char *arguments[] = { program_invocation_name, (char[]){ "--check-card" }, NULL };
        posix_spawn_file_actions_t actions;
        int r;

        posix_spawn_file_actions_init(&actions);
        r = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO)
                    ?: posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO)
                    ?: posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1)
                    ?: posix_spawn(NULL, "/proc/self/exe", &actions, NULL, arguments, environ);
        posix_spawn_file_actions_destroy(&actions);
        return -r;
}

static void close_pair(int (*fds)[2]) {
        closep(&(*fds)[0]);
        closep(&(*fds)[1]);
}

/* Returns the client's end of the checker's socket. */
static int checker_start(struct request *request, const struct device *device) {
        CLEANUP_FREE struct checker *checker = malloc(sizeof(*checker));
        CLEANUP(close_pair) int input[2] = { -1, -1 };
        CLEANUP(close_pair) int output[2] = { -1, -1 };
        struct server *server = request->server;
        int r;

        if (!checker)
                return -ENOMEM;
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input) < 0 ||
            pipe2(output, O_CLOEXEC | O_NONBLOCK) < 0)
                return negative_errno();
        *checker = (struct checker){ .node.key = request->user->node.key,
                                     .server = server,
                                     .device = device,
                                     .session = request->session->node.key };
        turns_add_effort(&request->model->turns, EFFORT_SPAWN);
        r = spawn(input[0], output[1])
                    ?: loop_watch(server->loop, &checker->output, output[0], EPOLLIN, on_output);
        if (r < 0)
                return r;
        take_fd(&output[0]);
        list_init(&checker->waiters);
        tree_insert(&server->tenants.checkers, &TAKE(checker)->node);
        return take_fd(&input[1]);
}

DEFINE_DECODER(msg_text);

static int reply_prove(struct request *request, struct error *error) {
        const struct msg_text *name = request->arguments;
        struct checker *running = TREE_FIND(&request->server->tenants.checkers,
                                            request->user->node.key, struct checker);
        struct device *device;
        int r;

        r = device_resolve(request->model, name->value, &device, error);
        if (r < 0)
                return r;
        if (card_proof_check(device, request->session, error) >= 0) {
                wire_put(request_out(request), msg_number, 0);
                return 0;
        }
        if (running)
                return request_wait(request, &running->waiters, NEVER);

        r = checker_start(request, device);
        if (r < 0)
                return process_fail(error, r, "cannot start a process to check a card");
        request->reply->fds.fds[request->reply->fds.n_fds++] = r;
        wire_put(request_out(request), msg_number, device->node_file.number);
        return 0;
}

const struct request_type proof_requests[] = {
        { PACKET_PROVE_CARD, "prove a card", &msg_text_decoder, NULL, reply_prove, NO_RECEIPT },
        {},
};
