# SPDX-License-Identifier: MIT
EXTRA_DIST += \
	kubernetes/Containerfile \
	kubernetes/chart/Chart.yaml \
	kubernetes/chart/templates/_helpers.tpl \
	kubernetes/chart/templates/account.yaml \
	kubernetes/chart/templates/config.yaml \
	kubernetes/chart/templates/driver.yaml \
	kubernetes/chart/templates/front.yaml \
	kubernetes/chart/templates/keeper.yaml \
	kubernetes/chart/templates/metrics.yaml \
	kubernetes/chart/values.schema.json \
	kubernetes/chart/values.yaml \
	kubernetes/driver/shmd_csi/__init__.py \
	kubernetes/driver/shmd_csi/__main__.py \
	kubernetes/driver/shmd_csi/cluster.py \
	kubernetes/driver/shmd_csi/driver.py \
	kubernetes/driver/shmd_csi/metrics.py \
	kubernetes/driver/shmd_csi/protobuf.py \
	kubernetes/driver/shmd_csi/shmctl.py \
	kubernetes/driver/shmd_csi/tenants.py \
	kubernetes/driver/shmd_csi/volumes.py
