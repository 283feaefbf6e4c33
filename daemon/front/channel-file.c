/* SPDX-License-Identifier: MIT */

/* Makes, stores and maps the descriptors of channels. */

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "daemon/front/channel-file.h"
#include "daemon/front/request.h"

#define RETRY_USEC (50 * USEC_PER_MSEC)

static struct channel_file *file_new(struct server *server, uint64_t id) {
        struct channel_file *file = malloc(sizeof(*file));

        if (!file)
                return NULL;
        *file = (struct channel_file){ .node.key = id, .server = server, .fds = { -1, -1 } };
        list_init(&file->waiters);
        tree_insert(&server->channel_files, &file->node);
        return file;
}

void channel_file_free(struct channel_file *file) {
        struct server *server = file->server;

        tree_remove(&server->channel_files, &file->node);
        loop_unwatch(server->loop, &file->watch);
        timer_disarm(&server->model, &file->timer);
        server->n_unread_fds -= file->n_unread;
        charge_drop(&file->charges.descriptors);
        charge_drop(&file->charges.memory);
        charge_drop(&file->charges.count);
        if (file->area)
                munmap(file->area, file->size);
        closep(&file->fds[0]);
        closep(&file->fds[1]);
        free(file);
}

DEFINE_CLEANUP(struct channel_file *, channel_file_free)

static void on_retry(struct model *model, struct timer *timer) {
        channel_file_remove(CONTAINER_OF(timer, struct channel_file, timer));
}

void channel_file_remove(struct channel_file *file) {
        file->channel = NULL;
        requests_wake(&file->waiters);
        if (!file->is_withdrawn)
                file->is_withdrawn =
                        keeper_stop_holding(file->server, CHANNEL_FILE_ID + file->node.key) >= 0;
        if (!file->is_withdrawn)
                channel_file_retry(file, on_retry);
        else if (file->charges.count.amount == 0)
                channel_file_free(file);
}

void channel_file_retry(struct channel_file *file, void (*retry)(struct model *, struct timer *)) {
        file->timer.expire = retry;
        timer_arm(&file->server->model, &file->timer, now_usec() + RETRY_USEC);
}

int channel_file_adopt(struct server *server, uint64_t id, struct packet_fds *fds) {
        struct channel_file *file = file_new(server, id);

        if (!file)
                return -ENOMEM;
        file->fds[0] = packet_fds_take(fds, 0);
        file->fds[1] = packet_fds_take(fds, 1);
        file->is_stored = true;
        return 0;
}

/* The seals keep its writer from causing SIGBUS, or from sealing it against a successor. */
static int make_area(size_t size) {
        CLEANUP_CLOSE int fd = memfd_create("shmd-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);

        if (fd < 0 || fchmod(fd, 0400) < 0 || ftruncate(fd, (off_t)size) < 0 ||
            fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
                return negative_errno();
        return take_fd(&fd);
}

/* Nothing can be sent to the first socket, so nothing that is slow to close can wait in it. */
static int make_fds(enum channel_file_kind kind, size_t size, int ret[2]) {
        if (kind != FILE_AREA) {
                if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ret) < 0 ||
                    shutdown(ret[0], SHUT_RD) < 0)
                        return negative_errno();
                if (kind == FILE_MAILBOX)
                        return 0;
                closep(&ret[0]);
        }
        ret[0] = make_area(size);
        return ret[0] < 0 ? ret[0] : 0;
}

static int map_area(struct channel_file *file, size_t size) {
        struct stat status;
        void *area;

        if (fstat(file->fds[0], &status) < 0 || (uint64_t)status.st_size < size)
                return -EUCLEAN;
        area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file->fds[0], 0);
        if (area == MAP_FAILED)
                return negative_errno();
        file->area = area;
        file->size = size;
        return 0;
}

static void on_stored(struct server *server, struct keeper_reply *reply) {
        struct channel_file *file = channel_file_find(server, reply->id);

        if (!file || !file->channel || !reply->packet)
                return;
        file->is_stored = !reply->error;
        file->failure = reply->error ? reply->error->code : 0;
        channel_note_change(&server->model, file->channel);
        requests_wake(&file->waiters);
}

static int store(struct channel_file *file, const struct channel *channel) {
        int bell = channel_file_find(file->server, channel->node.key)->fds[1];
        struct packet *packet;
        int r = keeper_hold_packet(file->server, CHANNEL_FILE_ID + file->node.key, bell,
                                   file->fds[0], file->fds[1], &packet);

        return r < 0 ? r : keeper_call(file->server, packet, on_stored, file->node.key, NULL);
}

int channel_file_provide(struct server *server, struct channel *channel, uint64_t id,
                         enum channel_file_kind kind, size_t size, struct channel_file **ret) {
        struct channel_file *file = channel_file_find(server, id);
        CLEANUP(channel_file_freep) struct channel_file *fresh = file ? NULL : file_new(server, id);
        int r;

        if (!file && !fresh)
                return -ENOMEM;
        if (file && file->channel && (file->channel != channel || file->size != size))
                return -EUCLEAN;
        file = file ?: fresh;
        r = fresh ? make_fds(kind, size, file->fds) : 0;
        if (r >= 0 && kind != FILE_MAILBOX && !file->area)
                r = map_area(file, size);
        if (r >= 0 && fresh)
                r = store(file, channel);
        if (r < 0)
                return r;
        file->channel = channel;
        *ret = file;
        return TAKE(fresh) != NULL;
}

int channel_file_open_read_only(const struct channel_file *file) {
        return fd_reopen(file->fds[0], O_RDONLY | O_NONBLOCK);
}
