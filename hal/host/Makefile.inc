# SPDX-License-Identifier: MIT
hal_libowner_la_SOURCES += hal/host/owner.c hal/host/owner.h
hal_libuser_la_SOURCES += hal/host/presence.c hal/host/presence.h hal/host/user.c
hal_libhal_la_SOURCES += hal/host/pages.c hal/host/pages.h
