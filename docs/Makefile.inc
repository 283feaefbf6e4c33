# SPDX-License-Identifier: MIT
# The folder is kept, so that the README's links work.
nobase_dist_doc_DATA = \
	README.md \
	CHANGELOG.md \
	CONTRIBUTING.md \
	docs/ascend.md \
	docs/channels.md \
	docs/containers.md \
	docs/cuda.md \
	docs/design.md \
	docs/guarantees.md \
	docs/guards.md \
	docs/models.md \
	docs/operating.md \
	docs/performance.md \
	docs/performance.svg \
	docs/python.md \
	docs/sharing.md \
	docs/testing.md \
	docs/vllm.md \
	docs/transformers.md
