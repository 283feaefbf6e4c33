/* SPDX-License-Identifier: MIT */
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>

#include "client/lib/memory/buffer.h"
#include "tests/guards/probe.h"
#include "tests/support/sim.h"

static sigjmp_buf recovery;
static void *volatile fault_address;

static void recover(int number, siginfo_t *info, void *context) {
        fault_address = info->si_addr;
        siglongjmp(recovery, info->si_code == SEGV_ACCERR ? ACCESS_FORBIDDEN : ACCESS_UNMAPPED);
}

static enum access touch(volatile uint8_t *byte, bool write) {
        switch (sigsetjmp(recovery, 1)) {
        case ACCESS_FORBIDDEN:
                return ACCESS_FORBIDDEN;
        case ACCESS_UNMAPPED:
                return ACCESS_UNMAPPED;
        }
        if (write)
                *byte = 0;
        else
                (void)*byte;
        return ACCESS_WORKS;
}

enum access cpu_access(uintptr_t address, bool write) {
        struct sigaction action = { .sa_sigaction = recover, .sa_flags = SA_SIGINFO }, earlier;
        enum access result;

        ASSERT_SYS(sigaction(SIGSEGV, &action, &earlier));
        result = touch((uint8_t *)address, write);
        ASSERT_SYS(sigaction(SIGSEGV, &earlier, NULL));
        if (result != ACCESS_WORKS)
                ASSERT_EQ((uintptr_t)fault_address, address);
        return result;
}

enum access device_access(uintptr_t address, bool write) {
        uint8_t byte = 0;
        int r = sim_access(address, &byte, 1, write);

        return r == 0 ? ACCESS_WORKS : r == -EFAULT ? ACCESS_FORBIDDEN : ACCESS_UNMAPPED;
}

uint64_t slack_before(const shmc_buffer *b) {
        return start_of(b) - (uintptr_t)b->mapping->hal.address;
}

uint64_t slack_after(const shmc_buffer *b) {
        return b->mapping->hal.size - slack_before(b) - shmc_buffer_size(b);
}

void invert(shmc_buffer *b, int64_t offset, size_t size) {
        CLEANUP_FREE uint8_t *bytes = malloc(size + 1);
        uint64_t at = slack_before(b) + (uint64_t)offset;
        struct mapping *mapping = b->mapping;
        struct error error;

        ASSERT(bytes && range_within(at, size, mapping->hal.size), "that is not in the segment");
        if (size == 0)
                return;
        ASSERT(mapping->device->transfer(&mapping->hal, HAL_TRANSFER(HAL_READ, at, size, bytes),
                                         &error) >= 0,
               "%s", error.text);
        for (size_t i = 0; i < size; i++)
                bytes[i] = (uint8_t)~bytes[i];
        ASSERT(mapping->device->transfer(&mapping->hal, HAL_TRANSFER(HAL_WRITE, at, size, bytes),
                                         &error) >= 0,
               "%s", error.text);
}

static int keep_damage(const struct msg_damage *damage, void *userdata) {
        struct msg_damage *copy = userdata;

        *copy = *damage;
        copy->sentence = NULL;
        return 0;
}

struct msg_damage find_damage(shmc *c, const shmc_buffer *b) {
        struct msg_damage damage = {};

        ASSERT_OK(inspect_check(c, shmc_buffer_id(b), keep_damage, &damage));
        return damage;
}

/* Only memory that has really gone back makes room for a buffer as large as the heap. */
void drain_heap(shmc *c, const char *heap) {
        ASSERT_OK(shmc_sync(c));
        shmc_release(ALLOC(c, filling(heap_info(c, heap).max_size), .heap = heap,
                           .flags = SHMC_NO_MAP, .wait_usec = PATIENCE_USEC));
}

void forbid_core_dumps(void) {
        ASSERT_SYS(setrlimit(RLIMIT_CORE, &(struct rlimit){}));
}
