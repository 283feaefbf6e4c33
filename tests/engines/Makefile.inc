# SPDX-License-Identifier: MIT
# tests/tools/python-stage.sh --engines runs these.
EXTRA_DIST += \
	tests/engines/checkpoints.py \
	tests/engines/conftest.py \
	tests/engines/methods.py \
	tests/engines/rig.py \
	tests/engines/shim/sitecustomize.py \
	tests/engines/test_loading.py \
	tests/engines/test_memory.py \
	tests/engines/test_serving.py \
	tests/engines/test_updates.py
