/* SPDX-License-Identifier: MIT */

/* shmd.conf: it is refused with its name and a line, or a front end starts with it. */

#include "base/account.h"
#include "tests/fuzz/rig.h"

/* These replace base/account.c, so that no made-up name is put to a directory service. */
int account_find_user(const char *text, uint32_t *ret, struct error *error) {
        uint64_t id = 0;

        if (strcmp(text, "root") != 0 && (parse_u64(text, &id) < 0 || id >= NO_ID))
                return fail(error, -EINVAL, "there is no account \"%s\"", text);
        *ret = (uint32_t)id;
        return 0;
}

int account_find_group(const char *text, uint32_t *ret, struct error *error) {
        return account_find_user(text, ret, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        CLEANUP(config_freep) struct config *config = NULL;
        FILE *file = size > 0 ? fmemopen((void *)data, size, "r") : fopen("/dev/null", "re");
        struct error error;
        struct rig rig;
        int r;

        REQUIRE(file);
        r = rig_read_config(file, &config, &error);
        fclose(file);
        if (r < 0) {
                REQUIRE_SENTENCE(r, error.text);
                REQUIRE(strncmp(error.text, "shmd.conf:", strlen("shmd.conf:")) == 0);
                return 0;
        }

        LIST_FOREACH (struct heap_config, heap, &config->heaps, link)
                REQUIRE(heap_name_check(heap->name, &error) == 0 && heap->settings.mode <= 0777);
        rig_init(&rig, config);
        REQUIRE(rig.server->model.n_named_heaps == config->n_heaps);
        rig_reload(&rig, rig_config(0));
        rig_reload(&rig, config);
        rig_restart(&rig);
        rig_deinit(&rig);
        return 0;
}
