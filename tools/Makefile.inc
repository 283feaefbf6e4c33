# SPDX-License-Identifier: MIT
EXTRA_DIST += \
	run \
	tools/cache.sh \
	tools/cycles.sh \
	tools/debian.sh \
	tools/dependencies.awk \
	tools/image.sh \
	tools/openings.sh \
	tools/package.sh \
	tools/python.sh \
	tools/shipping.sh \
	tools/stages.sh \
	tools/tally.awk \
	tools/tidy.sh \
	tools/with-python.sh
