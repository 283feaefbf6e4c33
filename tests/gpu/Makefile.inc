# SPDX-License-Identifier: MIT
check_PROGRAMS += tests/gpu/test-allocator
TESTS += tests/gpu/test-allocator
tests_gpu_test_allocator_SOURCES = tests/gpu/allocator.c
tests_gpu_test_allocator_LDADD = $(HARNESS_LIBS)

check_PROGRAMS += tests/gpu/test-work
TESTS += tests/gpu/test-work
tests_gpu_test_work_SOURCES = tests/gpu/work.c tests/cuda/fixture.c
tests_gpu_test_work_LDADD = $(HARNESS_LIBS)

check_LTLIBRARIES += tests/gpu/libtorch_cuda.la
tests_gpu_libtorch_cuda_la_SOURCES = tests/gpu/pytorch.c
tests_gpu_libtorch_cuda_la_LDFLAGS = $(sim_ldflags)

# For a real card. client/python/tests/test_gpu_check.py runs what it can without one.
EXTRA_DIST += \
	tests/gpu/bundle.sh \
	tests/gpu/check.py \
	tests/gpu/driver.py \
	tests/gpu/kernel_steps.py \
	tests/gpu/kernels.ptx \
	tests/gpu/model_steps.py \
	tests/gpu/rig.py \
	tests/gpu/stand_in_driver.py \
	tests/gpu/torch_steps.py
