/* SPDX-License-Identifier: MIT */

/* Names the holders, as JSON and for a table's cell. */

#include <inttypes.h>
#include <string.h>

#include "client/shmctl/format.h"
#include "client/shmctl/holders.h"
#include "client/shmctl/process.h"
#include "client/shmctl/users.h"

#define HOLDERS_SHOWN_MAX 4 /* in a table's row */

json_t *holders_to_json(struct shmctl *ctl, struct holders holders) {
        json_t *array = json_array();

        if (!text_is_empty(holders.set))
                json_array_append_new(array,
                                      OBJECT(TEXT("kind", "set"), TEXT("name", holders.set)));
        for (size_t i = 0; i < holders.n_listed; i++) {
                const struct msg_holder *client = &holders.listed[i];

                json_array_append_new(array,
                                      OBJECT(TEXT("kind", "client"), CLIENT_MEMBERS(ctl, client),
                                             NUMBER("n_writable", client->n_writable),
                                             NUMBER("n_read_only", client->n_read_only)));
        }
        if (holders.n_clients > holders.n_listed)
                json_array_append_new(
                        array, OBJECT(TEXT("kind", "more-clients"),
                                      NUMBER("count", holders.n_clients - holders.n_listed)));
        if (holders.n_tokens > 0)
                json_array_append_new(
                        array, OBJECT(TEXT("kind", "tokens"), NUMBER("count", holders.n_tokens)));

        return array;
}

char *holders_to_text(struct holders holders) {
        uint64_t n_shown = min_u64(holders.n_listed, HOLDERS_SHOWN_MAX),
                 n_more = holders.n_clients - n_shown;
        char *text = text_is_empty(holders.set) ? NULL : xasprintf("set %s", holders.set);

        for (size_t i = 0; i < n_shown; i++) {
                const struct msg_holder *client = &holders.listed[i];
                bool is_reader = holders.marks_read_only && client->n_writable == 0;
                CLEANUP_FREE char *name = xasprintf("%s[%" PRIu32 "]%s", client->name, client->pid,
                                                    is_reader ? " (ro)" : "");

                text_append(&text, ", ", name);
        }
        if (holders.n_clients > n_shown)
                text_append(&text, ", ",
                            format_word("%" PRIu64 " %sclient%s", n_more,
                                        n_shown > 0 ? "more " : "", plural(n_more))
                                    .text);
        if (holders.n_tokens > 0)
                text_append(&text, ", ",
                            format_word("%" PRIu32 " token%s", holders.n_tokens,
                                        plural(holders.n_tokens))
                                    .text);
        return text;
}

char *holders_to_units(struct shmctl *ctl, struct holders holders) {
        const char *units[HOLDERS_SHOWN_MAX];
        char *text = NULL;

        for (size_t i = 0; i < min_u64(holders.n_listed, HOLDERS_SHOWN_MAX); i++) {
                size_t first = 0;

                units[i] = process_get(ctl, holders.listed[i].pid)->unit;
                while (strcmp(units[first], units[i]) != 0)
                        first++;
                if (first == i && *units[i])
                        text_append(&text, ", ", units[i]);
        }
        return text;
}
