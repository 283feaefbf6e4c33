# SPDX-License-Identifier: MIT
dist_man1_MANS = man/shmctl.1
dist_man3_MANS = \
	man/libshmclient.3 \
	man/shmc_alloc.3 \
	man/shmc_buffer_address.3 \
	man/shmc_buffer_get_fd.3 \
	man/shmc_channel_acquire.3 \
	man/shmc_channel_open.3 \
	man/shmc_check.3 \
	man/shmc_connect.3 \
	man/shmc_export.3 \
	man/shmc_heap_create.3 \
	man/shmc_import.3 \
	man/shmc_read.3 \
	man/shmc_release.3 \
	man/shmc_set_commit.3 \
	man/shmc_set_find.3 \
	man/shmc_set_open.3 \
	man/shmc_set_suspend.3 \
	man/shmc_torch_alloc.3 \
	man/shmclient.hpp.3
dist_man5_MANS = man/shmd.conf.5
dist_man7_MANS = man/shmd-overview.7 man/shmd-protocol.7
dist_man8_MANS = man/shmd.8

# Prints "PAGE LINK" for each further function in the NAME section of a page.
list_man_links = cd $(srcdir) && $(AWK) 'FNR == 1 { page = FILENAME; sub(/.*\//, "", page) } \
	$$1 == ".Nm" && NF > 1 && $$2 ".3" != page { print page, $$2 ".3" }' $(dist_man3_MANS)

install-data-hook: install-man-links
uninstall-hook: uninstall-man-links
.PHONY: install-man-links uninstall-man-links

install-man-links:
	$(MKDIR_P) '$(DESTDIR)$(man3dir)'
	($(list_man_links)) | while read -r page link; do \
		ln -sf "$$page" '$(DESTDIR)$(man3dir)'/"$$link" || exit; \
	done

uninstall-man-links:
	($(list_man_links)) | while read -r page link; do \
		rm -f '$(DESTDIR)$(man3dir)'/"$$link" || exit; \
	done
