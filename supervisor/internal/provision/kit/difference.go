package kit

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/text"
)

// maxNamed keeps the notice to one short line.
const maxNamed = 3

// Difference is something of the user's tools that is not in a unit as it is on the host.
type Difference struct {
	// Name is short, such as "go (a Snap)". It is empty for what everyone expects
	// to stay outside, such as a login, which then makes no notice.
	Name string
	// Detail says what differs, why, and what to do about it.
	Detail string
}

// Differ notes a difference once.
func (k *Kit) Differ(name, format string, args ...any) {
	d := Difference{text.Line(name), text.Line(fmt.Sprintf(format, args...))}
	if !slices.Contains(k.Differences, d) {
		k.Differences = append(k.Differences, d)
	}
}

// Notice is the one line that tells of all differences. It is empty if there is none to tell of.
func (k *Kit) Notice() string {
	var names []string
	for _, d := range k.Differences {
		if d.Name != "" && !slices.Contains(names, d.Name) {
			names = append(names, d.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	list := strings.Join(names[:min(len(names), maxNamed)], ", ")
	if len(names) > maxNamed {
		list += fmt.Sprintf(" and %d more", len(names)-maxNamed)
	}
	return "not as on the host: " + list + `; see "supervisor explain"`
}

// Details has a line for each difference.
func (k *Kit) Details() (lines []string) {
	for _, d := range k.Differences {
		lines = append(lines, d.Detail)
	}
	return lines
}
