PREFIX ?= /usr/local
ARCHES ?= amd64 arm64

.PHONY: install uninstall dist

# Under sudo existing binaries are not rebuilt: root often has no go on its PATH.
install: $(if $(and $(SUDO_USER),$(wildcard bin/supervisor),$(wildcard bin/supervisor-kube)),,build)
	packaging/install "$(DESTDIR)$(PREFIX)"

uninstall:
	packaging/install --remove "$(DESTDIR)$(PREFIX)"

foreign = $(filter-out $(shell go env GOHOSTARCH),$1)

dist: build $(addprefix kube-for-,$(call foreign,$(ARCHES)))
	set -e; $(foreach arch,$(ARCHES),packaging/dist "$(VERSION)" $(arch) $(if $(call foreign,$(arch)),build/$(arch),bin);)

# The C compiler and libseccomp of another architecture come from Debian.
triple = $(if $(filter arm64,$1),aarch64,x86_64)-linux-gnu
libraries = $(CURDIR)/build/$1/libraries/usr/lib/$(call triple,$1)
# Go's cache does not notice a change in what pkg-config says, so CGO_LDFLAGS says it again.
go-for = $(if $(call foreign,$1),CGO_ENABLED=1 GOARCH=$1 CC=$(call triple,$1)-gcc CGO_LDFLAGS="-L$(call libraries,$1)" \
	PKG_CONFIG_SYSROOT_DIR="$(CURDIR)/build/$1/libraries" PKG_CONFIG_LIBDIR="$(call libraries,$1)/pkgconfig") go

build-%:
	@$(NEED) $(BUILD_PACKAGES) $(if $(call foreign,$*),gcc-$(subst _,-,$(call triple,$*))=$(call triple,$*)-gcc \
		libc6-dev-$*-cross=/usr/$(call triple,$*)/include/stdio.h)
	$(if $(call foreign,$*),test -d build/$*/libraries || tools/unpack-packages $* build/$*/libraries libseccomp-dev)
	$(call go-for,$*) build $(GO_FLAGS) $(LINK) -o build/$*/supervisor ./cmd/supervisor

kube-for-%: build-%
	$(call go-for,$*) build -C $(KUBE) $(GO_FLAGS) $(LINK) -o ../../build/$*/supervisor-kube .
