/* SPDX-License-Identifier: MIT */

/* The saved kind of resident sets. */

#include <string.h>

#include "base/text.h"
#include "daemon/model/resident.h"
#include "daemon/state/entries.h"

/* clang-format off */
LOCAL_RECORD(saved_resident,
        (const char *, name, fingerprint)
        (uint64_t, source, version)
        (bool, wants_refresh));
/* clang-format on */

static void write_resident(struct wire *wire, const struct tree_node *node) {
        const struct resident *resident = CONTAINER_OF(node, struct resident, node);

        wire_put(wire, saved_resident, resident->name, resident->fingerprint, resident->source,
                 resident->version, resident->wants_refresh);
}

static int restore_resident(struct model *model, const struct entry *entry) {
        struct resident *resident = CONTAINER_OF(entry->node, struct resident, node);
        struct saved_resident record = {};

        if (entry->gone) {
                resident_free(model, resident);
                return 0;
        }
        if (wire_record(entry->wire, saved_resident, &record) < 0 ||
            strlen(record.name) > PROTO_SET_TEXT_MAX)
                return -EUCLEAN;
        resident = resident ?: resident_new(model, entry->id, record.name);
        if (!resident)
                return -ENOMEM;
        text_copy(resident->fingerprint, sizeof(resident->fingerprint), record.fingerprint);
        resident->source = record.source;
        resident->version = record.version;
        resident->wants_refresh = record.wants_refresh;
        return 0;
}

const struct saved_kind saved_kind_resident = {
        .type = 24,
        .description = "resident set",
        .tree = offsetof(struct model, residents),
        .write = write_resident,
        .restore = restore_resident,
};
