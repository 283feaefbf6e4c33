/* SPDX-License-Identifier: MIT */

/* Draws load's progress bar. */

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "client/shmctl/format.h"
#include "client/shmctl/progress.h"

#define CELLS_MIN 5
#define CELLS_MAX 30
#define WIDTH_OF_WORDS 66
#define ERASE_TO_END "\033[K"

void progress_start(struct progress *progress, const char *activity, uint64_t total) {
        const char *terminal = getenv("TERM");

        *progress = (struct progress){
                .activity = activity,
                .total = total,
                .start_usec = now_usec(),
                .is_shown = total > 0 && isatty(STDERR_FILENO) &&
                            !(terminal && strcmp(terminal, "dumb") == 0),
        };
        progress_update(progress, 0);
}

static uint64_t scale(uint64_t n, uint64_t numerator, uint64_t denominator) {
        return (uint64_t)((unsigned __int128)n * numerator / max_u64(denominator, 1));
}

static struct word format_pace(const struct progress *progress, uint64_t done) {
        uint64_t elapsed = now_usec() - progress->start_usec;
        uint64_t left = scale(progress->total - done, elapsed, done);

        if (done == 0)
                return (struct word){};
        return format_word("  %s/s  %s left", format_bytes(scale(done, USEC_PER_SEC, elapsed)).text,
                           format_duration(left + USEC_PER_SEC / 2).text);
}

void progress_update(const struct progress *progress, uint64_t done) {
        char cells[CELLS_MAX + 1] = {}, line[256];
        size_t width, n_cells;

        if (!progress->is_shown)
                return;
        width = terminal_size(STDERR_FILENO).width;
        n_cells = min_u64(max_u64(width, WIDTH_OF_WORDS + CELLS_MIN) - WIDTH_OF_WORDS, CELLS_MAX);
        memset(cells, '.', n_cells);
        memset(cells, '#', scale(done, n_cells, progress->total));

        snprintf(line, sizeof(line), "%s [%s] %3u%%  %s of %s%s", progress->activity, cells,
                 (unsigned)scale(done, 100, progress->total), format_bytes(done).text,
                 format_bytes(progress->total).text, format_pace(progress, done).text);
        /* A line that wrapped could not be overwritten. */
        fprintf(stderr, "\r%.*s" ERASE_TO_END, (int)width - 1, line);
}

void progress_done(struct progress *progress) {
        if (progress->is_shown)
                fputs("\r" ERASE_TO_END, stderr);
        progress->is_shown = false;
}
