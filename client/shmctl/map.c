/* SPDX-License-Identifier: MIT */

/* The verb heap draws a heap's segments. One may hold a million buffers, too many for one turn of
 * the daemon, so the holes are worked out here, from the list of buffers. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/shmctl/holders.h"
#include "client/shmctl/listing.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/verbs.h"
#include "client/shmctl/width.h"

#define INDENT "  "
#define CELLS_MAX 256

struct range {
        uint64_t segment, start, end;
};

struct map {
        struct shmctl *ctl;
        struct snapshot snapshot;
        ARRAY_OF(struct range) ranges; /* the buffers' */
        size_t n_cells;
};

struct survey {
        uint64_t n_buffers, n_holes, free, largest_hole;
        uint64_t free_in_cell[CELLS_MAX];
};

static void map_done(struct map *map) {
        snapshot_done(&map->snapshot);
        free(map->ranges.items);
}

static int add_range(const struct msg_buffer_row *buffer, const struct msg_holder holders[],
                     void *userdata) {
        struct map *map = userdata;
        uint64_t start = buffer->flags & PROTO_PACKED ? buffer->offset : 0;

        if (snapshot_find_segment(&map->snapshot, buffer->segment))
                ARRAY_APPEND(&map->ranges,
                             (struct range){ buffer->segment, start,
                                             add_saturating(start, buffer->footprint) });
        return 0;
}

static int compare_ranges(const void *left, const void *right) {
        const struct range *a = left, *b = right;

        return compare_u64(a->segment, b->segment) ?: compare_u64(a->start, b->start);
}

static uint64_t cell_start(const struct map *map, uint64_t size, size_t cell) {
        return (uint64_t)((unsigned __int128)size * cell / map->n_cells);
}

static void add_hole(const struct map *map, struct survey *survey, uint64_t size, uint64_t start,
                     uint64_t end) {
        if (start >= end)
                return;
        survey->n_holes++;
        survey->free += end - start;
        survey->largest_hole = max_u64(survey->largest_hole, end - start);
        for (size_t cell = (size_t)((unsigned __int128)start * map->n_cells / size); start < end;
             cell++) {
                uint64_t cut = min_u64(end, cell_start(map, size, cell + 1));

                survey->free_in_cell[cell] += cut - start;
                start = cut;
        }
}

/* Takes the segment's ranges, which start at *@next. They may overlap if buffers came and went. */
static struct survey survey_segment(const struct map *map, const struct msg_segment_row *segment,
                                    size_t *next) {
        struct survey survey = {};
        uint64_t end = 0;

        for (; *next < map->ranges.n && map->ranges.items[*next].segment == segment->id; ++*next) {
                const struct range *range = &map->ranges.items[*next];

                add_hole(map, &survey, segment->size, end, min_u64(range->start, segment->size));
                end = max_u64(end, range->end);
                survey.n_buffers++;
        }
        add_hole(map, &survey, segment->size, end, segment->size);
        return survey;
}

static bool takes_buffers(const struct msg_segment_row *segment) {
        return segment->flags & PROTO_PACKED && !segment->retired &&
               segment->state != PROTO_SEGMENT_DYING;
}

static const char *kind_name(const struct msg_segment_row *segment) {
        return segment->flags & PROTO_PACKED ? (segment->retired ? "retired" : "packed")
               : is_guarded(segment->flags)  ? "guarded"
                                             : "dedicated";
}

static json_t *segment_to_json(struct shmctl *ctl, const struct segment_copy *segment,
                               const struct survey *survey) {
        const struct msg_segment_row *row = &segment->row;

        return OBJECT(NUMBER("id", row->id), NUMBER("size", row->size),
                      TEXT("kind", kind_name(row)), TEXT("state", segment_state_name(row->state)),
                      NUMBER("n_buffers", survey->n_buffers), NUMBER("free", survey->free),
                      NUMBER("n_holes", survey->n_holes),
                      NUMBER("largest_hole", survey->largest_hole),
                      { "holders", holders_to_json(ctl, holders_of_segment(segment)) });
}

static void draw_cells(const struct map *map, uint64_t size, const struct survey *survey) {
        struct bar_symbols symbols = bar_symbols();

        fputs(INDENT, stdout);
        for (size_t cell = 0; cell < map->n_cells; cell++) {
                uint64_t free = survey->free_in_cell[cell];

                fputs(free == 0 ? symbols.used
                      : free < cell_start(map, size, cell + 1) - cell_start(map, size, cell)
                              ? symbols.reserved
                              : symbols.left,
                      stdout);
        }
        putchar('\n');
}

static void draw_segment(const struct map *map, const struct segment_copy *segment,
                         const struct survey *survey) {
        const struct msg_segment_row *row = &segment->row;
        CLEANUP_FREE char *mappers =
                survey->n_buffers > 0 ? NULL : holders_to_text(holders_of_segment(segment));
        const char *state =
                row->state == PROTO_SEGMENT_USED ? "empty" : segment_state_name(row->state);
        int column =
                printf("%" PRIu64 ": %s %s", row->id, format_bytes(row->size).text, kind_name(row));

        if (survey->n_buffers == 0)
                column += printf(", %s%s", state, mappers ? " by " : "");
        else if (row->flags & PROTO_PACKED)
                column += printf(", %" PRIu64 " buffer%s, %s free, largest hole %s",
                                 survey->n_buffers, plural(survey->n_buffers),
                                 format_bytes(survey->free).text,
                                 format_bytes(survey->largest_hole).text);
        print_wrapped(column < 0 ? 0 : (size_t)column, strlen(INDENT), mappers ?: "");
        draw_cells(map, row->size, survey);
}

static void print_heading(const struct msg_heap *heap) {
        const char *text =
                SENTENCE("%s on %s: %" PRIu64 " buffer%s, %s used, %s reserved, limit %s",
                         heap->name, heap->device, heap->n_buffers, plural(heap->n_buffers),
                         format_bytes(heap->used).text, format_bytes(heap->reserved).text,
                         format_bytes(heap->max_size).text);

        print_wrapped(0, strlen(INDENT), text);
        putchar('\n');
}

static void print_footer(const struct msg_heap *heap, const struct survey *total) {
        struct bar_symbols symbols = bar_symbols();

        if (heap->n_segments > 0)
                printf("\nMaps: %s taken  %s partly taken  %s free\n", symbols.used,
                       symbols.reserved, symbols.left);
        printf("Free for small buffers: %s, with a largest hole of %s.\n",
               format_bytes(total->free).text, format_bytes(total->largest_hole).text);
        printf("Left of the limit for new segments: %s.\n",
               format_bytes(heap->max_size - min_u64(heap->max_size, heap->reserved)).text);
}

static int print_map(struct map *map, const struct msg_heap *heap) {
        struct shmctl *ctl = map->ctl;
        json_t *segments = json_array(), *object = heap_to_json(heap);
        struct survey total = {};
        size_t next = 0;

        if (wants_legend(ctl))
                print_heading(heap);

        ARRAY_FOREACH (segment, &map->snapshot.segments) {
                struct survey survey = survey_segment(map, &segment->row, &next);

                if (takes_buffers(&segment->row)) {
                        total.free += survey.free;
                        total.largest_hole = max_u64(total.largest_hole, survey.largest_hole);
                }
                if (ctl->json)
                        json_array_append_new(segments, segment_to_json(ctl, segment, &survey));
                else
                        draw_segment(map, segment, &survey);
        }

        if (wants_legend(ctl))
                print_footer(heap, &total);
        json_object_update_new(object, OBJECT(NUMBER("free", total.free),
                                              NUMBER("largest_hole", total.largest_hole),
                                              { "segments", segments }));
        return print_object(ctl, object);
}

int verb_heap(struct shmctl *ctl) {
        size_t width =
                terminal_width() == SIZE_MAX ? 80 : max_u64(terminal_width(), 2 * sizeof(INDENT));
        CLEANUP(map_done)
        struct map map = { ctl, .n_cells = min_u64(width - 2 * (sizeof(INDENT) - 1), CELLS_MAX) };
        int r;

        ctl->heap = ctl->operands[0];
        r = snapshot_take(&map.snapshot, ctl, SNAPSHOT_HEAPS | SNAPSHOT_SEGMENTS);
        if (r >= 0)
                r = inspect_buffers(ctl->connection, ctl->heap, add_range, &map);
        if (r < 0)
                return from_library(ctl, r);
        if (map.snapshot.heaps.n != 1)
                return fail(&ctl->error, -EBADMSG, "the daemon did not describe heap %s",
                            ctl->heap);

        ARRAY_SORT(&map.ranges, compare_ranges);
        return print_map(&map, &map.snapshot.heaps.items[0]);
}
