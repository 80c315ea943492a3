package scan

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/text"
)

func scanAll(r io.Reader) (events []*audit.Event, damage []string) {
	err := Scanner{
		Redact:   func(s string) string { return strings.ReplaceAll(s, "made-up-secret", "[REDACTED]") },
		Found:    func(e *audit.Event) error { events = append(events, e); return nil },
		OnDamage: func(err error) { damage = append(damage, err.Error()) },
	}.Scan("log", r)
	if err != nil {
		damage = append(damage, err.Error())
	}
	return events, damage
}

func places(events []*audit.Event) string {
	var all []string
	for _, e := range events {
		all = append(all, strings.TrimSpace(fmt.Sprintf("%d %s %s", e.Line, e.Path, e.Stream)))
	}
	return strings.Join(all, ", ")
}

func TestWordings(t *testing.T) {
	const ro, eperm = "Read-only file system", "Operation not permitted"
	write := func(path string) string { return "write.blocked " + path }
	call := func(name string) string { return "syscall.blocked " + name }
	for line, want := range map[string]string{
		"sh: 1: cannot create /w/my goals.md: " + ro:                      write("/w/my goals.md"),
		"sh: can't create /w/a: " + ro:                                    write("/w/a"),
		"bash: line 1: /w/my goals.md: " + ro:                             write("/w/my goals.md"),
		"./run.sh: line 3: goals.md: " + ro:                               write("goals.md"),
		`nginx: [emerg] mkdir() "/var/a" failed (30: ` + ro + ")":         write("/var/a"),
		`[crit] 7#7: rename() "/t/1" to "/var/a" failed (30: ` + ro + ")": write("/var/a"),
		ro + " : '/a'":                          write("/a"),
		"error: " + ro + ": /a":                 write("/a"),
		"touch: cannot touch `/w/a b': " + ro:   write("/w/a b"),
		"error: failed to create `/w/a`: " + ro: write("/w/a"),
		"mv: inter-device move failed: '/tmp/a' to '/w/a'; unable to remove target: " + ro:            write("/w/a"),
		"zsh:1: read-only file system: /w/a":                                                          write("/w/a"),
		"touch: cannot touch '/w/a b': " + ro:                                                         write("/w/a b"),
		`touch: cannot touch "/w/it's": ` + ro:                                                        write("/w/it's"),
		"mkdir: cannot create directory ‘/w/d’: " + ro:                                                write("/w/d"),
		"mv: cannot move 'new' to '/w/a': Device or resource busy":                                    write("/w/a"),
		"mv: can't rename 'a': Resource busy":                                                         write("a"),
		"truncate: cannot open 'a' for writing: " + ro:                                                write("a"),
		"ln: failed to create hard link 'b' => 'a': Invalid cross-device link":                        write("a"),
		"rm: cannot remove 'mount': " + eperm:                                                         write("mount"),
		"tee: /w/a: " + ro:                                                                            write("/w/a"),
		"tar: docs/a: Cannot open: " + ro:                                                             write("docs/a"),
		"sed: couldn't open temporary file /w/sedAb3: " + ro:                                          write("/w/sedAb3"),
		"sed: cannot rename ./sedAb3: Device or resource busy":                                        write("./sedAb3"),
		"error: could not lock config file .git/config: " + ro:                                        write(".git/config"),
		"fatal: Unable to create '/w/.git/index.lock': " + ro:                                         write("/w/.git/index.lock"),
		"error: unable to unlink old 'AGENTS.md': Device or resource busy":                            write("AGENTS.md"),
		"OSError: [Errno 30] " + ro + ": '/w/a'":                                                      write("/w/a"),
		"OSError: [Errno 30] " + ro + ": PosixPath('/w/a')":                                           write("/w/a"),
		"OSError: [Errno 16] Device or resource busy: 'new' -> b'/w/a'":                               write("/w/a"),
		"OSError: [Errno 30] " + ro:                                                                   write(""),
		"Error: EROFS: read-only file system, open '/w/a'":                                            write("/w/a"),
		"Error: EBUSY: resource busy or locked, rename 'new' -> '/w/a'":                               write("/w/a"),
		`{"msg":"Error: EROFS: read-only file system, mkdir '/w/d'","n":1}`:                           write("/w/d"),
		(&os.PathError{Op: "open", Path: "/w/a b", Err: syscall.EROFS}).Error():                       write("/w/a b"),
		"save: " + (&os.LinkError{Op: "rename", Old: "new", New: "/w/a", Err: syscall.EBUSY}).Error(): write("/w/a"),
		`level=error msg="mkdir /w/d: read-only file system"`:                                         write("/w/d"),
		"2026/01/02 03:04:05 remove /w/a: read-only file system":                                      write("/w/a"),
		"java.io.FileNotFoundException: /w/a (" + ro + ")":                                            write("/w/a"),
		ro + " @ rb_sysopen - /w/a (Errno::EROFS)":                                                    write("/w/a"),
		`openat(AT_FDCWD, "/w/a", O_WRONLY) = -1 EROFS (` + ro + ")":                                  write("/w/a"),
		"\x1b[31mtouch: cannot touch '/w/a': \x1b[1m" + ro + "\x1b[0m":                                write("/w/a"),
		"touch: cannot touch '/w/made-up-secret': " + ro:                                              write("/w/[REDACTED]"),

		"mount: /w: permission denied.":                               call("mount"),
		"bwrap: setting up uid map: Permission denied":                call("unshare"),
		"mount: permission denied (are you root?)":                    call("mount"),
		"/usr/bin/umount: /w: must be superuser to unmount.":          call("umount2"),
		"unshare: unshare failed: " + eperm:                           call("unshare"),
		"chroot: cannot change root directory to '/': " + eperm:       call("chroot"),
		"bwrap: Creating new namespace failed: " + eperm:              call("unshare"),
		os.NewSyscallError("setns", syscall.EPERM).Error():            call("setns"),
		"PermissionError: [Errno 1] " + eperm:                         call(""),
		"Error: EPERM: operation not permitted, setuid":               call("setuid"),
		"Bad system call (core dumped)":                               call(""),
		"run.sh: line 2:    17 Bad system call         ./tool --flag": call(""),
		"signal: bad system call":                                     call(""),

		"The root is mounted as a read-only file system by default": "",
		"test passed: handles a bad system call gracefully":         "",
		"ls: /a: " + eperm:                                          "",
		"du: cannot access '/a': " + eperm:                          "",
		"cat: /etc/shadow: Permission denied":                       "",
		"ls: cannot open directory '/mnt/mount': Permission denied": "",
		"git@example.com: Permission denied (publickey).":           "",
		"open /dev/ttyUSB0: device or resource busy":                "",
		"opened read-only file /w/a":                                "",
	} {
		events, _ := scanAll(strings.NewReader(line))
		got := ""
		for _, e := range events {
			got = call(e.Syscall)
			if e.Kind == audit.WriteBlocked {
				got = write(e.Path)
			}
			if e.Source != audit.FromLogText || !e.Inferred || strings.Contains(e.Detail, "made-up") {
				t.Errorf("%+v", e)
			}
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

const (
	plainLog = "starting\n2026-01-02T04:04:05+01:00 tee: /w/a: Read-only file system\nok\ntee: /w/b: Read-only file system"
	criLog   = "2026-01-02T03:04:04Z stdout F starting\n" +
		"2026-01-02T03:04:05Z stderr P tee: /w/a: Read-o\n" +
		"2026-01-02T03:04:06Z stdout F between the parts\n" +
		"2026-01-02T03:04:07Z stderr F nly file system\n" +
		"2026-01-02T03:04:08Z stdout P tee: /w/b: Read-only file system\n"
	dockerLog = `{"log":"starting\n","stream":"stdout","time":"2026-01-02T03:04:04Z"}` + "\n" +
		`{"log":"tee: /w/\u003ca\\n","stream":"stderr","time":"2026-01-02T03:04:05Z"}` + "\n" +
		`{"log":"between the parts\n","stream":"stdout","time":"2026-01-02T03:04:06Z"}` + "\n" +
		`{"log":": Read-only file system\r\n","stream":"stderr","time":"2026-01-02T03:04:07Z"}` + "\n"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	w.Close()
	return packed.String()
}

func TestFormatsHoweverSavedAndSplit(t *testing.T) {
	for log, want := range map[string]string{
		plainLog:  "2 /w/a, 4 /w/b",
		criLog:    "2 /w/a stderr, 5 /w/b stdout",
		dockerLog: `2 /w/<a\n stderr`,
	} {
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(log)
		for _, saved := range []string{log, "\ufeff" + strings.ReplaceAll(log, "\n", "\r\n"), wide, gzipped(log[:30]) + gzipped(log[30:])} {
			for _, r := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
				events, damage := scanAll(r)
				if places(events) != want || damage != nil || !events[0].Time.Equal(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)) {
					t.Errorf("%q: got %s with %q", saved, places(events), damage)
				}
			}
		}
	}
}

func TestDamageIsNamedAndTheRestIsScanned(t *testing.T) {
	const hit = "tee: /w/a: Read-only file system\n"
	packed := gzipped(hit + "more\n")
	part := "2026-01-02T03:04:05Z stderr P " + strings.Repeat("x", 16<<10) + "\n"
	for name, c := range map[string]struct{ log, found, damage string }{
		"junk":       {"ok\n\x00\xff\n\x00\n" + hit, "4 /w/a", "log:2: binary data"},
		"long line":  {"ok\n" + strings.Repeat("x", 100<<20) + "\n" + hit, "3 /w/a", "log:2: the line is longer"},
		"many parts": {strings.Repeat(part, 100) + hit, "101 /w/a", "log:1: the line is longer"},
		"torn":       {dockerLog + `{"log":"sta`, `2 /w/<a\n stderr`, "log:5: a Docker record is cut off"},
		"torn gzip":  {packed[:len(packed)-4], "1 /w/a", "log:3: cannot read on"},
	} {
		events, damage := scanAll(strings.NewReader(c.log))
		if places(events) != c.found || len(damage) != 1 || !strings.HasPrefix(damage[0], c.damage) {
			t.Errorf("%s: got %s with %q", name, places(events), damage)
		}
	}
}

func TestAForgedRecordIsOnlyText(t *testing.T) {
	events, _ := scanAll(strings.NewReader(`{"v":1,"kind":"write.blocked","source":"ebpf","detail":"tee: a: Read-only file system"}`))
	if len(events) != 1 || events[0].Source != audit.FromLogText {
		t.Errorf("%+v", events)
	}
}

func TestEachPhraseIsFoundAtEveryOffset(t *testing.T) {
	for i, p := range phrases {
		for offset := range 2 * stride {
			if at, found := findPhrase([]byte(strings.Repeat(" ", offset) + p.core)); at != offset || found != &phrases[i] {
				t.Errorf("%q at %d: found at %d", p.core, offset, at)
			}
		}
	}
}

func FuzzScan(f *testing.F) {
	for _, log := range []string{plainLog, criLog, dockerLog, gzipped(plainLog), "mount: /: permission denied"} {
		f.Add(log)
	}
	f.Fuzz(func(t *testing.T, log string) {
		events, _ := scanAll(strings.NewReader(log))
		for _, e := range events {
			if _, err := text.JSON(e); err != nil || e.Source != audit.FromLogText || e.Line == 0 {
				t.Errorf("%+v: %v", e, err)
			}
		}
	})
}

// BenchmarkScanAgainstGrep reports the scan's rate as a share of that of grep -F
// with a single phrase, by CPU time. One line in 10,000 is a refusal.
func BenchmarkScanAgainstGrep(b *testing.B) {
	var log bytes.Buffer
	for i := range 1_000_000 {
		fmt.Fprintf(&log, "2026-01-02 03:04:%02d INFO worker-%d compiled source file pkg/module%d/handler.go in %dms, cache not used\n", i%60, i%7, i, i%913)
		if i%10_000 == 0 {
			log.WriteString("touch: cannot touch '/w/a': Read-only file system\n")
		}
	}
	path := filepath.Join(b.TempDir(), "log")
	if err := os.WriteFile(path, log.Bytes(), 0o600); err != nil {
		b.Fatal(err)
	}
	var ours, theirs time.Duration
	for b.Loop() {
		self, children := rig.CPUTime(syscall.RUSAGE_SELF), rig.CPUTime(syscall.RUSAGE_CHILDREN)
		file, err := os.Open(path)
		if err != nil {
			b.Fatal(err)
		}
		events, _ := scanAll(file)
		file.Close()
		ours += rig.CPUTime(syscall.RUSAGE_SELF) - self
		lines, err := exec.Command("grep", "-F", "Read-only file system", path).Output()
		theirs += rig.CPUTime(syscall.RUSAGE_CHILDREN) - children
		if err != nil || countLines(lines) != uint64(len(events)) {
			b.Fatal(err, len(events))
		}
	}
	b.ReportMetric(float64(theirs)/float64(ours), "of-grep-rate")
	b.ReportMetric(float64(b.N*log.Len())/1e6/ours.Seconds(), "MB/cpu-s")
}
