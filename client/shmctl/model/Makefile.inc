# SPDX-License-Identifier: MIT
noinst_LTLIBRARIES += client/shmctl/model/libreader.la
client_shmctl_model_libreader_la_SOURCES = \
	client/shmctl/memory.c client/shmctl/memory.h \
	client/shmctl/model/choice.c client/shmctl/model/choice.h \
	client/shmctl/model/dtype.c client/shmctl/model/dtype.h \
	client/shmctl/model/folder.c client/shmctl/model/folder.h \
	client/shmctl/model/index.c client/shmctl/model/index.h \
	client/shmctl/model/metadata.c \
	client/shmctl/model/model.c client/shmctl/model/model.h \
	client/shmctl/model/pipeline.c client/shmctl/model/pipeline.h \
	client/shmctl/model/read.c client/shmctl/model/read.h \
	client/shmctl/model/record.c client/shmctl/model/record.h \
	client/shmctl/model/safetensors.c client/shmctl/model/safetensors.h \
	client/shmctl/model/scanner.c client/shmctl/model/scanner.h \
	client/shmctl/model/source.c client/shmctl/model/source.h \
	client/shmctl/model/view.c client/shmctl/model/view.h \
	client/shmctl/model/weights.c client/shmctl/model/weights.h
client_shmctl_model_libreader_la_CFLAGS = $(AM_CFLAGS) $(JANSSON_CFLAGS)
