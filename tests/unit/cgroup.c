/* SPDX-License-Identifier: MIT */

/* Reading memory limits, from files that are laid out as the kernel's. */

#include "base/cgroup.h"
#include "tests/support/asserts.h"
#include "tests/support/system.h"

#define NO_LIMIT_1 "9223372036854771712\n"

static void put(const char *cgroup, const char *name, const char *text) {
        write_file(format("%s/%s", make_folder(format("%s/%s", test_folder(), cgroup)), name),
                   text);
}

static void assert_memory(const char *membership, uint64_t limit, uint64_t room,
                          uint64_t tightest) {
        struct cgroup_memory memory;

        put("", "membership", membership);
        memory = cgroup_read_memory(format("%s/membership", test_folder()), test_folder());
        ASSERT_EQ(memory.limit, limit);
        ASSERT_EQ(memory.room, room);
        ASSERT_EQ(memory.tightest, tightest);
}

TEST(no_limit_is_seen_where_there_is_none) {
        put("a", "memory.max", "max\n");
        put("a", "memory.current", "5\n");
        put("memory", "memory.limit_in_bytes", NO_LIMIT_1);
        put("memory", "memory.stat", "hierarchical_memory_limit " NO_LIMIT_1);
        for (const char *const *text = STRINGS("0::/a\n", "0::/\n", "4:memory:/\n", "", ":\n:::");
             *text; text++)
                assert_memory(*text, UINT64_MAX, UINT64_MAX, UINT64_MAX);
}

TEST(version_2_counts_every_ancestor_and_not_what_can_be_reclaimed) {
        put("a.slice", "memory.max", "9000\n");
        put("a.slice", "memory.current", "8900\n");
        put("a.slice", "memory.stat",
            "file 8000\nshmem 7000\ninactive_file 100\nactive_file 20\nslab_reclaimable 3\n");
        put("a.slice/b:c", "memory.max", "max\n");
        put("a.slice/b:c/d", "memory.max", "5000\n");
        put("a.slice/b:c/d", "memory.high", "max\n");
        put("a.slice/b:c/d", "memory.current", "1000\n");
        assert_memory("1:name=systemd:/x\n0::/a.slice/b:c/d\n", 5000, 223, 9000);

        put("a.slice/b:c/d", "memory.high", "900\n");
        assert_memory("0::/a.slice/b:c/d\n", 900, 0, 900);
}

TEST(version_1_has_the_controller_if_it_names_it) {
        put("", "memory.max", "1\n");
        put("memory", "memory.limit_in_bytes", NO_LIMIT_1);
        put("memory/a", "memory.limit_in_bytes", "5000\n");
        put("memory/a", "memory.usage_in_bytes", "4000\n");
        put("memory/a", "memory.stat",
            "inactive_file 1\ntotal_shmem 3000\ntotal_inactive_file 500\ntotal_active_file 60\n");
        assert_memory("0::/\n5:cpu,memory:/a\n3:pids:/b\n", 5000, 1560, 5000);
}

TEST(container_finds_its_limit_at_the_top_of_what_it_has_mounted) {
        put("", "memory.max", "7000\n");
        put("inner", "memory.max", "6000\n");
        assert_memory("0::/\n", 7000, 7000, 7000);
        assert_memory("0::/docker/abc\n", 7000, 7000, 7000);
        assert_memory("0::/docker/abc/inner\n", 6000, 6000, 6000);
        assert_memory("0::/../other\n", UINT64_MAX, UINT64_MAX, UINT64_MAX);

        put("memory", "memory.limit_in_bytes", NO_LIMIT_1);
        put("memory", "memory.usage_in_bytes", "1000\n");
        put("memory", "memory.stat", "cache 0\nhierarchical_memory_limit 3000\n");
        assert_memory("4:memory:/pod/abc\n", 3000, 2000, 3000);
}
