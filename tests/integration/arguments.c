/* SPDX-License-Identifier: MIT */

/* Wrong arguments get their errno and a sentence, and change nothing. */

#include "tests/support/harness.h"

/* Each call with options, given as untyped memory. It undoes what it made. */
struct scene {
        shmc *c;
        shmc_buffer *b;
        const char *token;
};

static int try_connect(const struct scene *scene, const void *options) {
        shmc *c = NULL;
        int r = shmc_connect(options, &c);

        ASSERT_EQ(c != NULL, r >= 0);
        shmc_disconnect(c);
        return r;
}

static int try_heap(const struct scene *scene, const void *options) {
        int r = shmc_heap_create(scene->c, "tried", options);

        return r < 0 ? r : shmc_heap_remove(scene->c, "tried");
}

static int released(int r, shmc_buffer **b) {
        ASSERT_EQ(*b != NULL, r >= 0);
        shmc_release(*b);
        return r;
}

static int try_alloc(const struct scene *scene, const void *options) {
        shmc_buffer *b = NULL;

        return released(shmc_alloc(scene->c, 1, options, &b), &b);
}

static int try_export(const struct scene *scene, const void *options) {
        char token[SHMC_TOKEN_MAX] = "";
        int r = shmc_export(scene->b, options, token);

        ASSERT_EQ(token[0] != '\0', r >= 0);
        return r < 0 ? r : shmc_revoke(scene->c, token);
}

static int try_import(const struct scene *scene, const void *options) {
        shmc_buffer *b = NULL;

        return released(shmc_import(scene->c, scene->token, options, &b), &b);
}

static const struct call {
        int (*attempt)(const struct scene *, const void *options);
        size_t size;
        uint64_t flags; /* the field after struct_size; 0 if that is something else */
} calls[] = {
        { try_connect, sizeof(struct shmc_connect_options), 0 },
        { try_heap, sizeof(struct shmc_heap_options),
          SHMC_GUARD | SHMC_FABRIC | SHMC_TRUST_READERS },
        { try_alloc, sizeof(struct shmc_alloc_options),
          SHMC_ZERO | SHMC_POPULATE | SHMC_DEDICATED | SHMC_GUARD | SHMC_GUARD_FRONT | SHMC_NO_MAP |
                  SHMC_NO_INHERIT | SHMC_NO_SYNC },
        { try_export, sizeof(struct shmc_export_options),
          SHMC_READ_ONLY | SHMC_HOLD | SHMC_ONCE | SHMC_ANY_USER | SHMC_FABRIC },
        { try_import, sizeof(struct shmc_import_options),
          SHMC_POPULATE | SHMC_NO_MAP | SHMC_READ_ONLY | SHMC_NO_INHERIT | SHMC_NO_SYNC },
};

static void assert_unchanged(void *argument) {
        struct scene *scene = argument;
        struct shmc_heap_info info = heap_info(scene->c, NULL);

        ASSERT_EQ(info.n_buffers, 1);
        ASSERT_EQ(info.used, 100);
        ASSERT_EQ(daemon_status(scene->c).n_heaps, 1);
        shmc_release(IMPORT(scene->c, scene->token));
        shmc_release(scene->b);
        ASSERT_EQ(heap_info(scene->c, NULL).n_buffers, 0);
        shmc_disconnect(scene->c);
}

static const struct scene *set_scene(const char *config) {
        struct scene *scene = test_alloc(sizeof(*scene));

        scene->c = daemon_connect(DAEMON_START(.config = config));
        scene->b = ALLOC(scene->c, 100);
        scene->token = EXPORT(scene->b);
        test_defer(assert_unchanged, scene);
        return scene;
}

TEST(options_may_be_absent_or_longer) {
        const struct scene *scene = set_scene(NULL);

        for (const struct call *call = calls; call < calls + ARRAY_SIZE(calls); call++) {
                size_t *options = test_alloc(call->size + 24);

                ASSERT_OK(call->attempt(scene, NULL));
                ASSERT_FAILS(call->attempt(scene, options), -EINVAL, "struct_size");
                options[0] = call->size;
                ASSERT_OK(call->attempt(scene, options));
                options[0] = call->size + 24;
                ASSERT_OK(call->attempt(scene, options));

                for (size_t extra = 0; extra < 24; extra += 23) {
                        int r;

                        ((char *)options)[call->size + extra] = 1;
                        r = call->attempt(scene, options);
                        ASSERT(r == -E2BIG || r == -EINVAL, "an unknown field gave %s",
                               errno_name(r));
                        ((char *)options)[call->size + extra] = 0;
                }
        }
}

TEST(heap_info_fills_only_what_the_caller_has) {
        const struct scene *scene = set_scene(NULL);
        struct {
                struct shmc_heap_info info;
                uint64_t newer, beyond;
        } longer = { .info.struct_size = sizeof(longer.info) + 8, .beyond = 77 };
        struct shmc_heap_info info = { .used = 77 };

        ASSERT_OK(shmc_heap_get_info(scene->c, NULL, &longer.info));
        ASSERT_EQ(longer.info.used, 100);
        ASSERT_EQ(longer.newer, 0);
        ASSERT_EQ(longer.beyond, 77);

        ASSERT_FAILS(shmc_heap_get_info(scene->c, NULL, &info), -EINVAL, "struct_size");
        info.struct_size = sizeof(info);
        ASSERT_FAILS(shmc_heap_get_info(scene->c, "absent", &info), -ENOENT, "absent");
        ASSERT_EQ(info.used, 77);
}

TEST(each_call_refuses_flags_that_are_not_its_own) {
        const struct scene *scene = set_scene(NULL);

        for (const struct call *call = calls + 1; call < calls + ARRAY_SIZE(calls); call++)
                for (unsigned bit = 0; bit < 64; bit++) {
                        struct shmc_export_options *options = test_alloc(call->size);

                        options->struct_size = call->size;
                        options->flags = UINT64_C(1) << bit;
                        if (!(options->flags & call->flags))
                                ASSERT_FAILS(call->attempt(scene, options), -EINVAL, "flag");
                }
}

TEST(huge_sizes_do_not_wrap) {
        static const uint64_t sizes[] = { UINT64_MAX, UINT64_MAX - 63, UINT64_MAX - 2 * MIB + 2,
                                          UINT64_C(1) << 63, (UINT64_C(1) << 63) - 1 };
        static const uint64_t kinds[] = { 0, SHMC_DEDICATED, SHMC_GUARD };
        const struct scene *scene = set_scene(NULL);
        shmc_buffer *results[2] = {};

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++)
                        ASSERT_ALLOC_FAILS(scene->c, sizes[i], -EDQUOT, "", .flags = kinds[kind],
                                           .alignment = kind * MIB, .wait_usec = SHMC_FOREVER);
                ASSERT_FAILS(shmc_alloc_many(scene->c, 2, (uint64_t[]){ sizes[i], -sizes[i] + 1 },
                                             NULL, results),
                             -EDQUOT, "");
                ASSERT_ALLOC_FAILS(scene->c, 1, -EINVAL, "alignment", .alignment = sizes[i]);
        }
        ASSERT_FAILS(shmc_alloc_many(scene->c, SIZE_MAX / 8 + 2, sizes, NULL, results), -E2BIG,
                     "1024");
}

TEST(full_device_is_not_a_full_heap) {
        const struct scene *scene = set_scene("[Device host]\nCapacity=64M\nUserQuota=32M\n");
        shmc_buffer *b;

        CREATE_HEAP(scene->c, "large", .max_size = GIB);
        ASSERT_ALLOC_FAILS(scene->c, 33 * MIB, -EDQUOT, "32 MiB");
        ASSERT_ALLOC_FAILS(scene->c, 65 * MIB, -ENOMEM, "host", .heap = "large",
                           .wait_usec = SHMC_FOREVER);
        b = ALLOC(scene->c, 50 * MIB, .heap = "large");
        ASSERT_ALLOC_FAILS(scene->c, 20 * MIB, -ENOMEM, "host");
        shmc_release(b);
        shmc_release(ALLOC(scene->c, 20 * MIB));
        ASSERT_OK(shmc_heap_remove(scene->c, "large"));
}

TEST(malformed_names_are_refused) {
        const char *const heaps[] = {
                "-a", ".a",     "_a",      "a/b",     "a b",      "a\n",        "caf\xc3\xa9",
                "@",  "x@host", "@host:0", "@ascend", "@ascend:", "@ascend:-1", format("%064d", 0)
        };
        const char *longest = format("A.b_c-%057d", 0);
        const struct scene *scene = set_scene(NULL);

        for (size_t i = 0; i < ARRAY_SIZE(heaps); i++) {
                shmc_buffer *b = NULL;

                ASSERT(shmc_heap_create(scene->c, heaps[i], NULL) == -EINVAL &&
                               shmc_alloc(scene->c, 1, SHMC_OPTIONS(alloc, .heap = heaps[i]), &b) ==
                                       -EINVAL,
                       "\"%s\": %s", heaps[i], shmc_last_error());
                ck_assert_ptr_null(strchr(shmc_last_error(), '\n'));
        }
        ASSERT_FAILS(shmc_heap_create(scene->c, "@host", NULL), -EINVAL, "");
        ASSERT_FAILS(shmc_heap_create(scene->c, NULL, NULL), -EINVAL, "");
        ASSERT_OK(shmc_heap_create(scene->c, longest, NULL));
        ASSERT_OK(shmc_heap_remove(scene->c, longest));

        ASSERT_FAILS(try_heap(scene, SHMC_OPTIONS(heap, .device = "abacus:0")), -ENODEV, "abacus");
        ASSERT_FAILS(try_heap(scene, SHMC_OPTIONS(heap, .mode = 01000)), -EINVAL, "mode");
        ASSERT_FAILS(try_heap(scene, SHMC_OPTIONS(heap, .owner = "no-such-user")), -EINVAL,
                     "no-such-user");
        ASSERT_FAILS(try_heap(scene, SHMC_OPTIONS(heap, .group = "no-such-group")), -EINVAL,
                     "no-such-group");
}

TEST(labels_are_short_printable_text) {
        const struct scene *scene = set_scene(NULL);
        const char *longest = format("\xc3\xa9%0253d", 0), *too_long = format("%0256d", 0);

        shmc_release(ALLOC(scene->c, 1, .label = longest));
        shmc_disconnect(CONNECT(.name = longest));
        ASSERT_ALLOC_FAILS(scene->c, 1, -E2BIG, "255", .label = too_long);
        ASSERT_ALLOC_FAILS(scene->c, 1, -EINVAL, "label", .label = "a\x1b[2J");
        ASSERT_FAILS(try_connect(scene, SHMC_OPTIONS(connect, .name = too_long)), -E2BIG, "255");
        ASSERT_FAILS(try_connect(scene, SHMC_OPTIONS(connect, .name = "a\xff")), -EINVAL, "name");
}

TEST(token_with_any_character_changed_opens_nothing) {
        const struct scene *scene = set_scene(NULL);
        const char *const malformed[] = { NULL, "", "junk", format("%.20s", scene->token),
                                          format("%s%070000d", scene->token, 0) };

        for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
                ASSERT_IMPORT_FAILS(scene->c, malformed[i], -EINVAL, "token");
                ASSERT_FAILS(shmc_revoke(scene->c, malformed[i]), -EINVAL, "token");
        }
        for (size_t i = 0; scene->token[i]; i++) {
                struct scene wrong = *scene;
                char *token = format("%s", scene->token);
                int r;

                token[i] = token[i] == 'a' ? 'q' : 'a';
                wrong.token = token;
                r = try_import(&wrong, NULL);
                ASSERT(r == -ESTALE || r == -EINVAL, "character %zu gave %s", i, errno_name(r));
                ASSERT_EQ(shmc_revoke(scene->c, token), r);
        }
}

TEST(batch_of_exports_has_one_connection) {
        const struct scene *scene = set_scene(NULL);
        shmc *other = CONNECT();
        shmc_buffer *buffers[] = { scene->b, IMPORT(other, scene->token) };
        char tokens[2][SHMC_TOKEN_MAX];

        ASSERT_FAILS(shmc_export_many(2, buffers, SHMC_OPTIONS(export, .flags = SHMC_HOLD), tokens),
                     -EINVAL, "connection");
        shmc_release(buffers[1]);
        ASSERT_OK(shmc_sync(other));
        shmc_disconnect(other);
}

TEST(local_device_needs_a_mapped_buffer) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *mapped = ALLOC(c, 1), *unmapped = ALLOC(c, 1, .flags = SHMC_NO_MAP);

        ASSERT_EQ(shmc_buffer_local_device(mapped), 0);
        ASSERT_FAILS(shmc_buffer_local_device(unmapped), -EINVAL, "is not mapped");
        ASSERT_FAILS(shmc_buffer_local_device(NULL), -EINVAL, "NULL");
        shmc_release(mapped);
        shmc_release(unmapped);
        shmc_disconnect(c);
}
