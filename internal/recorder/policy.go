package recorder

import (
	"slices"
	"strings"

	"agent-supervisor/audit"
)

const (
	// maxValue is above what a pattern or a path can have.
	maxValue = 16 << 10
	// A setting stays within policyRoom, even if every byte is escaped.
	maxSetting = 32 << 10
	// policyRoom leaves half a line to the rest of unit.start.
	policyRoom = 512 << 10
)

// policy returns a copy that is fit for the log, with its digest.
func (s scrubber) policy(p *audit.Policy) *audit.Policy {
	clean := &audit.Policy{Files: slices.Clone(p.Files)}
	for i, file := range p.Files {
		clean.Files[i].Path = s.valid(file.Path, maxPath)
	}
	for _, setting := range p.Settings {
		key, origin, size := s.valid(setting.Key, maxText), s.valid(setting.Origin, maxValue), maxSetting
		for _, value := range setting.Values {
			if size >= maxSetting {
				clean.Settings, size = append(clean.Settings, audit.Setting{Key: key, Origin: origin}), 0
			}
			value = s.valid(value, maxValue)
			last := &clean.Settings[len(clean.Settings)-1]
			last.Values, size = append(last.Values, value), size+encodedSize(value)
		}
	}
	clean.Digest = clean.Sum()
	return clean
}

// valid is text that reads back from JSON as it is, and so with the same digest.
func (s scrubber) valid(words string, limit int) string {
	return strings.ToValidUTF8(s.text(words, limit), "\uFFFD")
}

// writeStart writes unit.start, and then the settings for which that has no room.
func (l *Log) writeStart(e audit.Event) {
	var rest []audit.Setting
	if p := e.Start.Policy; p != nil {
		p.Settings, rest = oneRecord(p.Settings)
		p.More = len(rest)
	}
	l.write(e)
	for len(rest) > 0 {
		next := audit.Event{Kind: audit.PolicyContinued, Severity: audit.Info, Time: e.Time}
		next.Settings, rest = oneRecord(rest)
		l.write(next)
	}
}

// oneRecord takes as many settings as a record has room for, and at least one.
func oneRecord(all []audit.Setting) (taken, rest []audit.Setting) {
	size := 0
	for i, s := range all {
		size += len(`{"key":,"values":[],"origin":}`) + encodedSize(s.Key) + encodedSize(s.Origin)
		for _, value := range s.Values {
			size += encodedSize(value)
		}
		if size > policyRoom && i > 0 {
			return all[:i], all[i:]
		}
	}
	return all, nil
}

// encodedSize is the most that a string takes in a list of JSON.
func encodedSize(s string) int {
	size := len(`"",`) + len(s)
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			size += len(`u0000`)
		}
	}
	return size
}
