# SPDX-License-Identifier: MIT
dist_doc_DATA = \
	README.md \
	docs/ascend.md \
	docs/design.md \
	docs/guarantees.md \
	docs/guards.md \
	docs/models.md \
	docs/performance.md \
	docs/testing.md
