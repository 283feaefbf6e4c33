/* SPDX-License-Identifier: MIT */

/* The floor: what the kernel charges for the same work, with no library and no daemon. */

#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/util.h"
#include "bench/workers/frames.h"

#define MESSAGE_SIZE 32

struct parcel {
        char data[MESSAGE_SIZE];
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        struct iovec vector;
        struct msghdr header;
};

static int server, memory;
static int epoll_fd = -1;
static bool uses_epoll;
static void *mapping;

static void *map(int fd, int flags) {
        void *address = mmap(NULL, work_size, PROT_READ | PROT_WRITE, flags, fd, 0);

        require(address != MAP_FAILED, "mmap");
        return address;
}

static void make_file(void) {
        memory = memfd_create("bare", MFD_CLOEXEC);
        require(memory >= 0 && ftruncate(memory, (off_t)work_size) == 0, "memfd");
}

static void make_memory(void) {
        make_file();
        mapping = map(memory, MAP_SHARED | MAP_POPULATE);
        pages_write(mapping, work_size);
}

/* Huge pages need an aligned address. */
static void make_huge_memory(void) {
        void *room = mmap(NULL, work_size + HUGE_PAGE_MIN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
                          -1, 0);

        require(room != MAP_FAILED, "mmap");
        make_file();
        mapping = mmap((void *)align_up((uintptr_t)room, HUGE_PAGE_MIN), work_size,
                       PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, 0);
        require(mapping != MAP_FAILED, "mmap");
        pages_advise(mapping, work_size, MADV_COLLAPSE);
        pages_write(mapping, work_size);
}

/* A blocking read is also woken, in vain, when the other side takes a message. epoll is not. */
static void await_message(int fd, char data[MESSAGE_SIZE]) {
        struct epoll_event event = { .events = EPOLLIN };

        if (uses_epoll && epoll_fd < 0) {
                epoll_fd = epoll_create1(EPOLL_CLOEXEC);
                require(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0, "epoll");
        }
        if (uses_epoll)
                require(TEMP_FAILURE_RETRY(epoll_wait(epoll_fd, &event, 1, -1)) == 1, "epoll_wait");
        message_receive(fd, data, MESSAGE_SIZE);
}

static void echo(int fd) {
        for (char data[MESSAGE_SIZE];;) {
                await_message(fd, data);
                message_send(fd, data, sizeof(data));
        }
}

static void start_echo(void) {
        server = partner_start(echo);
}

static void start_echo_with_epoll(void) {
        uses_epoll = true;
        start_echo();
}

static void round_trip(void) {
        char data[MESSAGE_SIZE] = "";

        sample_begin();
        message_send(server, data, sizeof(data));
        await_message(server, data);
        sample_end();
}

static struct cmsghdr *parcel_init(struct parcel *p) {
        *p = (struct parcel){ .vector = { p->data, sizeof(p->data) },
                              .header = { .msg_iov = &p->vector,
                                          .msg_iovlen = 1,
                                          .msg_control = p->control,
                                          .msg_controllen = sizeof(p->control) } };
        return (struct cmsghdr *)p->control;
}

static void lend(int fd) {
        struct parcel reply;
        struct cmsghdr *rights = parcel_init(&reply);

        make_memory();
        *rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
                                    .cmsg_level = SOL_SOCKET,
                                    .cmsg_type = SCM_RIGHTS };
        memcpy(CMSG_DATA(rights), &memory, sizeof(int));
        for (;;) {
                message_receive(fd, reply.data, sizeof(reply.data));
                require(sendmsg(fd, &reply.header, MSG_NOSIGNAL) == MESSAGE_SIZE, "sendmsg");
        }
}

static void start_lender(void) {
        server = partner_start(lend);
}

static void borrow(void) {
        struct parcel reply;
        struct cmsghdr *rights = parcel_init(&reply);

        sample_begin();
        message_send(server, reply.data, sizeof(reply.data));
        require(recvmsg(server, &reply.header, MSG_CMSG_CLOEXEC) == MESSAGE_SIZE &&
                        rights->cmsg_type == SCM_RIGHTS,
                "recvmsg");
        memcpy(&memory, CMSG_DATA(rights), sizeof(int));
        mapping = map(memory, MAP_SHARED);
        close(memory);
        pages_read(mapping, 1);
        munmap(mapping, work_size);
        sample_end();
}

static void free_memory(void) {
        munmap(mapping, work_size);
        close(memory);
}

static void fill_private_with(int advice) {
        sample_begin();
        mapping = map(-1, MAP_PRIVATE | MAP_ANONYMOUS);
        if (madvise(mapping, work_size, advice) < 0)
                unavailable("the kernel has no transparent huge pages");
        memset(mapping, 1, work_size);
        sample_end();
        cpu_pause();
        munmap(mapping, work_size);
        cpu_resume();
}

static void fill_private(void) {
        fill_private_with(MADV_NOHUGEPAGE);
}

static void fill_private_huge(void) {
        fill_private_with(MADV_HUGEPAGE);
}

int main(int argc, char *argv[]) {
        static const struct work works[] = {
                { .name = "round-trip", .set_up = start_echo, .step = round_trip },
                { .name = "epoll-trip", .set_up = start_echo_with_epoll, .step = round_trip },
                { .name = "borrow", .set_up = start_lender, .step = borrow },
                { .name = "free", .prepare = make_memory, .step = free_memory },
                { .name = "free-huge", .prepare = make_huge_memory, .step = free_memory },
                { .name = "fill", .step = fill_private },
                { .name = "fill-huge", .step = fill_private_huge },
                {},
        };

        return stopwatch_main(
                argc, argv, argc > 1 && strcmp(argv[1], "frame-polled") == 0 ? frame_works : works);
}
