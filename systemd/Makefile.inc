# SPDX-License-Identifier: MIT
dist_systemdsystemunit_DATA = systemd/shmd.socket
nodist_systemdsystemunit_DATA = systemd/shmd.service systemd/shmd-keeper.service \
	systemd/shmd-loader.service
CLEANFILES += $(nodist_systemdsystemunit_DATA)
EXTRA_DIST += \
	systemd/shmd-keeper.service.in \
	systemd/shmd-loader.service.in \
	systemd/shmd.conf \
	systemd/shmd.service.in \
	systemd/sysusers.conf

# journalctl looks below /usr/local/lib and /usr/lib whatever libdir is.
catalogdir = $(prefix)/lib/systemd/catalog
dist_catalog_DATA = systemd/shmd.catalog

make_unit = $(MKDIR_P) systemd && $(SED) 's|@bindir[@]|$(bindir)|g' $(srcdir)/$@.in >$@.new && mv $@.new $@

systemd/shmd.service: systemd/shmd.service.in Makefile
	$(AM_V_GEN)$(make_unit)
systemd/shmd-keeper.service: systemd/shmd-keeper.service.in Makefile
	$(AM_V_GEN)$(make_unit)
systemd/shmd-loader.service: systemd/shmd-loader.service.in Makefile
	$(AM_V_GEN)$(make_unit)

installed_config = $(DESTDIR)$(sysconfdir)/shmd/shmd.conf

# An administrator's configuration is neither overwritten nor removed.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(sysusersdir)' '$(installed_config).d'
	$(INSTALL_DATA) $(srcdir)/systemd/sysusers.conf '$(DESTDIR)$(sysusersdir)/shmd.conf'
	test -e '$(installed_config)' || test -h '$(installed_config)' || \
		$(INSTALL_DATA) $(srcdir)/systemd/shmd.conf '$(installed_config)'

uninstall-local:
	rm -f '$(DESTDIR)$(sysusersdir)/shmd.conf'
	if cmp -s $(srcdir)/systemd/shmd.conf '$(installed_config)'; then rm '$(installed_config)'; fi
