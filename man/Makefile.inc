# SPDX-License-Identifier: MIT
dist_man1_MANS = man/shmctl.1
dist_man5_MANS = man/shmd.conf.5
dist_man7_MANS = man/shmd-protocol.7
dist_man8_MANS = man/shmd.8
