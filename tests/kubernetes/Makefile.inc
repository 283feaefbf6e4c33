# SPDX-License-Identifier: MIT
# Not part of "make check": see "./run test kubernetes".
EXTRA_DIST += \
	tests/kubernetes/cluster.sh \
	tests/kubernetes/driver.sh \
	tests/kubernetes/node.sh \
	tests/kubernetes/pods.sh \
	tests/kubernetes/scenes.sh \
	tests/kubernetes/test_driver.py \
	tests/kubernetes/values.yaml \
	tests/kubernetes/workload.py
