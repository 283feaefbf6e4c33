# SPDX-License-Identifier: MIT
client_shmctl_shmctl_SOURCES += \
	client/shmctl/doctor/accelerators.c \
	client/shmctl/doctor/checks.h \
	client/shmctl/doctor/child.c client/shmctl/doctor/child.h \
	client/shmctl/doctor/configuration.c \
	client/shmctl/doctor/devices.c \
	client/shmctl/doctor/doctor.c \
	client/shmctl/doctor/exam.c client/shmctl/doctor/exam.h \
	client/shmctl/doctor/keeper.c \
	client/shmctl/doctor/limits.c \
	client/shmctl/doctor/namespaces.c \
	client/shmctl/doctor/process.c client/shmctl/doctor/process.h \
	client/shmctl/doctor/sets.c \
	client/shmctl/doctor/socket.c \
	client/shmctl/doctor/units.c
