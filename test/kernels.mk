# "make test-kernels" runs some end-to-end tests on Debian's own kernels, under
# QEMU's software emulation. Each guest takes several minutes, so "make test" leaves them out.
SHORT_TESTS := TestTheBrokerHasNoMoreRightsThanTheUnit/rootless|TestMountsCannotBeUndone/rootless|TestASilentGrandchildIsWitnessed/sudo
KERNEL_TESTS ?= TestAnAbsentProtectedNameNeverExists/rootless|TestASilentGrandchildIsWitnessed/sudo|TestAUnitStaysUnderItsCallersCgroup|$\
	TestACallThatBlocksHoldsUpNoOther|TestOpenat2WorksUnderEveryGuard|$\
	TestTheBrokerHasNoMoreRightsThanTheUnit|TestMountsCannotBeUndone|TestAUnitHasNoPrivilege|TestLimits|$\
	TestAUnitIsBoundedByDefault|TestRootlessUnitsEachHaveTheirOwnLimitOnProcesses|TestASpareTaskIsBlankAndServesOneUnit
GUEST_PACKAGES := base-files base-passwd bash dash coreutils findutils grep sed mawk util-linux mount libc-bin \
	busybox-static containerd runc git python3 systemd

.PHONY: test-kernels test-kernel-short guest-6.1 guest-6.12 guest-arm64
test-kernels: guest-6.1 guest-6.12 guest-arm64

test-kernel-short:
	@$(MAKE) --no-print-directory guest-6.1 KERNEL_TESTS='$(SHORT_TESTS)'

guest-6.1: tests-amd64 build/guests/amd64/linux-image-amd64
	test/kernels/boot amd64 $(word 2,$^) bare '$(KERNEL_TESTS)'

guest-6.12: tests-amd64 build/guests/amd64/linux-image-6.12-amd64
	test/kernels/boot amd64 $(word 2,$^) systemd '$(KERNEL_TESTS)|TestUnderSystemd'

guest-arm64: tests-arm64 build/guests/arm64/linux-image-arm64
	test/kernels/boot arm64 $(word 2,$^) bare '$(KERNEL_TESTS)'

tests-%: build-%
	@$(NEED) busybox-static=/usr/share/doc/busybox-static xz-utils=xz \
		$(if $(filter arm64,$*),qemu-system-arm=qemu-system-aarch64,qemu-system-x86=qemu-system-x86_64)
	$(call go-for,$*) test -trimpath -tags netgo,osusergo,systemd $(LINK) -c -o build/$*/e2e.test ./test/e2e

build/guests/%:
	tools/unpack-packages $(*D) $@ $(*F) $(GUEST_PACKAGES)
