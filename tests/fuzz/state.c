/* SPDX-License-Identifier: MIT */

/*
 * The saved state. Clients first make a true one, so that the corpus outlives changes of format.
 * That is forged, with or without right checksums, and the clients go on with whatever starts.
 */

#include <fcntl.h>

#include "tests/fuzz/script.h"

#define ENTRIES_MAX 1024
#define EDITS_MAX 8

struct entries {
        struct wire all[ENTRIES_MAX + EDITS_MAX];
        size_t n;
};

static void insert(struct entries *entries, size_t index, const void *bytes, size_t size) {
        struct wire copy = WIRE_WRITER;

        REQUIRE(wire_reserve(&copy, size + 1));
        wire_raw(&copy, (void *)bytes, size);
        memmove(&entries->all[index + 1], &entries->all[index],
                (entries->n++ - index) * sizeof(copy));
        entries->all[index] = copy;
}

static int collect(struct wire *entry, void *userdata, struct error *error) {
        struct entries *entries = userdata;

        if (entries->n < ENTRIES_MAX)
                insert(entries, entries->n, entry->data, entry->size);
        return 0;
}

static void edit(struct entries *entries, struct input *input) {
        /* From the end, because the configuration's heaps are at the start. */
        size_t index = entries->n - 1 - take_byte(input) % entries->n;
        struct wire *entry = &entries->all[index];
        struct input bytes;

        switch (take_byte(input) % 8) {
        case 0:
                entry->position = take_byte(input) % (entry->position + 1);
                break;
        case 1:
                insert(entries, entries->n - take_byte(input) % entries->n, entry->data,
                       entry->position);
                break;
        case 2:
                bytes = take_bytes(input, take_byte(input));
                insert(entries, index, bytes.data, bytes.size);
                break;
        case 3:
                entry->position = 0; /* it is left out */
                break;
        default:
                take_damage(input, entry->data, entry->position);
        }
}

static struct state_file forge(struct stand_in *keeper, struct input *input) {
        static struct entries entries;
        struct state_file file;
        struct error error;

        entries.n = 0;
        REQUIRE(state_file_open(take_fd(&keeper->state_fd), &file, &error) == 0);
        REQUIRE(state_file_replay(&file, collect, &entries, &error) == 0 && entries.n > 0);
        state_file_close(&file);
        for (unsigned n = 1 + take_byte(input) % EDITS_MAX; n > 0; n--)
                edit(&entries, input);

        REQUIRE(state_file_create(&file) == 0);
        for (size_t i = 0; i < entries.n; i++) {
                struct wire *entry = &entries.all[i];
                struct wire reader = wire_reader(entry->data, entry->position);
                struct saved_name name = {};

                if (entry->position > 0)
                        REQUIRE(state_file_append(&file, entry->data, entry->position) == 0);
                if (wire_record(&reader, saved_name, &name) == 0 &&
                    name.type == saved_kind_segment.type)
                        stand_in_assume_segment(keeper, name.id);
                wire_deinit(entry);
        }
        state_file_commit(&file);
        if (take_chance(input, 16))
                take_damage(input, file.data, take_chance(input, 2) ? 32 : file.length);
        keeper->state_fd = fcntl(file.fd, F_DUPFD_CLOEXEC, 3);
        return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        struct input input = { data, size };
        struct input edits = take_bytes(&input, take_byte(&input));
        struct input afterwards = take_bytes(&input, take_byte(&input));
        CLEANUP_FREE uint8_t *before = NULL;
        struct state_file file;
        struct script script;

        script_init(&script, rig_config(take_byte(&input)));
        script_play(&script, input);
        rig_kill(&script.rig);

        file = forge(&script.rig.keeper, &edits);
        before = malloc(file.length);
        REQUIRE(before);
        memcpy(before, file.data, file.length);
        script.rig.state_is_forged = true;
        if (!rig_start(&script.rig))
                REQUIRE(memcmp(before, file.data, file.length) == 0);
        state_file_close(&file);

        script_play(&script, afterwards);
        script_deinit(&script);
        return 0;
}
