/* SPDX-License-Identifier: MIT */

/* Finding a card's node, and sending a descriptor of it. */

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "client/lib/process/library.h"
#include "client/lib/request/card-proof.h"
#include "hal/user.h"
#include "proto/stream.h"
#include "proto/tenants.h"

/* A container may have the node under another name. Only the driver's nodes are looked at, so that
 * the daemon cannot ask for any other file. */
static int open_node(const char *prefix, uint64_t number) {
        CLEANUP(globfree) glob_t found = {};
        char pattern[64];
        struct stat status;

        snprintf(pattern, sizeof(pattern), "%s*", prefix);
        glob(pattern, GLOB_NOSORT, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
                if (stat(found.gl_pathv[i], &status) == 0 && S_ISCHR(status.st_mode) &&
                    status.st_rdev == number) {
                        int fd = TEMP_FAILURE_RETRY(open(found.gl_pathv[i], O_RDWR | O_CLOEXEC));

                        return fd < 0 ? negative_errno() : fd;
                }
        return -ENOENT;
}

int card_proof_send(int socket, const char *device, uint64_t number, struct error *error) {
        CLEANUP(packet_freep) struct packet *packet = packet_new(PACKET_PROVE_CARD, 0);
        CLEANUP(stream_deinit) struct stream stream;
        const struct hal_needs *needs;
        struct hal_name name;
        int fd;

        stream_init(&stream, socket, false);
        if (!packet || packet_seal(packet) < 0)
                return fail_oom(error);
        if (hal_name_parse(device, &name, error) < 0)
                return error->code;
        needs = hal_user(name.kind)->needs;
        if (!needs)
                return library_fail_reply(error);

        fd = open_node(needs->card_node, number);
        if (fd == -EMFILE)
                return library_fail_descriptor(fd, error);
        if (fd < 0) {
                fail(error, fd, "%m");
                return fail(error, -ENODEV,
                            "a tenant gets memory only on cards that it can open, and this process "
                            "cannot open %s (%s* with the number %u:%u): %s; give its container "
                            "that card",
                            device, needs->card_node, major(number), minor(number), error->text);
        }
        packet->fds.fds[packet->fds.n_fds++] = fd;
        stream_queue(&stream, TAKE(packet));
        /* If this fails, the daemon asks again. */
        stream_flush(&stream, 1);
        return 0;
}
