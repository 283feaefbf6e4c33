# SPDX-License-Identifier: MIT

hal_libhal_la_SOURCES += \
	hal/cuda/abi.h \
	hal/cuda/cards.c hal/cuda/cards.h \
	hal/cuda/driver.c hal/cuda/driver.h \
	hal/cuda/region.c hal/cuda/region.h \
	hal/cuda/ticket.h

hal_libowner_la_SOURCES += \
	hal/cuda/monitor.c hal/cuda/monitor.h \
	hal/cuda/owner.c \
	hal/cuda/slots.c hal/cuda/slots.h

hal_libuser_la_SOURCES += \
	hal/cuda/user.c \
	hal/cuda/work.c hal/cuda/work.h
