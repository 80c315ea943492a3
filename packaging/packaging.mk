PREFIX ?= /usr/local

.PHONY: install uninstall dist

# Under sudo an existing binary is not rebuilt: root often has no go on its PATH.
install: $(if $(and $(SUDO_USER),$(wildcard bin/supervisor)),,build)
	packaging/install "$(DESTDIR)$(PREFIX)"

uninstall:
	packaging/install --remove "$(DESTDIR)$(PREFIX)"

dist: build
	packaging/dist "$(VERSION)"
