/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * What the processes of one simulation share: a folder, and in it a file that all of them map.
 *
 * A process may die at any instruction, with the lock held. So a record becomes valid through one
 * store of its id, and nothing is kept that can be worked out from the records. The lock and each
 * process's sign of life are POSIX record locks, which the kernel drops on death and on exec, and
 * which a forked child does not inherit.
 */

#include "base/util.h"

#define SIM_PROCESSES_MAX 4096
#define SIM_CALL_NAME_MAX 48

struct sim_process {
        uint64_t id;
        int32_t pid; /* in the initial namespace */
        bool dead;
        uint64_t open_devices; /* a bit for each machine-wide number */
};

struct sim_rule {
        uint64_t id;
        uint64_t process; /* whose environment it came from, or 0 */
        char call[SIM_CALL_NAME_MAX];
        bool stall;
        int64_t pid, device, code, ms; /* -1 where not given */
        uint64_t nth, times;
        uint64_t seen, hits;
};

struct sim_stall {
        uint64_t process;
        char call[SIM_CALL_NAME_MAX];
};

struct sim_tally {
        uint64_t count;
        char call[SIM_CALL_NAME_MAX];
};

/* How a process that cannot see its pid in the initial namespace recognises itself. */
struct sim_alias {
        uint64_t inner_pid, start_ticks;
        uint64_t pid_namespace; /* 0 if it could not be read */
        int32_t pid;
};

struct sim_state {
        uint64_t serial;
        uint64_t initial_pid_namespace;
        uint64_t n_processes; /* slots ever used */
        uint64_t n_aliases;   /* ever written; the table is a ring */
        struct sim_process processes[SIM_PROCESSES_MAX];
        struct sim_rule rules[128];
        struct sim_stall stalls[256];
        struct sim_tally tallies[128];
        struct sim_alias aliases[1024];
        uint64_t vendor_area[];
};

/* Each simulator defines sim_vendor. */
struct sim_vendor {
        const char *name;   /* of its subfolder */
        const char *prefix; /* of its environment variables */
        size_t area_size;
        bool has_default_folder;
        bool (*has_call)(const char *name);
        /* Drops what a dead process held. May be cut short, and is then repeated. */
        void (*bury)(const struct sim_process *process);
};

extern const struct sim_vendor sim_vendor;
extern struct sim_state *sim_state;

_Noreturn void sim_die(const char *format, ...) PRINTF(1, 2);

/* The variable @name behind the vendor's prefix, or NULL. */
const char *sim_setting(const char *name);
uint64_t sim_setting_number(const char *name, uint64_t fallback, uint64_t max);

/* Opens the state if need be, excludes every other thread and process, and buries the dead. */
void sim_lock(void);
void sim_unlock(void);

/* The next four need the lock. */

/* An id that was never used, from which id % @n_slots gives @slot back. */
uint64_t sim_new_id(size_t slot, size_t n_slots);
/* NULL unless this process has joined; a forked child has not. */
struct sim_process *sim_self(void);
void sim_join(void);
/* NULL if it is dead. */
struct sim_process *sim_process_find(uint64_t id);

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static inline void sim_commit(uint64_t *field, uint64_t value) {
        __atomic_store_n(field, value, __ATOMIC_SEQ_CST);
}

/* Files of the folder. Only a file's creator may ask for O_CREAT. */
int sim_file_open(const char *name, int flags);
/* The file "@stem.@id". */
int sim_record_open(const char *stem, uint64_t id, int flags);
bool sim_record_exists(const char *stem, uint64_t id);
void sim_record_remove(const char *stem, uint64_t id);
/* All or die. Holes and what lies past the end read as zeros. */
void sim_file_read(int fd, uint64_t offset, void *data, size_t size);
void sim_file_write(int fd, uint64_t offset, const void *data, size_t size);

#define SIM_LOG_VIOLATIONS "violations"
#define SIM_LOG_ABANDONED "abandoned"

/* Appends a line to one of the two. Needs no lock. */
void sim_log(const char *log, const char *format, ...) PRINTF(2, 3);
