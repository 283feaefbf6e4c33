/* SPDX-License-Identifier: MIT */

/* Copies a model's tensors into buffers, or compares them, in pieces that threads take in turn. */

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cgroup.h"
#include "base/clock.h"
#include "client/lib/inspect.h"
#include "client/shmctl/memory.h"
#include "client/shmctl/model/record.h"
#include "client/shmctl/progress.h"
#include "client/shmctl/sweep.h"
#include "client/shmctl/values.h"
#include "hal/host/pages.h"

#define HOST_PIECE_SIZE (8 * MIB) /* each call for huge pages interrupts all cores */
#define CARD_PIECE_SIZE (4 * MIB)
#define COMPARED_PIECE_SIZE MIB
#define THREADS_MIN 2 /* one can copy while the other reads */
#define THREADS_MAX 8
#define REDRAW_USEC (100 * USEC_PER_MSEC)
#define DIFFERS 1

struct sweep {
        const struct model *model;
        shmc_buffer *buffer;
        uint64_t start, size; /* of that, among the model's */
        uint8_t *address;     /* NULL if the CPU cannot reach the buffer */
        bool compares;
        uint64_t piece_size;
        uint64_t n_bytes_missing; /* host pages that this process's cgroup will be charged for */

        pthread_mutex_t lock;
        uint64_t n_bytes_taken, n_bytes_done;
        int result; /* the first that was not 0 */
        struct error *error;
};

/* The range of the buffer that a thread has taken, and that thread's memory. */
struct piece {
        uint64_t offset, size;
        uint8_t *scratch;
};

static int checked(int r, struct error *error) {
        return r < 0 ? fail(error, r, "%s", shmc_last_error()) : 0;
}

/* Only for speed and size, so a failure does not matter. */
static void advise(const struct sweep *sweep, const struct piece *piece, int advice) {
        if (sweep->address)
                madvise(sweep->address + piece->offset, piece->size, advice);
}

static int copy_piece(const struct sweep *sweep, const struct piece *piece, struct error *error) {
        if (!sweep->address)
                return model_fetch(sweep->model, sweep->start + piece->offset, piece->scratch,
                                   piece->size, error)
                               ?: checked(shmc_write(sweep->buffer, piece->offset, piece->scratch,
                                                     piece->size),
                                          error);
        /* Remaking pages that shmd has paid for would move their cost here. */
        if (sweep->n_bytes_missing > 0)
                pages_make_huge(sweep->address, piece->offset, piece->offset + piece->size);
        advise(sweep, piece, MADV_POPULATE_WRITE);
        return model_fetch(sweep->model, sweep->start + piece->offset,
                           sweep->address + piece->offset, piece->size, error);
}

static int compare_piece(const struct sweep *sweep, const struct piece *piece,
                         struct error *error) {
        uint8_t *actual =
                sweep->address ? sweep->address + piece->offset : piece->scratch + piece->size;
        int r = model_fetch(sweep->model, sweep->start + piece->offset, piece->scratch, piece->size,
                            error);

        if (r >= 0 && !sweep->address)
                r = checked(shmc_read(sweep->buffer, piece->offset, actual, piece->size), error);
        return r < 0 ? r : memcmp(actual, piece->scratch, piece->size) == 0 ? 0 : DIFFERS;
}

/* Records how @piece went, and makes it the next one if there is any to do. */
static bool take_piece(struct sweep *sweep, struct piece *piece, int r, const struct error *error) {
        pthread_mutex_lock(&sweep->lock);
        if (r != 0 && sweep->result == 0) {
                sweep->result = r;
                *sweep->error = *error;
        }
        sweep->n_bytes_done += piece->size;
        piece->offset = sweep->n_bytes_taken;
        piece->size =
                sweep->result != 0 ? 0 : min_u64(sweep->piece_size, sweep->size - piece->offset);
        sweep->n_bytes_taken += piece->size;
        pthread_mutex_unlock(&sweep->lock);
        return piece->size > 0;
}

/* A card fetches from pinned memory by itself, while the other threads read. Any other memory does
 * too, more slowly. */
static void *work(void *argument) {
        struct sweep *sweep = argument;
        size_t size = min_u64(sweep->piece_size, sweep->size) << sweep->compares;
        uint8_t *pinned = sweep->address ? NULL : inspect_alloc_pinned(sweep->buffer, size);
        CLEANUP_FREE uint8_t *pageable = pinned ? NULL : or_exit(malloc(size));
        struct piece piece = { .scratch = pinned ?: pageable };
        struct error error = {};
        int r = 0;

        while (take_piece(sweep, &piece, r, &error)) {
                r = (sweep->compares ? compare_piece : copy_piece)(sweep, &piece, &error);
                /* The contents stay. Otherwise one thread would unmap every page at the end. */
                advise(sweep, &piece, MADV_DONTNEED);
        }
        if (pinned)
                inspect_free_pinned(sweep->buffer, pinned);
        return NULL;
}

static size_t count_threads(const struct sweep *sweep) {
        size_t n_cpus = THREADS_MAX;
        cpu_set_t cpus;

        if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
                n_cpus = (size_t)CPU_COUNT(&cpus);
        return min_u64(min_u64(max_u64(n_cpus, THREADS_MIN), THREADS_MAX),
                       (sweep->size - 1) / sweep->piece_size + 1);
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
        size_t n = 0;
        int r = 0;

        if (sweep->size == 0)
                return 0;
        progress_start(&progress, sweep->compares ? "Comparing" : "Loading", sweep->size);

        while (n < count_threads(sweep) &&
               (r = pthread_create(&threads[n], NULL, work, sweep)) == 0)
                n++;
        if (n == 0)
                return fail(sweep->error, -r, "cannot start a thread: %m");

        while (n > 0)
                await_thread(sweep, threads[--n], &progress);
        return sweep->result;
}

/* For metadata that is too long for an entry's meta. */
static int handle_metadata(const struct model *model, shmc_buffer *buffer, bool compares,
                           struct error *error) {
        uint64_t size = model->metadata_size;
        CLEANUP_FREE char *actual = NULL;

        if (size == 0)
                return 0;
        if (!compares)
                return checked(shmc_write(buffer, 0, model->metadata, size), error);
        actual = or_exit(malloc(size));
        if (checked(shmc_read(buffer, 0, actual, size), error) < 0)
                return error->code;
        return memcmp(actual, model->metadata, size) == 0 ? 0 : DIFFERS;
}

static int sweep_buffer(const struct model *model, const struct block *range, shmc_buffer *buffer,
                        bool compares, struct error *error) {
        bool is_host = strcmp(shmc_buffer_device(buffer) ?: "", "host") == 0;
        struct sweep sweep = {
                .model = model,
                .buffer = buffer,
                .start = range->offset,
                .size = range->size,
                .address = is_host ? shmc_buffer_address(buffer) : NULL,
                .compares = compares,
                .piece_size = compares ? COMPARED_PIECE_SIZE : CARD_PIECE_SIZE,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .error = error,
        };

        if (is_host && !compares) {
                CLEANUP_CLOSE int fd = inspect_open_backing(buffer);

                sweep.n_bytes_missing = fd < 0 ? sweep.size : pages_missing(fd);
                sweep.piece_size = max_u64(HOST_PIECE_SIZE, huge_page_size());
        }
        return check_room(&sweep) ?: run_threads(&sweep);
}

static int sweep_buffers(const struct model *model, const struct model_buffers *buffers,
                         bool compares, struct error *error) {
        int r = 0;

        for (size_t i = 0; r == 0 && i < model->buffers.n; i++)
                r = sweep_buffer(model, &model->buffers.items[i], buffers->tensors[i], compares,
                                 error);
        return r;
}

struct shmc_entry plan_tensor(const struct model *model, const struct tensor *tensor,
                              const struct model_buffers *buffers) {
        const struct place *place = tensor->place;

        return (struct shmc_entry){ .key = tensor->key,
                                    .meta = place ? place->meta : tensor->meta,
                                    .buffer = buffers->tensors[model_buffer_of(model, tensor)],
                                    .offset = place && model->blocks_are_buffers ? place->offset
                                              : tensor->size > 0                 ? tensor->offset
                                                                                 : 0,
                                    .size = place ? place->size : tensor->size };
}

static int scatter_tensors(const struct model *model, const struct model_buffers *buffers,
                           struct error *error) {
        ARRAY_FOREACH (tensor, &model->tensors) {
                struct shmc_entry entry = plan_tensor(model, tensor, buffers);

                if (tensor->place && tensor->place->is_scattered &&
                    values_scatter(&entry, &model->sources.items[tensor->source], tensor->position,
                                   error) < 0)
                        return error->code;
        }
        return 0;
}

/* Of all tensors, or of those whose elements may share memory. Returns DIFFERS with that one. */
static int compare_tensors(const struct model *model, const struct model_buffers *buffers, bool all,
                           const struct tensor **ret, struct error *error) {
        ARRAY_FOREACH (tensor, &model->tensors) {
                const struct place *place = tensor->place;
                struct shmc_entry entry = plan_tensor(model, tensor, buffers);
                int r;

                if (!all && !(place && (place->overlaps || place->is_scattered)))
                        continue;
                *ret = tensor;
                r = values_compare(&entry, &model->sources.items[tensor->source], tensor->position,
                                   error);
                if (r <= 0)
                        return r ?: DIFFERS;
        }
        return 0;
}

int sweep_copy(const struct model *model, const struct model_buffers *buffers,
               struct error *error) {
        const struct tensor *tensor = NULL;
        int r = handle_metadata(model, buffers->metadata, false, error) ?: sweep_buffers(model, buffers, false, error) ?: scatter_tensors(model, buffers, error) ?: compare_tensors(model, buffers, false, &tensor, error);

        if (r != DIFFERS || !tensor)
                return r;
        return fail(error, -EBADMSG,
                    "%s: " TENSOR " has other values than what it shares memory with: if the file "
                    "was changed after shmctl save, write it without \"" RECORD_KEY
                    "\" in its " METADATA_KEY,
                    model->sources.items[tensor->source].path, tensor->key);
}

int sweep_compare(const struct model *model, const struct model_buffers *buffers,
                  struct error *error) {
        const struct tensor *tensor;
        int r = handle_metadata(model, buffers->metadata, true, error)
                        ?: model->places.n > 0
                           ? compare_tensors(model, buffers, true, &tensor, error)
                           : sweep_buffers(model, buffers, true, error);

        return r < 0 ? r : r != DIFFERS;
}
