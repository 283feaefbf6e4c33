/* SPDX-License-Identifier: MIT */

/* What every layer of the front end may call. */

#include <stdarg.h>

#include "base/text.h"
#include "daemon/front/server.h"

uint64_t set_topic(const struct server *server, const char *heap, const char *name) {
        return text_hash(name, text_hash(heap, server->topic_seed));
}

bool server_commit(struct server *server) {
        int r = state_commit(&server->state);

        if (r < 0)
                fail(&server->failure, r, "cannot extend the saved state: %m");
        return r >= 0;
}

void server_log(struct server *server, struct user *user, int level,
                const struct log_subject *subject, const char *format, ...) {
        char message[2 * ERROR_TEXT_MAX];
        va_list arguments;

        if (!user_may_log(&server->model, user, &user->ordinary_log))
                return;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        log_entry(level, subject, "%s", message);
}
