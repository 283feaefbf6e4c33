/* SPDX-License-Identifier: MIT */

/* What a keeper leaves for its successor may grow but never change: its handover and counters. */

#include <sys/prctl.h>

#include "daemon/keeper/handover.h"
#include "daemon/keeper/kinds.h"
#include "daemon/keeper/task.h"
#include "hal/host/owner.h"
#include "tests/survival/golden.h"

#define CUDA 2

static void put_in(struct list *list, struct list *link) {
        list_init(link);
        list_append(list, link);
}

TEST(handover_keeps_its_bytes) {
        struct keeper keeper = { .listener.fd = 3, .link.stream.fd = 4, .state_fd = 5 };
        struct driver driver = { .kind = CUDA, .pid = 6, .control.fd = 7 };
        struct kept_kind kind = { .config.name.kind = CUDA, .is_enumerated = true };
        struct kept_device host = { .name = "host", .card = &(struct lasting_card){} };
        struct kept_device card = { .name = "cuda:1",
                                    .config.name.kind = CUDA,
                                    .driver = &driver,
                                    .card = &(struct lasting_card){ .place = 8, .n_restarts = 11 },
                                    .hal = 9,
                                    .newest_segment = 10,
                                    .needs_probe = true,
                                    .crashed = CRASHED_ALONE,
                                    .info = { .node = "b", .identity = "G" } };
        struct kept_segment on_card = { .node.key = 12,
                                        .device = &card,
                                        .hal = 13,
                                        .size = 14,
                                        .uid = 15,
                                        .canary = { 16, 17, 18 } };
        struct host_segment memory = { .fd = 21, .backed = true };
        struct kept_segment on_host = {
                .node.key = 19, .device = &host, .hal = (uintptr_t)&memory, .size = 20
        };
        struct kept_client client = { .node.key = 22, .pid = 23, .lifeline = 24, .pidfd = 25 };
        CLEANUP_CLOSE int fd = -1;
        uint8_t bytes[1024];
        struct error error;

        ASSERT_SYS(prctl(PR_SET_NAME, "a"));
        list_init(&keeper.drivers);
        list_init(&keeper.kinds);
        list_init(&keeper.devices);
        put_in(&keeper.drivers, &driver.link);
        put_in(&keeper.kinds, &kind.link);
        put_in(&keeper.devices, &host.link);
        put_in(&keeper.devices, &card.link);
        tree_insert(&keeper.segments, &on_card.node);
        tree_insert(&keeper.segments, &on_host.node);
        tree_insert(&keeper.clients, &client.node);

        fd = ASSERT_SYS(handover_write(&keeper, &error));
        assert_bytes(&(struct wire){ .data = bytes,
                                     .position = (size_t)ASSERT_SYS(
                                             pread(fd, bytes, sizeof(bytes), 0)) },
                     "016e6168 10000000 03000000 04000000 05000000 01006100 "
                     "026e6168 0f000000 04006375646100 06000000 07000000 "
                     "036e6168 07000000 04006375646100 "
                     "046e6168 21000000 0800000000000000 0900000000000000 0a00000000000000 01 "
                     "02000000 01006200 83000000 0600637564613a3100 01000000 000000 "
                     "0000000000000000 0000000000000000 0000000000000000 0000000000000000 "
                     "0000000000000000 000000 000000 000000 11000000 00 00000000 00000000 "
                     "00000000 01006200 01004700 0000000000000000 06000000 00 00 "
                     "0b00000000000000 0000000000000000 000000 0000000000000000 "
                     "056e6168 42000000 0c00000000000000 0d00000000000000 0e00000000000000 "
                     "0600637564613a3100 0f000000 1000000000000000 1100000000000000 "
                     "1200000000000000 ffffffff 00 "
                     "056e6168 40000000 1300000000000000 0000000000000000 1400000000000000 "
                     "0400686f737400 00000000 0000000000000000 0000000000000000 "
                     "0000000000000000 15000000 01 "
                     "066e6168 14000000 1600000000000000 17000000 18000000 19000000 ");
        ASSERT(handover_read(NULL, fd, &error) == 0, "%s", error.text);
}

TEST(counters_keep_their_bytes) {
        const char *socket = format("%s/keeper.sock", test_folder());
        struct lasting_card *card;
        struct lasting *lasting;
        struct error error;
        uint8_t *file;

        ASSERT(lasting_open(socket, &lasting, &error) == 0, "%s", error.text);
        lasting->n_keepers = 1;
        lasting->n_front_ends = 2;
        lasting->front_end = 3;
        lasting_get_card(lasting, CUDA, &(struct hal_card){ .number = 4, .place = 5 })->n_restarts =
                6;
        card = lasting_get_card(
                lasting, CUDA,
                &(struct hal_card){ .number = 7, .place = hal_place_by_index(8, 9) });
        card->is_drained = true;

        file = (uint8_t *)lasting;
        assert_bytes(&(struct wire){ .data = file, .position = 24 },
                     "0100000000000000 0200000000000000 0300000000000000");
        assert_bytes(&(struct wire){ .data = file + 24 + (size_t)CUDA * 64 * 24, .position = 48 },
                     "0500000000000000 0600000000000000 04000000 01 00 0000 0800000009000080 "
                     "0000000000000000 07000000 01 01 0000");
        ck_assert_str_eq(hal_kind_name(CUDA), "cuda");
}
