/* SPDX-License-Identifier: MIT */
#include "tests/support/asserts.h"

TEST(sums_stick_instead_of_wrapping) {
        ASSERT_EQ(add_saturating(2, 3), 5);
        ASSERT_EQ(add_saturating(UINT64_MAX - 1, 2), UINT64_MAX);
        ASSERT_EQ(align_up(0, 64), 0);
        ASSERT_EQ(align_up(64, 64), 64);
        ASSERT_EQ(align_up(65, 64), 128);
        ASSERT_EQ(align_up(UINT64_MAX - 63, 64), UINT64_MAX - 63);
        ASSERT_EQ(align_up(UINT64_MAX - 62, 64), UINT64_MAX);
        ASSERT_EQ(align_down(127, 64), 64);
        ASSERT_EQ(usec_until(5, 7), 0);
}

TEST(ranges_cannot_wrap_into_place) {
        ck_assert(range_within(0, 10, 10));
        ck_assert(range_within(10, 0, 10));
        ck_assert(!range_within(11, 0, 10));
        ck_assert(!range_within(1, 10, 10));
        ck_assert(!range_within(2, UINT64_MAX, 10));
        ck_assert(!range_within(UINT64_MAX, 2, 10));
}

TEST(zero_is_no_power_of_two) {
        ck_assert(!is_power_of_two(0));
        ck_assert(!is_power_of_two(96));
        ck_assert(is_power_of_two(1));
        ck_assert(is_power_of_two(UINT64_C(1) << 63));
}
