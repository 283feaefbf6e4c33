# SPDX-License-Identifier: MIT

hal_libhal_la_SOURCES += \
	hal/ascend/abi.h \
	hal/ascend/driver.c hal/ascend/driver.h \
	hal/ascend/process.c hal/ascend/process.h \
	hal/ascend/runtime.c hal/ascend/runtime.h \
	hal/ascend/search.c hal/ascend/search.h \
	hal/ascend/ticket.c hal/ascend/ticket.h

hal_libowner_la_SOURCES += \
	hal/ascend/legacy.c \
	hal/ascend/owner.c \
	hal/ascend/segment.h \
	hal/ascend/version.c hal/ascend/version.h \
	hal/ascend/vmm.c \
	hal/ascend/whitelist.c hal/ascend/whitelist.h

hal_libuser_la_SOURCES += \
	hal/ascend/import.c hal/ascend/import.h \
	hal/ascend/user.c
