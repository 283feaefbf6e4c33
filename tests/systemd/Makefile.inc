# SPDX-License-Identifier: MIT
# Not part of "make check": it needs root and, once, the network. See "./run test systemd package".
EXTRA_DIST += \
	tests/systemd/boot.sh \
	tests/systemd/cards.sh \
	tests/systemd/common.sh \
	tests/systemd/inside.sh \
	tests/systemd/packages.sh \
	tests/systemd/rpm.sh
