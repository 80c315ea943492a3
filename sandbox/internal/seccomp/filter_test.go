package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"agent-supervisor/policy"
)

func defaultTable(t *testing.T) Table {
	t.Helper()
	table, err := NewTable(policy.Seccomp{}, false)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestEveryNameIsASystemCall(t *testing.T) {
	for name := range defaultTable(t) {
		if _, err := libseccomp.GetSyscallFromName(name); err != nil && recent[name] == 0 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// verdict runs a compiled filter as the kernel would.
func verdict(t *rapid.T, filter []byte, number int, arguments []uint64) uint32 {
	raw := make([]bpf.RawInstruction, len(filter)/8)
	if _, err := binary.Decode(filter, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	program, _ := bpf.Disassemble(raw)
	machine, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	// The first jump compares the architecture. The machine loads big-endian words.
	words := []uint32{uint32(number), raw[1].K, 0, 0}
	for _, argument := range arguments {
		words = append(words, uint32(argument), uint32(argument>>32))
	}
	data, _ := binary.Append(nil, binary.BigEndian, words)
	action, err := machine.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(action)
}

func TestTheFilterAgreesWithTheTable(t *testing.T) {
	table := defaultTable(t)
	plain, plainErr := table.Compile(nil)
	watching, err := table.Compile([]Watch{{Call: "openat", Argument: 2, Unless: []Bits{{Unset: unix.O_WRONLY | creating}}}, {Call: "fchmodat"}, {Call: "ioctl", Argument: 1, Requests: []uint64{unix.FS_IOC_SETFLAGS}}})
	if plainErr != nil || err != nil {
		t.Fatal(plainErr, err)
	}
	telling := []uint64{
		0, 1, 2, 4, 8, 10, 16, 0o644, 0o4755, 0o2755, unix.O_CREAT, unix.O_TMPFILE, unix.O_DIRECTORY,
		unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCGWINSZ, unix.CLONE_NEWUSER, unix.CLONE_VM, lowHalf,
	}
	argument := rapid.Custom(func(t *rapid.T) uint64 {
		return rapid.SampledFrom(telling).Draw(t, "low") ^ rapid.SampledFrom([]uint64{0, 0, 1 << 32, 1 << 31, 1 << 3}).Draw(t, "noise")
	})
	rapid.Check(t, func(t *rapid.T) {
		arguments := rapid.SliceOfN(argument, 6, 6).Draw(t, "arguments")
		for name, r := range table {
			number, ok := Number(name)
			if !ok {
				continue
			}
			if allowed := verdict(t, plain, number, arguments) == unix.SECCOMP_RET_ALLOW; allowed != r.allows(arguments) {
				t.Fatalf("%s: the filter says %t", name, allowed)
			}
			if !r.allows(arguments) && verdict(t, watching, number, arguments) == unix.SECCOMP_RET_ALLOW {
				t.Fatalf("%s: watching it lifts a refusal", name)
			}
		}
	})
}

func TestNoneOfMatchesAllOtherValues(t *testing.T) {
	excluded := []uint64{unix.TIOCSTI, unix.TIOCLINUX}
	r := rule{allow: noneOf(0, excluded...)}
	for _, high := range []uint64{0, 1 << 16, 1 << 31, 1 << 32} {
		for low := range uint64(1 << 16) {
			if value := high | low; r.allows([]uint64{value}) == slices.Contains(excluded, value&lowHalf) {
				t.Fatalf("wrong for %#x", value)
			}
		}
	}
}
