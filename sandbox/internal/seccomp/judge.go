package seccomp

import (
	"runtime"
	"strconv"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

const x32Bit = 0x40000000

// nativeArch is the kernel's name for the architecture that we are built for.
var nativeArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]

// foreignArch names the others that can make calls on such a machine.
var foreignArch = map[uint32]libseccomp.ScmpArch{
	unix.AUDIT_ARCH_I386: libseccomp.ArchX86, unix.AUDIT_ARCH_ARM: libseccomp.ArchARM, unix.AUDIT_ARCH_X86_64: libseccomp.ArchX32,
}

// namedRule is a call's name, and the rule that applies to it.
type namedRule struct {
	name string
	rule
}

// ruleFor looks a call up by its number, which is slow enough to be worth remembering.
func (t Table) ruleFor(arch uint32, number int32) *namedRule {
	if arch != nativeArch || number > 0 && number&x32Bit != 0 {
		name, _ := nameOf(libseccomp.ScmpSyscall(number), foreignArch[arch])
		return &namedRule{name, rule{otherwise: foreign}}
	}
	name, named := nameOf(libseccomp.ScmpSyscall(number), libseccomp.ArchNative)
	r, listed := t[name]
	if !named {
		r = rule{otherwise: tooNew}
	} else if !listed {
		r = rule{otherwise: unlisted}
	}
	return &namedRule{name, r}
}

func (r refusal) event(call string) audit.Event {
	return audit.Event{
		Kind: audit.SyscallBlocked, Source: audit.FromSeccomp, Severity: r.severity,
		Syscall: call, Rule: r.why, Errno: unix.ErrnoName(r.errno),
	}
}

func nameOf(number libseccomp.ScmpSyscall, arch libseccomp.ScmpArch) (string, bool) {
	// Negative numbers are libseccomp's own stand-ins, not calls.
	if name, err := number.GetNameByArch(arch); err == nil && number >= 0 {
		return name, true
	}
	for name, n := range recent {
		if n == int(number) {
			return name, true
		}
	}
	return strconv.Itoa(int(number)), false
}
