/* SPDX-License-Identifier: MIT */

/* The verb metrics prints Prometheus's text format. It lists no buffers, so it costs the same
 * however many there are. */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "client/shmctl/channel-ends.h"
#include "client/shmctl/destination.h"
#include "client/shmctl/rows.h"
#include "client/shmctl/snapshot.h"
#include "client/shmctl/verbs.h"

#define N_VERSION_STATES 3

/* What other listings tell about a heap. */
struct tally {
        uint64_t segment_bytes[PROTO_N_SEGMENT_STATES], version_bytes[N_VERSION_STATES];
        uint64_t parked_bytes;
};

struct metrics {
        FILE *file;
        const char *family; /* the one being printed */
};

/* A metric that is one field of a row. */
struct field {
        const char *name, *help;
        size_t offset;
};

static void begin_family(struct metrics *metrics, const char *name, const char *help) {
        const char *suffix = strrchr(name, '_');

        metrics->family = name;
        fprintf(metrics->file, "# HELP shmd_%s %s\n# TYPE shmd_%s %s\n", name, help, name,
                suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge");
}

/* The rest are the names and values of its labels, in turn. */
#define SAMPLE(metrics, value, ...) \
        print_sample(metrics, value, (const char *[]){ __VA_ARGS__, NULL })

/* The library has made the values printable, so they have no line breaks. */
static void print_sample(struct metrics *metrics, uint64_t value, const char *const labels[]) {
        FILE *file = metrics->file;

        fprintf(file, "shmd_%s", metrics->family);
        for (size_t i = 0; labels[i]; i += 2) {
                fprintf(file, "%c%s=\"", i == 0 ? '{' : ',', labels[i]);
                for (const char *p = labels[i + 1]; *p; p++)
                        fprintf(file, "%s%c", strchr("\"\\", *p) ? "\\" : "", *p);
                fputs(labels[i + 2] ? "\"" : "\"}", file);
        }
        fprintf(file, " %" PRIu64 "\n", value);
}

static uint64_t read_field(const void *row, const struct field *field) {
        return *(const uint64_t *)((const char *)row + field->offset);
}

static void print_single(struct metrics *metrics, const char *name, uint64_t value,
                         const char *help) {
        begin_family(metrics, name, help);
        SAMPLE(metrics, value, NULL);
}

static void print_daemon(struct metrics *metrics, const struct msg_status *status) {
        begin_family(metrics, "build_info", "The daemon's version.");
        SAMPLE(metrics, 1, "version", status->version);
        print_single(metrics, "uptime_seconds", status->uptime_usec / USEC_PER_SEC,
                     "Time since the front end started.");
        print_single(metrics, "restarts_total", status->n_restarts,
                     "Times the front end was restarted.");
        print_single(metrics, "keeper_restarts_total", status->n_keeper_restarts,
                     "Times the keeper was restarted, which loses all memory.");
        print_single(metrics, "state_bytes", status->state_size,
                     "Size of the state saved for a restart.");
        print_single(metrics, "clients", status->n_clients, "Clients, connected or away.");
        if (!status->is_administrator)
                return;
        begin_family(metrics, "refusals_total", "Requests refused, with those about no heap.");
        for (size_t i = 0; i < PROTO_N_REFUSALS; i++)
                SAMPLE(metrics, status->n_refusals[i], "reason", refusal_name(i));
}

static void print_devices(struct metrics *metrics, const struct snapshot *snapshot) {
#define FIELD(name) offsetof(struct msg_device, name)
        static const struct field fields[] = {
                { "device_size_bytes", "All of the device's memory.", FIELD(total) },
                { "device_free_bytes", "Memory that is free, by the driver's count.", FIELD(free) },
                { "device_capacity_bytes", "The most that shmd may reserve.", FIELD(capacity) },
                { "device_reserved_bytes", "Memory in the segments of all heaps.",
                  FIELD(reserved) },
                { "device_dying_bytes", "Memory that is being given back.", FIELD(dying) },
                { "device_set_aside_bytes", "Room that MinSize= keeps, and that is not in use.",
                  FIELD(set_aside) },
        };
#undef FIELD

        begin_family(metrics, "device_info", "What the device is.");
        ARRAY_FOREACH (device, &snapshot->devices)
                SAMPLE(metrics, 1, "device", device->name, "model", device->model, "driver",
                       device->driver, "route", device->route, "identity", device->identity);
        begin_family(metrics, "device_ready", "1 if the device can be used, else 0.");
        ARRAY_FOREACH (device, &snapshot->devices)
                SAMPLE(metrics, device->state == PROTO_DEVICE_READY, "device", device->name);

        begin_family(metrics, "device_state", "1 for the state that the device is in, else 0.");
        ARRAY_FOREACH (device, &snapshot->devices)
                for (uint32_t state = 0; state < PROTO_N_DEVICE_STATES; state++)
                        SAMPLE(metrics, device->state == state, "device", device->name, "state",
                               device_state_name(state));
        begin_family(metrics, "device_restarts_total", "Times the card's driver process has died.");
        ARRAY_FOREACH (device, &snapshot->devices)
                SAMPLE(metrics, device->n_restarts, "device", device->name);

        for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
                begin_family(metrics, field->name, field->help);
                ARRAY_FOREACH (device, &snapshot->devices)
                        if (device_has_figures(device))
                                SAMPLE(metrics, read_field(device, field), "device", device->name);
        }
}

#define HEAP_LABELS(heap) "heap", (heap)->name, "device", (heap)->device

static void print_heaps(struct metrics *metrics, const struct snapshot *snapshot) {
#define FIELD(name) offsetof(struct msg_heap, name)
        static const struct field fields[] = {
                { "heap_used_bytes", "The sum of the buffers' sizes.", FIELD(used) },
                { "heap_reserved_bytes", "Memory in segments, which counts against the limit.",
                  FIELD(reserved) },
                { "heap_limit_bytes", "The most that the heap may reserve.", FIELD(max_size) },
                { "heap_min_bytes", "The room that is set aside for the heap.", FIELD(min_size) },
                { "heap_buffers", "Buffers that exist.", FIELD(n_buffers) },
                { "heap_segments", "Segments that are reserved.", FIELD(n_segments) },
                { "heap_allocations_total", "Buffers allocated.", FIELD(counters.n_allocations) },
                { "heap_allocated_bytes_total", "The sum of the sizes of the buffers allocated.",
                  FIELD(counters.n_allocated_bytes) },
                { "heap_guard_violations_total", "Guarded buffers found with a damaged canary.",
                  FIELD(counters.n_damaged) },
        };
#undef FIELD

        for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
                begin_family(metrics, field->name, field->help);
                ARRAY_FOREACH (heap, &snapshot->heaps)
                        SAMPLE(metrics, read_field(heap, field), HEAP_LABELS(heap));
        }
        begin_family(metrics, "heap_refusals_total", "Requests about the heap that were refused.");
        ARRAY_FOREACH (heap, &snapshot->heaps)
                for (size_t i = 0; i < PROTO_N_REFUSALS; i++)
                        SAMPLE(metrics, heap->counters.n_refusals[i], HEAP_LABELS(heap), "reason",
                               refusal_name(i));
}

/* @tallies has one for each heap. */
static void print_tallies(struct metrics *metrics, const struct snapshot *snapshot,
                          struct tally tallies[]) {
        const struct msg_heap *heaps = snapshot->heaps.items, *heap;

        ARRAY_FOREACH (segment, &snapshot->segments)
                if (!segment->row.heap_removed &&
                    (heap = snapshot_find_heap(snapshot, segment->row.heap)))
                        tallies[heap - heaps].segment_bytes[segment->row.state] +=
                                segment->row.size;
        ARRAY_FOREACH (version, &snapshot->versions)
                if (version->row.state < N_VERSION_STATES &&
                    (heap = snapshot_find_heap(snapshot, version->row.heap))) {
                        tallies[heap - heaps].version_bytes[version->row.state] +=
                                version->row.size;
                        if (set_row_is_parked(&version->row))
                                tallies[heap - heaps].parked_bytes += version->row.size;
                }

        begin_family(metrics, "heap_segment_bytes", "Memory in segments, by their state.");
        for (size_t i = 0; i < snapshot->heaps.n; i++)
                for (uint32_t state = 0; state < PROTO_N_SEGMENT_STATES; state++)
                        SAMPLE(metrics, tallies[i].segment_bytes[state], HEAP_LABELS(&heaps[i]),
                               "state", segment_state_name(state));
        begin_family(metrics, "heap_set_bytes", "The sizes of the sets' newest and old versions.");
        for (size_t i = 0; i < snapshot->heaps.n; i++)
                for (uint32_t state = PROTO_VERSION_NEWEST; state <= PROTO_VERSION_OLD; state++)
                        SAMPLE(metrics, tallies[i].version_bytes[state], HEAP_LABELS(&heaps[i]),
                               "state", version_state_name(state));
        begin_family(metrics, "heap_parked_bytes", "The sizes of those that are parked.");
        for (size_t i = 0; i < snapshot->heaps.n; i++)
                SAMPLE(metrics, tallies[i].parked_bytes, HEAP_LABELS(&heaps[i]));
}

#define CHANNEL_LABELS(channel) \
        "channel", (channel)->row.name, "heap", (channel)->row.heap, "device", (channel)->row.device

/* No label names a receiver, since each new process would make a new series. */
static void print_channels(struct metrics *metrics, const struct snapshot *snapshot) {
#define FIELD(name) offsetof(struct msg_channel_row, name)
        static const struct field fields[] = {
                { "channel_slots", "Slots that the channel has.", FIELD(n_slots) },
                { "channel_reserved_bytes", "Memory in the segments of its slots.", FIELD(size) },
                { "channel_frames_total", "Frames sent.", FIELD(n_sent) },
        };
#undef FIELD

        for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
                begin_family(metrics, field->name, field->help);
                ARRAY_FOREACH (channel, &snapshot->channels)
                        SAMPLE(metrics, read_field(&channel->row, field), CHANNEL_LABELS(channel));
        }
        begin_family(metrics, "channel_senders", "1 while it has a sender, else 0.");
        ARRAY_FOREACH (channel, &snapshot->channels)
                SAMPLE(metrics, channel->row.state == PROTO_SENDER_OPEN, CHANNEL_LABELS(channel));
        begin_family(metrics, "channel_receivers", "Receivers of all kinds.");
        ARRAY_FOREACH (channel, &snapshot->channels)
                SAMPLE(metrics, count_receivers(channel), CHANNEL_LABELS(channel));
        begin_family(metrics, "channel_kept_slots",
                     "Slots that the slowest receiver or pool keeps from the sender.");
        ARRAY_FOREACH (channel, &snapshot->channels) {
                const struct msg_end_row *slowest = find_slowest(channel);

                SAMPLE(metrics, slowest ? count_kept_slots(channel, slowest) : 0,
                       CHANNEL_LABELS(channel));
        }
}

static int print_tenant(const struct msg_tenant *tenant, void *metrics) {
        SAMPLE(metrics, tenant->n_clients, "tenant", tenant->name);
        return 0;
}

/* Their memory is with that of the heaps. */
static int print_tenants(struct metrics *metrics, struct shmctl *ctl) {
        int r;

        begin_family(metrics, "tenant_clients", "The tenant's clients, connected or away.");
        r = inspect_tenants(ctl->connection, print_tenant, metrics);
        return r == -EOPNOTSUPP ? 0 : from_library(ctl, r); /* an older daemon has none */
}

static int print_resident(const struct msg_resident *set, void *metrics) {
        for (uint32_t state = 0; state < PROTO_N_RESIDENT_STATES; state++)
                SAMPLE(metrics, set->state == state, "set", set->name, "heap", set->heap, "state",
                       resident_state_name(state));
        return 0;
}

int verb_metrics(struct shmctl *ctl) {
        CLEANUP(destination_done) struct destination destination = { .fd = -1 };
        CLEANUP(snapshot_done) struct snapshot snapshot = {};
        CLEANUP_FREE struct tally *tallies = NULL;
        CLEANUP_FREE char *text = NULL;
        struct metrics metrics = {};
        size_t size;
        int r;

        r = snapshot_take(&snapshot, ctl,
                          SNAPSHOT_STATUS | SNAPSHOT_DEVICES | SNAPSHOT_HEAPS | SNAPSHOT_SEGMENTS |
                                  SNAPSHOT_VERSIONS | SNAPSHOT_CHANNELS);
        if (r < 0)
                return r;
        tallies = or_exit(calloc(snapshot.heaps.n + 1, sizeof(*tallies)));
        metrics.file = or_exit(open_memstream(&text, &size));

        print_daemon(&metrics, &snapshot.status);
        print_devices(&metrics, &snapshot);
        print_heaps(&metrics, &snapshot);
        print_tallies(&metrics, &snapshot, tallies);
        print_channels(&metrics, &snapshot);
        r = print_tenants(&metrics, ctl);
        begin_family(&metrics, "configured_set_state",
                     "1 for the state that a set of shmd.conf is in, else 0.");
        if (r >= 0)
                r = from_library(ctl, inspect_residents(ctl->connection, print_resident, &metrics));
        if (fclose(metrics.file) != 0)
                return fail_oom(&ctl->error);

        if (r >= 0)
                r = destination_open(&destination, ctl->output, &ctl->error);
        return r < 0 ? r : destination_write(&destination, text, size, &ctl->error);
}
