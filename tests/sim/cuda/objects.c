/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/sim/cuda/abi.h"
#include "tests/sim/cuda/objects.h"

/* An empty file. Each export opens it and takes a lock, which the kernel keeps for as long as any
 * copy of the descriptor exists, in a process or in a socket. */
#define EXPORT_STEM "export"

int memory_export(struct object *memory) {
        CLEANUP_CLOSE int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
        struct flock lock = { .l_type = F_RDLCK };
        struct stat status;

        if (fd < 0) /* out of descriptors, which must not end the simulation */
                return -1;
        closep(&fd);
        fd = sim_record_open(EXPORT_STEM, memory->id, O_RDWR | (memory->source ? 0 : O_CREAT));
        if (fcntl(fd, F_OFD_SETLK, &lock) < 0 || fstat(fd, &status) < 0 ||
            fcntl(fd, F_SETFD, 0) < 0)
                sim_die("cannot make a descriptor: %m");
        sim_commit(&memory->source, status.st_ino);
        return take_fd(&fd);
}

struct object *memory_of_descriptor(int fd) {
        CLEANUP_CLOSE int folder = sim_file_open(".", O_PATH);
        struct stat status, folder_status;

        if (fstat(fd, &status) < 0 || fstat(folder, &folder_status) < 0 ||
            status.st_dev != folder_status.st_dev)
                return NULL;
        LIST_FOREACH (object)
                if (object->kind == MEMORY && object->source == status.st_ino)
                        return object;
        return NULL;
}

static bool has_descriptor(const struct object *memory) {
        struct flock lock = { .l_type = F_WRLCK };
        CLEANUP_CLOSE int fd = -1;

        if (memory->source == 0)
                return false;
        fd = sim_record_open(EXPORT_STEM, memory->id, O_RDWR);
        if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
                sim_die("cannot look for descriptors: %m");
        return lock.l_type != F_UNLCK;
}

/* Returns the bytes that only descriptors hold. */
static uint64_t collect(void) {
        static bool held[OBJECTS_MAX];
        uint64_t stray = 0;

        memset(held, 0, objects()->n_slots);
        LIST_FOREACH (object)
                if (object->kind == HANDLE || object->kind == MAPPING)
                        held[object->memory % OBJECTS_MAX] = true;
        LIST_FOREACH (object) {
                if (object->kind != MEMORY || held[object->id % OBJECTS_MAX])
                        continue;
                if (has_descriptor(object)) {
                        stray += object->size;
                        continue;
                }
                sim_commit(&object->source, 0);
                sim_record_remove(EXPORT_STEM, object->id);
                object_erase(object);
        }
        return stray;
}

void objects_collect(void) {
        collect();
}

bool object_allows(const struct object *range, int64_t device, bool write) {
        uint32_t for_any_card = write ? 0xaaaaaaaa : 0x55555555;

        return range->flags & for_any_card & (device < 0 ? UINT32_MAX : 3U << ACCESS_SHIFT(device));
}

bool objects_describe(const struct sim_process *process, char *text, size_t size) {
        unsigned counts[STREAM + 1] = {}, n_imports = 0;
        bool any = false;

        LIST_FOREACH (object) {
                if (object->process != process->id || object->kind == MEMORY ||
                    object->kind == CONTEXT || object->kind == MPS_CLIENT)
                        continue;
                if (object->kind == HANDLE && (object->flags & IMPORTED))
                        n_imports++;
                else
                        counts[object->kind]++;
                any = true;
        }
        snprintf(text, size, "pid=%d streams=%u handles=%u imports=%u mappings=%u reservations=%u",
                 process->pid, counts[STREAM], counts[HANDLE], n_imports, counts[MAPPING],
                 counts[RESERVATION]);
        return any;
}

bool objects_describe_strays(char *text, size_t size) {
        uint64_t stray = collect();

        snprintf(text, size, "descriptors hold %" PRIu64 " bytes", stray);
        return stray > 0;
}

static void bury(const struct sim_process *process) {
        char text[256];

        if (objects_describe(process, text, sizeof(text)))
                sim_log(SIM_LOG_ABANDONED, "%s", text);
        LIST_FOREACH (object)
                if (object->process == process->id && object->kind != MEMORY)
                        object_erase(object);
        collect();
}

static bool has_call(const char *name) {
#define MATCH(symbol, ...) || strcmp(#symbol, name) == 0
        return false SIM_FUNCTIONS(MATCH) SIM_NVML_FUNCTIONS(MATCH);
}

const struct sim_vendor sim_vendor = {
        .name = "cuda",
        .prefix = "CUDA_SIM_",
        .area_size = sizeof(struct objects),
        .has_default_folder = true,
        .has_call = has_call,
        .bury = bury,
};
