# SPDX-License-Identifier: MIT
hal_libowner_la_SOURCES += hal/host/owner.c
hal_libuser_la_SOURCES += hal/host/user.c
