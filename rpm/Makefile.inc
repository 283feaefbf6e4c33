# SPDX-License-Identifier: MIT
EXTRA_DIST += \
	rpm/shmd.spec
