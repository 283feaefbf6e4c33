# SPDX-License-Identifier: MIT
EXTRA_DIST += \
	tools/cycles.sh \
	tools/dependencies.awk \
	tools/openings.sh
