# SPDX-License-Identifier: MIT
# Not part of "make check": it needs root and, once, the network. See "./run test systemd".
EXTRA_DIST += tests/systemd/boot.sh tests/systemd/inside.sh tests/systemd/make-root.sh
