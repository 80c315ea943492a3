package audittext

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// User is not yet safe to show.
func User(u *audit.User) string {
	var notes []string
	if u.UID != nil {
		notes = append(notes, fmt.Sprint("uid ", *u.UID))
	}
	if u.Via != "" {
		notes = append(notes, "through "+u.Via)
	}
	name := cmp.Or(u.Name, "a user with no name")
	if len(notes) == 0 {
		return name
	}
	return name + " (" + strings.Join(notes, ", ") + ")"
}

// Line is one line of an account. Its words are not yet safe to show.
type Line struct{ Label, Words string }

// Policy gives a short account of a whole policy: where it came from, and what it opens.
func Policy(p *audit.Policy) (lines []Line) {
	for _, file := range p.Files {
		lines = append(lines, Line{string(file.Role), PolicyFile(file)})
	}
	add := func(label string, parts ...string) {
		if parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" }); len(parts) > 0 {
			lines = append(lines, Line{label, strings.Join(parts, "; ")})
		}
	}
	some := func(lead, key string) string { return phrase(lead, few(p.Values(key))) }
	set := func(key, words string) string {
		if len(p.Values(key)) == 0 {
			return ""
		}
		return words
	}
	add("paths", fmt.Sprintf("%s to protect, %d to hide", text.Count(len(p.Values("protect")), "rule"), len(p.Values("hide"))), some("unprotected: ", "unprotect"))
	add("mounts", some("", "mounts"), some("devices: ", "devices"))
	add("network", some("", "network.mode")+some(" to ", "network.allow"), routes(p), set("network.ask", "asks for others"), some("publishes ", "network.publish"))
	add("git", some("remote ", "git.remote"), some("branches ", "git.branches"), set("git.sign", "signs"))
	add("keys", some("credentials: ", "credentials"), some("secrets: ", "secrets"))
	add("services", some("", "services"))
	add("calls", some("allowed: ", "seccomp.allow"), some("denied: ", "seccomp.deny"))
	add("limits", memory(p), some("cpus ", "limits.cpus"), some("pids ", "limits.pids"), some("timeout ", "limits.timeout"),
		some("tokens ", "limits.tokens"), set("undo.disabled", "no undo"))
	return lines
}

// PolicyFile leaves out the role. It is not yet safe to show.
func PolicyFile(f audit.PolicyFile) string {
	words := f.Path + phrase(", sha256 ", short(f.Digest))
	if f.Role == audit.DroppedFile {
		words += ": its rules did not apply, since -f named another file"
	}
	return words
}

func routes(p *audit.Policy) string {
	var upstreams []string
	for _, s := range p.Settings {
		if strings.HasPrefix(s.Key, "network.routes.") && strings.HasSuffix(s.Key, ".upstream") {
			upstreams = append(upstreams, s.Values...)
		}
	}
	slices.Sort(upstreams)
	return phrase("models at ", few(slices.Compact(upstreams)))
}

func memory(p *audit.Policy) string {
	size, err := strconv.ParseInt(strings.Join(p.Values("limits.memory"), ""), 10, 64)
	if err != nil {
		return ""
	}
	return "memory " + text.Bytes(size)
}

func few(values []string) string {
	const shown = 6
	if len(values) <= shown {
		return strings.Join(values, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(values[:shown], ", "), len(values)-shown)
}

func policyChange(c *audit.PolicyChange) []string {
	words := slices.Concat([]string{c.Action}, c.Hosts, c.Mounts)
	for _, port := range c.Publish {
		words = append(words, fmt.Sprint("port ", port))
		if inUnit := cmp.Or(c.Ports[port], port); inUnit != port {
			words[len(words)-1] += fmt.Sprint(":", inUnit)
		}
	}
	words = append(words, phrase("remote ", c.Remote), phrase("branches ", strings.Join(c.Branches, " ")))
	words = append(words, phrase("credential ", strings.Join(c.Credentials, ", ")), phrase("unprotect ", strings.Join(c.Unprotect, ", ")))
	if c.Sign {
		words = append(words, "signing")
	}
	if c.Saved {
		words = append(words, "(saved)")
	}
	return words
}
