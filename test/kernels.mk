# "make test-kernels" runs some end-to-end tests on Debian's own kernels, under
# QEMU's software emulation. Each takes several minutes, so "make test" leaves it out.
KERNELS ?= 6.1 6.12
KERNEL_TESTS ?= TestAnAbsentProtectedNameNeverExists|TestACallThatBlocksHoldsUpNoOther|TestOpenat2WorksUnderEveryGuard|$\
	TestTheBrokerHasNoMoreRightsThanTheUnit|TestMountsCannotBeUndone|TestAUnitHasNoPrivilege|TestLimits|$\
	TestAUnitIsBoundedByDefault|TestRootlessUnitsEachHaveTheirOwnLimitOnProcesses|TestAUnitStaysUnderItsCallersCgroup
GUEST := build/kernels

.PHONY: test-kernels
test-kernels: test-tools
	@$(NEED) qemu-system-x86=qemu-system-x86_64 xz-utils=xz
	mkdir -p $(GUEST)
	@$(MAKE) --no-print-directory under-test DEST=$(GUEST)/supervisor
	go test $(GO_FLAGS) -c -o $(GUEST)/e2e.test ./test/e2e
	set -e; for kernel in $(KERNELS); do test/kernels/boot $(GUEST) $$kernel '^($(KERNEL_TESTS))$$'; done
