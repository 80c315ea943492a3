package scan

import (
	"encoding/base64"
	"path"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

const (
	maxDetail = 512
	maxPath   = 4096
	// mark stands for the error's own words in the patterns below.
	mark = "\x00"
)

// shape is one way to word a failure. Its groups are the path and the call.
type shape struct{ who, pattern string }

// The first shape that fits a line is used.
var shapes = []shape{
	{"Node", `E[A-Z]+: \x00, (?P<call>\w+)(?: (?:'.*' -> )?'(?P<path>.*?)'(?:$|[\s"\\,]))?`},
	{"Python", `\[Errno \d+\] \x00(?:: (?:.* -> )?(?:\w+\()?b?(?:'(?P<path>[^']*)'|"(?P<path>[^"]*)"))?`},
	{"Ruby", `\x00 @ \w+ - (?P<path>.*) \(Errno::`},
	{"strace", `(?P<call>\w+)\((?:.*"(?P<path>[^"]*)")?[^"]*\) += -1 E[A-Z]+ \(\x00\)`},
	{"nginx", `(?P<call>\w+)\(\) (?:"[^"]*" to )?"(?P<path>[^"]+)" failed \(\d+: \x00\)`},
	{"mv across devices", ` to (?:'(?P<path>[^']+)'|‘(?P<path>[^’]+)’); unable to remove target: \x00`},
	{"any, with the path last", "\\x00 ?: ?(?:'(?P<path>[^']+)'|`(?P<path>[^`']+)[`']|\"(?P<path>[^\"]+)\"|(?P<path>\\.*/\\S+)$)"},
	{"any, in backticks", "`(?P<path>[^`']+)[`'](?: for \\w+)?(?:: |, | \\()\\x00"},
	{"Java", `Exception: (?P<path>.+) \(\x00\)`},
	{"zsh", `zsh(?::\d+)?: \x00: (?P<path>.+)`},
	{"Go, with two paths", `\b(?P<call>rename|link|symlink) [^\s'"‘]\S* (?P<path>[^\s'"‘]\S*): \x00`},
	{"coreutils and git, quoting", `(?:'(?P<path>[^']+)'|‘(?P<path>[^’]+)’|"(?P<path>[^"]+)")(?: for \w+)?: \x00`},
	{"dash, BusyBox, sed, git and ld", `(?:cannot|can't|could not|couldn't|[uU]nable to|[fF]ailed to) ` +
		`(?:create|open|rename|remove|lock|write|unlink|edit|append to)(?: (?:temporary|config|output|file|directory|to))* (?P<path>[^:]+): \x00`},
	{"tar", `tar: (?P<path>.+?): Cannot [^:]+: \x00`},
	{"Go", `(?:^|[:"=] ?|\d )(?P<call>open|openat|mkdir|mkdirat|remove|unlinkat|chmod|chown|lchown|chtimes|truncate|write) (?P<path>[^:]+): \x00`},
	{"bash, tee and perror", `: (?P<path>[^:\s]+|\.*/[^:]+): \x00`},
	{"any, with no path", `(?:: |\()\x00`},
}

// escapeCalls are the words by which programs say that a call was refused.
var escapeCalls = map[string]string{
	"mount": "mount", "umount": "umount2", "unmount": "umount2", "pivot_root": "pivot_root", "chroot": "chroot",
	"unshare": "unshare", "namespace": "unshare", "nsenter": "setns", "setns": "setns", "clone3": "clone3",
	"insmod": "init_module", "modprobe": "init_module", "rmmod": "delete_module", "init_module": "init_module",
	"bpf": "bpf", "bpftool": "bpf", "keyctl": "keyctl", "add_key": "add_key", "ptrace": "ptrace", "mknod": "mknod",
	"open_by_handle_at": "open_by_handle_at", "swapon": "swapon", "sethostname": "sethostname", "reboot": "reboot",
}

type patterns struct {
	shapes                 []*regexp.Regexp
	styling, signal, words *regexp.Regexp
	reading, idMap         *regexp.Regexp
}

var compiled = sync.OnceValue(func() (p patterns) {
	for _, s := range shapes {
		p.shapes = append(p.shapes, regexp.MustCompile(s.pattern))
	}
	p.styling = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|\x00`)
	p.signal = regexp.MustCompile(`(?:^|: |\d +)\x00(?:$| +\(core dumped\)|  )`)
	p.reading = regexp.MustCompile(`^(?:\S*/)?(?:ls|cat|find|stat|du|grep|rg|head|tail|wc|less|file|readlink|tree): |` +
		`(?:cannot|can't|unable to) (?:access|stat|statx|read|open directory) | for reading: `)
	p.idMap = regexp.MustCompile(`\b[ug]id[ _]map`)
	// Quoted text and paths are matched too, so that no word is taken from them.
	p.words = regexp.MustCompile(`\B'[^']*'|‘[^’]*’|"[^"\s]*"|[\w./-]+`)
	return p
})

// refusal reads a line that holds a phrase, and returns nil if it is only prose
// or an everyday error.
func refusal(line string) *audit.Event {
	line = strings.TrimSpace(compiled().styling.ReplaceAllString(line, ""))
	marked, errno := markPhrase(line)
	if marked == "" {
		return nil
	}
	e := &audit.Event{Kind: audit.SyscallBlocked, Severity: audit.Warning, Errno: errno, Detail: text.Cut(line, maxDetail)}
	if errno == killed {
		e.Errno = ""
		if compiled().signal.MatchString(marked) {
			return e
		}
		return nil
	}
	file, call, fits := dissect(marked)
	escape := escapeCall(marked)
	switch {
	case !fits:
		return nil
	case escape != "" && (errno == forbidden || errno == denied):
		e.Syscall = escape
		return e
	case errno == forbidden && file != "" && compiled().reading.MatchString(marked):
		return nil
	case errno == forbidden && file == "":
		e.Syscall = call
		return e
	case errno == denied, errno != readOnly && (file == "" || escape != "" || strings.HasPrefix(file, "/dev/")):
		return nil
	}
	e.Kind, e.Path, e.Syscall = audit.WriteBlocked, text.Cut(file, maxPath), call
	if !utf8.ValidString(e.Path) {
		e.PathB64 = base64.StdEncoding.EncodeToString([]byte(e.Path))
	}
	return e
}

// markPhrase replaces the error's words by mark, and drops what is too far from
// them to matter, which bounds the work on a long line.
func markPhrase(line string) (marked, errno string) {
	at, found := findPhrase([]byte(line))
	if found == nil {
		return "", ""
	}
	for _, wording := range found.wordings {
		start := at - strings.Index(wording, found.core)
		if end := start + len(wording); start >= 0 && end <= len(line) && strings.EqualFold(line[start:end], wording) {
			return line[max(start-2*maxPath, 0):start] + mark + line[end:min(end+2*maxPath, len(line))], found.errno
		}
	}
	return "", ""
}

func dissect(marked string) (file, call string, fits bool) {
	for _, shape := range compiled().shapes {
		groups := shape.FindStringSubmatch(marked)
		for i, group := range groups {
			switch name := shape.SubexpNames()[i]; {
			case name == "path" && group != "":
				file = group
			case name == "call":
				call = group
			}
		}
		if groups != nil {
			return file, call, true
		}
	}
	return "", "", false
}

// escapeCall looks before the error's words for a call, or a program that makes one.
func escapeCall(marked string) string {
	before, _, _ := strings.Cut(marked, mark)
	for i, word := range compiled().words.FindAllString(before, -1) {
		if i == 0 {
			word = path.Base(word)
		}
		if call := escapeCalls[word]; call != "" {
			return call
		}
	}
	// Mapping ids is the second step of making a user namespace.
	if compiled().idMap.MatchString(before) {
		return "unshare"
	}
	return ""
}
