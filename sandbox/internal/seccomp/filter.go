package seccomp

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"

	"agent-supervisor/policy"
)

// recent names calls that older versions of libseccomp do not know. Their
// numbers are the same on every architecture.
var recent = map[string]int{
	"cachestat": 451, "fchmodat2": 452, "map_shadow_stack": 453, "futex_wake": 454, "futex_wait": 455,
	"futex_requeue": 456, "mseal": 462, "open_tree_attr": 467,
}

// Number returns a call's number, if this architecture has the call.
func Number(name string) (int, bool) {
	if number, ok := recent[name]; ok {
		return number, true
	}
	number, err := libseccomp.GetSyscallFromName(name)
	return int(number), err == nil && number >= 0
}

// rule is what becomes of one call.
type rule struct {
	allow     []condition
	otherwise refusal
	// absent says when the call fails with ENOSYS and no record.
	absent []condition
}

var always = []condition{nil}

func (r rule) allows(arguments []uint64) bool {
	return slices.ContainsFunc(r.allow, func(c condition) bool { return c.holds(arguments) })
}

// Table holds a rule for each call that has one, by name.
type Table map[string]rule

// NewTable adjusts the built-in table as a workload asks. Under a broker a unit
// is told that there is no Landlock: rules of its own would not bind the broker.
func NewTable(p policy.Seccomp, brokered bool) (Table, error) {
	t := Table{}
	set := func(calls string, r rule) {
		for name := range strings.FieldsSeq(calls) {
			t[name] = r
		}
	}
	for _, g := range allowed {
		set(g.calls, rule{allow: always})
	}
	for _, c := range conditionals() {
		set(c.calls, rule{allow: c.when, otherwise: c.otherwise})
	}
	for _, r := range refused {
		set(r.calls, rule{otherwise: r.refusal})
	}
	set(absent, rule{absent: always})
	// libseccomp asks what the kernel supports by loading no filter at all.
	t["seccomp"] = rule{allow: t["seccomp"].allow, otherwise: t["seccomp"].otherwise, absent: []condition{
		{{1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER}, {2, math.MaxUint64, 0}},
	}}
	for _, name := range slices.Concat(p.Allow, p.Deny) {
		if _, err := libseccomp.GetSyscallFromName(name); err != nil && recent[name] == 0 {
			return nil, fmt.Errorf("seccomp: no system call is named %q; see \"man 2 syscalls\"", name)
		}
	}
	for _, name := range p.Allow {
		switch r := t[name]; {
		case r.allow == nil && r.absent != nil:
			return nil, fmt.Errorf("seccomp.allow: %s cannot be allowed: a filter cannot see what it is asked to do", name)
		case r.otherwise.fixed:
			return nil, fmt.Errorf("seccomp.allow: the refusal of %s cannot be lifted: %s", name, r.otherwise.why)
		}
		t[name] = rule{allow: always}
	}
	for _, name := range p.Deny {
		if slices.Contains(strings.Fields(essential.calls+" clone openat ioctl"), name) {
			return nil, fmt.Errorf("seccomp.deny: %s cannot be denied: %s needs it", name, essential.why)
		}
		t[name] = rule{otherwise: denied}
	}
	if brokered {
		set(landlock, rule{absent: always})
	}
	return t, nil
}

// Watch asks to see an allowed call before it goes ahead. With no other field set, that is always.
type Watch struct {
	Call     string
	Argument uint
	// Unless lists the values of the argument with which it goes ahead unseen.
	Unless []Bits
	// Requests asks for only these ioctls.
	Requests []uint64
}

// Bits are the values that have all the bits of Set, and none of Unset.
type Bits struct{ Set, Unset uint64 }

// Fingerprint differs whenever the result of Compile may.
func (t Table) Fingerprint(watches []Watch) []byte {
	major, minor, micro := libseccomp.GetLibraryVersion()
	all := fmt.Append(nil, runtime.GOARCH, major, minor, micro, watches)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		all = append(append(all, name...), ' ')
		// Most calls are simply allowed, and printing a rule is slow.
		if r := t[name]; len(r.allow) != 1 || len(r.allow[0]) > 0 || r.absent != nil {
			all = fmt.Append(all, r)
		}
	}
	return all
}

// Compile returns the filter as classic BPF. Whatever the filter does not
// allow goes to the listener, and fails if there is none.
func (t Table) Compile(watches []Watch) ([]byte, error) {
	t = maps.Clone(t)
	for _, w := range watches {
		// Whether to refuse is decided again, by the listener, from the whole table.
		switch r := t[w.Call]; {
		case r.allow == nil:
		case w.Unless != nil:
			var unseen []condition
			for _, bits := range w.Unless {
				unseen = append(unseen, condition{{w.Argument, bits.Set | bits.Unset, bits.Set}})
			}
			t[w.Call] = rule{allow: unseen}
		case w.Requests != nil:
			t[w.Call] = rule{allow: noneOf(w.Argument, slices.Concat(injections, w.Requests)...)}
		default:
			delete(t, w.Call)
		}
	}
	filter, err := libseccomp.NewFilter(libseccomp.ActNotify)
	if err != nil {
		return nil, fmt.Errorf("create the seccomp filter: %w", err)
	}
	defer filter.Release()
	const binaryTree = 2
	err = errors.Join(filter.SetBadArchAction(libseccomp.ActNotify), filter.SetOptimize(binaryTree))
	for name, r := range t {
		if number, ok := Number(name); ok {
			err = errors.Join(err, add(filter, number, r.allow, libseccomp.ActAllow),
				add(filter, number, r.absent, libseccomp.ActErrno.SetReturnCode(int16(unix.ENOSYS))))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("build the seccomp filter: %w", err)
	}
	return export(filter)
}

func add(filter *libseccomp.ScmpFilter, number int, when []condition, action libseccomp.ScmpAction) error {
	for _, c := range when {
		var comparisons []libseccomp.ScmpCondition
		for _, c := range c {
			comparisons = append(comparisons, libseccomp.ScmpCondition{
				Argument: c.argument, Op: libseccomp.CompareMaskedEqual, Operand1: c.mask, Operand2: c.value,
			})
		}
		if err := filter.AddRuleConditional(libseccomp.ScmpSyscall(number), action, comparisons); err != nil {
			return err
		}
	}
	return nil
}

func export(filter *libseccomp.ScmpFilter) ([]byte, error) {
	fd, err := unix.MemfdCreate("filter", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "filter")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, fmt.Errorf("compile the seccomp filter: %w", err)
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}

// comparison holds when an argument, masked, has a value.
type comparison struct {
	argument    uint
	mask, value uint64
}

// condition holds when all its comparisons do. In a list, any one will do.
type condition []comparison

func (c condition) holds(arguments []uint64) bool {
	return !slices.ContainsFunc(c, func(c comparison) bool { return arguments[c.argument]&c.mask != c.value })
}

func unset(argument uint, bits uint64) []condition {
	return []condition{{{argument, bits, 0}}}
}

func oneOf(argument uint, values ...uint64) []condition {
	var conditions []condition
	for _, value := range values {
		conditions = append(conditions, condition{{argument, lowHalf, value}})
	}
	return conditions
}

// noneOf matches every other int. libseccomp cannot compare one argument
// twice, so this lists the leading bits that none of the values starts with.
func noneOf(argument uint, values ...uint64) []condition {
	var conditions []condition
	for bit := uint64(1) << 31; bit > 0; bit >>= 1 {
		mask := lowHalf &^ (bit - 1)
		for i, value := range values {
			has := func(prefix uint64) func(uint64) bool { return func(v uint64) bool { return v&mask == prefix } }
			if other := (value ^ bit) & mask; !slices.ContainsFunc(values, has(other)) && !slices.ContainsFunc(values[:i], has(value&mask)) {
				conditions = append(conditions, condition{{argument, mask, other}})
			}
		}
	}
	return conditions
}
