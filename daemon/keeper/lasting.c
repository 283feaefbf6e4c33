/* SPDX-License-Identifier: MIT */

/* Maps what outlasts the keeper, and numbers cards by it. */

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/keeper/lasting.h"

#define PATH_FORMAT "%s.state"

int lasting_open(const char *socket_path, struct lasting **ret, struct error *error) {
        char path[PATH_MAX] = "the keeper's counters";
        CLEANUP_CLOSE int fd = -1;
        struct stat status;
        void *mapping;

        if (socket_path) {
                snprintf(path, sizeof(path), PATH_FORMAT, socket_path);
                fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
                if (fd >= 0 && (fstat(fd, &status) < 0 || status.st_uid != geteuid()))
                        return fail(error, -EACCES, "%s is another user's: remove it", path);
                if (fd < 0 || (errno = posix_fallocate(fd, 0, sizeof(**ret))) != 0)
                        return fail_errno(error, "cannot make %s: %m", path);
        }
        mapping = mmap(NULL, sizeof(**ret), PROT_READ | PROT_WRITE,
                       MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
        if (mapping == MAP_FAILED)
                return fail_errno(error, "cannot map %s: %m", path);
        *ret = mapping;
        return 0;
}

void lasting_remove(const char *socket_path) {
        char path[PATH_MAX];

        /* Only systemd knows whether this end is a stop, and it then removes the folder. */
        if (getenv("RUNTIME_DIRECTORY"))
                return;
        snprintf(path, sizeof(path), PATH_FORMAT, socket_path);
        unlink(path);
}

struct lasting_card *lasting_get_card(struct lasting *lasting, size_t kind,
                                      const struct hal_card *card) {
        struct lasting_card *cards = lasting->cards[kind];
        uint32_t unused = 0;
        bool is_taken = false;

        for (size_t i = 0; i < HAL_DEVICES_MAX; i++) {
                if (!cards[i].is_known) {
                        cards[i].place = card->place;
                        cards[i].number = is_taken ? unused : card->number;
                        __atomic_store_n(&cards[i].is_known, true, __ATOMIC_RELEASE);
                }
                if (cards[i].place == card->place)
                        return &cards[i];
                is_taken |= cards[i].number == card->number;
                unused = (uint32_t)max_u64(unused, cards[i].number + 1);
        }
        return NULL;
}

bool lasting_set_place(struct lasting *lasting, size_t kind, struct lasting_card *card,
                       uint64_t place) {
        const struct lasting_card *cards = lasting->cards[kind];

        for (size_t i = 0; i < HAL_DEVICES_MAX && cards[i].is_known; i++)
                if (cards[i].place == place && &cards[i] != card)
                        return false;
        card->place = place;
        return true;
}
