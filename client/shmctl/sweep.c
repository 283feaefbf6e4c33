/* SPDX-License-Identifier: MIT */

/* Copies a model's tensors into buffers, or compares them, in pieces that threads take in turn. */

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "base/cgroup.h"
#include "base/clock.h"
#include "client/lib/inspect.h"
#include "client/shmctl/progress.h"
#include "client/shmctl/sweep.h"
#include "hal/host/pages.h"

#define PIECE_SIZE MIB
#define THREADS_MIN 2 /* one can copy while the other waits for the disk */
#define THREADS_MAX MODEL_PARTS_MAX
#define REDRAW_USEC (100 * USEC_PER_MSEC)
#define DIFFERS 1

struct part {
        shmc_buffer *buffer;
        uint8_t *address; /* NULL if the CPU cannot reach the buffer */
        int backing_fd;   /* for the first thread that comes */

        /* The tensors that are left, as they lie on disk, and how much of the first is not. */
        const struct tensor **next, **end;
        uint64_t next_offset;
};

/* As much of one tensor as a thread takes at a time. */
struct piece {
        const struct source *source;
        const struct part *part;
        uint64_t position, offset, size;
};

struct scratch {
        uint8_t file[PIECE_SIZE], buffer[PIECE_SIZE];
};

struct sweep {
        const struct model *model;
        bool compares;
        uint64_t n_bytes_missing; /* host pages that this process's cgroup will be charged for */

        pthread_mutex_t lock;
        struct part parts[MODEL_PARTS_MAX];
        size_t n_parts_begun;
        uint64_t n_bytes_done;
        int result; /* the first that was not 0 */
        struct error *error;
};

static int checked(int r, struct error *error) {
        return r < 0 ? fail(error, r, "%s", shmc_last_error()) : 0;
}

/* Only for speed and size, so a failure does not matter. */
static void advise(const struct piece *piece, int advice) {
        uint64_t start = align_up(piece->offset, page_size());
        uint64_t end = align_down(piece->offset + piece->size, page_size());

        if (piece->part->address && start < end)
                madvise(piece->part->address + start, end - start, advice);
}

static int read_piece(const struct piece *piece, void *data, struct error *error) {
        return source_read(piece->source, piece->position, data, piece->size, error);
}

/* Writing to the memfd costs half as much as filling its mapping, whose pages must be cleared,
 * mapped and unmapped. But a file takes one write at a time, so only one thread of a part goes this
 * way. After a failure it falls back on the mapping, which reports the cause. */
static bool send_piece(int *backing_fd, const struct piece *piece) {
        off_t position = (off_t)piece->position;

        if (*backing_fd >= 0 && (lseek(*backing_fd, (off_t)piece->offset, SEEK_SET) < 0 ||
                                 sendfile(*backing_fd, piece->source->fd, &position, piece->size) !=
                                         (ssize_t)piece->size))
                closep(backing_fd);
        return *backing_fd >= 0;
}

static int copy_piece(const struct piece *piece, struct scratch *scratch, struct error *error) {
        int r;

        if (piece->part->address) {
                advise(piece, MADV_POPULATE_WRITE);
                return read_piece(piece, piece->part->address + piece->offset, error);
        }
        r = read_piece(piece, scratch->file, error);
        if (r < 0)
                return r;
        return checked(shmc_write(piece->part->buffer, piece->offset, scratch->file, piece->size),
                       error);
}

static int compare_piece(const struct piece *piece, struct scratch *scratch, struct error *error) {
        const struct part *part = piece->part;
        const uint8_t *actual = part->address ? part->address + piece->offset : scratch->buffer;
        int r = read_piece(piece, scratch->file, error);

        if (r >= 0 && !part->address)
                r = checked(shmc_read(part->buffer, piece->offset, scratch->buffer, piece->size),
                            error);
        return r < 0 ? r : memcmp(actual, scratch->file, piece->size) == 0 ? 0 : DIFFERS;
}

/* Needs the lock. */
static bool take_piece(const struct sweep *sweep, struct part *part, struct piece *ret) {
        for (; sweep->result == 0 && part->next < part->end; part->next++) {
                const struct tensor *tensor = *part->next;

                if (part->next_offset < tensor->size) {
                        *ret = (struct piece){
                                .source = &sweep->model->sources.items[tensor->source],
                                .part = part,
                                .position = tensor->position + part->next_offset,
                                .offset = tensor->offset + part->next_offset,
                        };
                        /* Ending on a round offset keeps threads off each other's pages. */
                        ret->size = min_u64(tensor->size - part->next_offset,
                                            PIECE_SIZE - ret->offset % PIECE_SIZE);
                        part->next_offset += ret->size;
                        return true;
                }
                part->next_offset = 0;
        }
        return false;
}

/* Needs the lock, and lets go of it for each piece. */
static int finish_part(struct sweep *sweep, struct part *part, struct scratch *scratch,
                       struct error *error) {
        CLEANUP_CLOSE int backing_fd = take_fd(&part->backing_fd);
        struct piece piece;
        int r = 0;

        while (r == 0 && take_piece(sweep, part, &piece)) {
                pthread_mutex_unlock(&sweep->lock);
                if (!send_piece(&backing_fd, &piece)) {
                        r = (sweep->compares ? compare_piece : copy_piece)(&piece, scratch, error);
                        /* The contents stay. Otherwise one thread would unmap every page at the
                         * end. */
                        advise(&piece, MADV_DONTNEED);
                }
                pthread_mutex_lock(&sweep->lock);
                sweep->n_bytes_done += piece.size;
        }
        return r;
}

static void *work(void *argument) {
        CLEANUP_FREE struct scratch *scratch = malloc(sizeof(*scratch));
        struct sweep *sweep = argument;
        size_t n_parts = sweep->model->n_parts;
        struct error error = {};
        int r = scratch ? 0 : fail_oom(&error);

        pthread_mutex_lock(&sweep->lock);
        /* Parts that nobody has begun come first; then it helps with the others. */
        while (r == 0 && sweep->n_parts_begun < n_parts)
                r = finish_part(sweep, &sweep->parts[sweep->n_parts_begun++], scratch, &error);
        for (size_t i = 0; r == 0 && i < n_parts; i++)
                r = finish_part(sweep, &sweep->parts[i], scratch, &error);

        if (r != 0 && sweep->result == 0) {
                sweep->result = r;
                *sweep->error = error;
        }
        pthread_mutex_unlock(&sweep->lock);
        return NULL;
}

static size_t count_threads(uint64_t n_bytes) {
        size_t n_cpus = THREADS_MAX;
        cpu_set_t cpus;

        if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
                n_cpus = (size_t)CPU_COUNT(&cpus);
        return min_u64(min_u64(max_u64(n_cpus, THREADS_MIN), THREADS_MAX),
                       n_bytes / PIECE_SIZE + 1);
}

/* Needs the lock. It is asked again and again, since others in the cgroup may grow too. */
static int check_room(const struct sweep *sweep) {
        if (sweep->n_bytes_done >= sweep->n_bytes_missing)
                return 0;
        return cgroup_check_room(cgroup_own_memory(), sweep->n_bytes_missing - sweep->n_bytes_done,
                                 sweep->error);
}

/* Joins @thread. Meanwhile it shows the progress, and stops the others if room runs out. */
static void await_thread(struct sweep *sweep, pthread_t thread, const struct progress *progress) {
        for (bool is_running = true; is_running;) {
                struct timespec deadline =
                        usec_to_timespec(clock_nsec(CLOCK_REALTIME) / 1000 + REDRAW_USEC);
                uint64_t done;

                is_running = pthread_timedjoin_np(thread, NULL, &deadline) == ETIMEDOUT;
                pthread_mutex_lock(&sweep->lock);
                if (is_running && sweep->result == 0)
                        sweep->result = check_room(sweep);
                done = sweep->n_bytes_done;
                pthread_mutex_unlock(&sweep->lock);
                progress_update(progress, done);
        }
}

static int run_threads(struct sweep *sweep) {
        CLEANUP(progress_done) struct progress progress = {};
        pthread_t threads[THREADS_MAX];
        uint64_t total = 0;
        size_t n = 0;
        int r = 0;

        ARRAY_FOREACH (tensor, &sweep->model->tensors)
                total += tensor->size;
        progress_start(&progress, sweep->compares ? "Comparing" : "Loading", total);

        while (n < count_threads(total) &&
               (r = pthread_create(&threads[n], NULL, work, sweep)) == 0)
                n++;
        if (n == 0)
                return fail(sweep->error, -r, "cannot start a thread: %m");

        while (n > 0)
                await_thread(sweep, threads[--n], &progress);
        return sweep->result;
}

static int compare_places(const void *a, const void *b) {
        const struct tensor *x = *(const struct tensor *const *)a;
        const struct tensor *y = *(const struct tensor *const *)b;

        if (x->part != y->part)
                return x->part - y->part;
        return compare_u32(&x->source, &y->source) ?: compare_u64(x->position, y->position);
}

/* Metadata that is too long for an entry's meta lies at the end of the last part. */
static int handle_metadata(const struct sweep *sweep) {
        const struct model *model = sweep->model;
        shmc_buffer *last = sweep->parts[model->n_parts - 1].buffer;
        uint64_t size = model->metadata_size, start = model_metadata_offset(model);
        CLEANUP_FREE char *actual = NULL;

        if (size == 0)
                return 0;
        if (!sweep->compares)
                return checked(shmc_write(last, start, model->metadata, size), sweep->error);
        actual = or_exit(malloc(size));
        if (checked(shmc_read(last, start, actual, size), sweep->error) < 0)
                return sweep->error->code;
        return memcmp(actual, model->metadata, size) == 0 ? 0 : DIFFERS;
}

/* @order has room for all tensors. */
static void prepare_parts(struct sweep *sweep, shmc_buffer *const buffers[],
                          const struct tensor **order) {
        bool is_host = strcmp(shmc_buffer_device(buffers[0]), "host") == 0;
        const struct model *model = sweep->model;
        size_t n = 0;

        for (size_t i = 0; i < model->tensors.n; i++)
                order[i] = &model->tensors.items[i];
        qsort(order, model->tensors.n, sizeof(const struct tensor *), compare_places);

        for (size_t i = 0; i < model->n_parts; i++) {
                sweep->parts[i] = (struct part){
                        .buffer = buffers[i],
                        .address = is_host ? shmc_buffer_address(buffers[i]) : NULL,
                        .backing_fd =
                                is_host && !sweep->compares ? inspect_open_backing(buffers[i]) : -1,
                        .next = order + n,
                };
                sweep->n_bytes_missing += pages_missing(sweep->parts[i].backing_fd);
                while (n < model->tensors.n && order[n]->part == i)
                        n++;
                sweep->parts[i].end = order + n;
        }
}

static int run(const struct model *model, shmc_buffer *const buffers[], bool compares,
               struct error *error) {
        CLEANUP_FREE const struct tensor **order =
                or_exit(calloc(model->tensors.n + 1, sizeof(const struct tensor *)));
        struct sweep sweep = {
                .model = model,
                .compares = compares,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .error = error,
        };
        int r;

        prepare_parts(&sweep, buffers, order);
        r = check_room(&sweep) ?: handle_metadata(&sweep) ?: run_threads(&sweep);
        for (size_t i = 0; i < model->n_parts; i++)
                closep(&sweep.parts[i].backing_fd);
        return r;
}

int sweep_copy(const struct model *model, shmc_buffer *const buffers[], struct error *error) {
        return run(model, buffers, false, error);
}

int sweep_compare(const struct model *model, shmc_buffer *const buffers[], struct error *error) {
        int r = run(model, buffers, true, error);

        return r < 0 ? r : r != DIFFERS;
}
