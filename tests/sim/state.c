/* SPDX-License-Identifier: MIT */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/text.h"
#include "tests/sim/pids.h"
#include "tests/sim/state.h"

#define STATE_FILE "state"
#define LOCK_BYTE 0
#define LIFE_BYTE(slot) ((off_t)(slot) + 1)

struct sim_state *sim_state;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int folder_fd = -1;
static int state_fd = -1; /* the only one: closing any other would drop the locks */
static struct sim_process *self;

void sim_die(const char *format, ...) {
        va_list arguments;

        fprintf(stderr, "%s simulator: ", sim_vendor.name);
        va_start(arguments, format);
        vfprintf(stderr, format, arguments);
        va_end(arguments);
        fputc('\n', stderr);
        abort();
}

const char *sim_setting(const char *name) {
        char variable[64];

        snprintf(variable, sizeof(variable), "%s%s", sim_vendor.prefix, name);
        return getenv(variable);
}

uint64_t sim_setting_number(const char *name, uint64_t fallback, uint64_t max) {
        const char *text = sim_setting(name);
        struct error error;
        uint64_t value;

        if (text_is_empty(text))
                return fallback;
        if (parse_size(text, &value, &error) < 0 || value > max)
                sim_die("%s%s must be a number up to %" PRIu64, sim_vendor.prefix, name, max);
        return value;
}

static int open_for_everyone(int folder, const char *name, int flags) {
        int fd = openat(folder, name, flags | O_CLOEXEC, 0666);

        if (fd < 0 || ((flags & O_CREAT) && fchmod(fd, 0666) < 0))
                sim_die("cannot open '%s' in the state folder: %m", name);
        return fd;
}

int sim_file_open(const char *name, int flags) {
        return open_for_everyone(folder_fd, name, flags);
}

int sim_record_open(const char *stem, uint64_t id, int flags) {
        char name[64];

        snprintf(name, sizeof(name), "%s.%" PRIu64, stem, id);
        return sim_file_open(name, flags);
}

bool sim_record_exists(const char *stem, uint64_t id) {
        char name[64];

        snprintf(name, sizeof(name), "%s.%" PRIu64, stem, id);
        return faccessat(folder_fd, name, F_OK, 0) == 0;
}

void sim_record_remove(const char *stem, uint64_t id) {
        char name[64];

        snprintf(name, sizeof(name), "%s.%" PRIu64, stem, id);
        unlinkat(folder_fd, name, 0);
}

void sim_file_read(int fd, uint64_t offset, void *data, size_t size) {
        ssize_t n = pread(fd, data, size, (off_t)offset);

        if (n < 0)
                sim_die("cannot read %zu bytes into %p: %m", size, data);
        memset((char *)data + n, 0, size - (size_t)n);
}

void sim_file_write(int fd, uint64_t offset, const void *data, size_t size) {
        for (size_t done = 0; done < size;) {
                ssize_t n =
                        pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));

                if (n <= 0)
                        sim_die("cannot store %zu bytes from %p: %m", size, data);
                done += (size_t)n;
        }
}

void sim_log(const char *log, const char *format, ...) {
        CLEANUP_CLOSE int fd = sim_file_open(log, O_WRONLY | O_APPEND);
        va_list arguments;
        char line[512];
        size_t length;

        va_start(arguments, format);
        vsnprintf(line, sizeof(line), format, arguments);
        va_end(arguments);
        length = strlen(line);
        line[length++] = '\n';
        sim_file_write(fd, 0, line, length);
}

static size_t state_size(void) {
        return sizeof(struct sim_state) + sim_vendor.area_size;
}

/* The folder appears complete or not at all. It is not sticky, so that any user can clear up after
 * any other. */
static void create_folder(const char *parent, const char *path) {
        static const char *const files[] = { STATE_FILE, SIM_LOG_VIOLATIONS, SIM_LOG_ABANDONED };
        CLEANUP_CLOSE int draft_fd = -1;
        char draft[PATH_MAX];

        if (mkdir(parent, 0777) == 0)
                chmod(parent, 0777);
        snprintf(draft, sizeof(draft), "%s/draft.XXXXXX", parent);
        if (!mkdtemp(draft) || chmod(draft, 0777) < 0)
                sim_die("cannot make a folder in '%s': %m", parent);
        draft_fd = open_for_everyone(AT_FDCWD, draft, O_PATH | O_DIRECTORY);

        for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
                CLEANUP_CLOSE int fd = open_for_everyone(draft_fd, files[i], O_RDWR | O_CREAT);

                if (i == 0 && ftruncate(fd, (off_t)state_size()) < 0)
                        sim_die("cannot size the state: %m");
        }
        if (rename(draft, path) == 0)
                return;

        /* Another process was quicker. */
        for (size_t i = 0; i < ARRAY_SIZE(files); i++)
                unlinkat(draft_fd, files[i], 0);
        rmdir(draft);
}

/* One for each user, which nobody else can enter. */
static const char *default_folder(void) {
        static char path[64];
        struct stat status;

        snprintf(path, sizeof(path), "/tmp/shmd-sim-%u-%zx", geteuid(), state_size());
        mkdir(path, 0700);
        if (lstat(path, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid())
                sim_die("'%s' is not this user's folder; set %sDIR", path, sim_vendor.prefix);
        return path;
}

static void open_state(void) {
        const char *parent = sim_setting("DIR");
        char path[PATH_MAX];
        struct stat status;

        if (text_is_empty(parent) && sim_vendor.has_default_folder)
                parent = default_folder();
        if (text_is_empty(parent))
                sim_die("set %sDIR to a folder for the shared state", sim_vendor.prefix);
        snprintf(path, sizeof(path), "%s/%s", parent, sim_vendor.name);
        if (access(path, F_OK) < 0)
                create_folder(parent, path);

        folder_fd = open_for_everyone(AT_FDCWD, path, O_PATH | O_DIRECTORY);
        state_fd = sim_file_open(STATE_FILE, O_RDWR);
        if (fstat(state_fd, &status) < 0 || (size_t)status.st_size != state_size())
                sim_die("'%s' was made by another version; remove it", path);
        sim_state = mmap(NULL, state_size(), PROT_READ | PROT_WRITE, MAP_SHARED, state_fd, 0);
        if (sim_state == MAP_FAILED)
                sim_die("cannot map the state: %m");
}

static short lock_byte(int command, short type, off_t byte) {
        struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

        while (fcntl(state_fd, command, &lock) < 0)
                if (errno != EINTR)
                        sim_die("cannot lock the state: %m");
        return lock.l_type;
}

static void bury(struct sim_process *process) {
        process->dead = true;
        sim_vendor.bury(process);
        for (size_t i = 0; i < ARRAY_SIZE(sim_state->rules); i++)
                if (sim_state->rules[i].process == process->id)
                        sim_commit(&sim_state->rules[i].id, 0);
        for (size_t i = 0; i < ARRAY_SIZE(sim_state->stalls); i++)
                if (sim_state->stalls[i].process == process->id)
                        sim_commit(&sim_state->stalls[i].process, 0);
        sim_commit(&process->id, 0);
}

void sim_lock(void) {
        pthread_mutex_lock(&mutex);
        if (!sim_state)
                open_state();
        lock_byte(F_SETLKW, F_WRLCK, LOCK_BYTE);

        for (size_t i = 0; i < sim_state->n_processes; i++) {
                struct sim_process *process = &sim_state->processes[i];

                if (process->id != 0 && process != self &&
                    (process->dead || lock_byte(F_GETLK, F_WRLCK, LIFE_BYTE(i)) == F_UNLCK))
                        bury(process);
        }
        if (self)
                self->pid = sim_own_pid();
}

void sim_unlock(void) {
        lock_byte(F_SETLK, F_UNLCK, LOCK_BYTE);
        pthread_mutex_unlock(&mutex);
}

uint64_t sim_new_id(size_t slot, size_t n_slots) {
        return ++sim_state->serial * n_slots + slot;
}

struct sim_process *sim_self(void) {
        return self;
}

void sim_join(void) {
        size_t slot = 0;

        while (sim_state->processes[slot].id != 0)
                if (++slot == SIM_PROCESSES_MAX)
                        sim_die("too many processes");

        lock_byte(F_SETLK, F_WRLCK, LIFE_BYTE(slot));
        sim_state->n_processes = max_u64(sim_state->n_processes, slot + 1);
        sim_identify_self();
        self = &sim_state->processes[slot];
        *self = (struct sim_process){ .pid = sim_own_pid() };
        sim_commit(&self->id, sim_new_id(slot, SIM_PROCESSES_MAX));
}

struct sim_process *sim_process_find(uint64_t id) {
        struct sim_process *process = &sim_state->processes[id % SIM_PROCESSES_MAX];

        return id != 0 && process->id == id && !process->dead ? process : NULL;
}

static void before_fork(void) {
        pthread_mutex_lock(&mutex);
}

static void in_parent(void) {
        pthread_mutex_unlock(&mutex);
}

static void in_child(void) {
        self = NULL;
        pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
        pthread_atfork(before_fork, in_parent, in_child);
}
