package findings

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

const (
	// reach allows for the race between a witness and the unit's own complaint.
	reach       = 4096
	excerptLine = 240
)

// styling matches the colours and cursor moves of a program on a terminal.
var styling = text.Regexp(`\x1b\[[0-9;?]*[A-Za-z]`)

func quoteOutput(unit audit.Unit, findings []*Finding) {
	offsets := make([]int64, len(findings))
	for i, f := range findings {
		offsets[i] = f.outputAt
	}
	// Verification reports output that cannot be read; a finding stands without it.
	before, after, _ := logfile.OutputAround(filepath.Join(unit.Dir, logfile.OutputName), offsets, reach)
	for i, f := range findings {
		// Destroyed work is recorded well after the command, so the output there is about something else.
		if f.Kind != audit.WorkDestroyed {
			f.Output = excerpt(string(before[i]), string(after[i]), path.Base(f.Target))
		}
	}
}

// excerpt returns the line nearest to the event that names its target, or else
// the line at the event, with one line on either side.
func excerpt(before, after, target string) []string {
	start := strings.LastIndexByte(before, '\n') + 1
	earlier := lines(before[:start])
	all := slices.Concat(earlier, lines(before[start:]+after))
	at, best := min(len(earlier), len(all)-1), len(all)
	for i, line := range all {
		if distance := max(i-len(earlier), len(earlier)-i); strings.Contains(line, target) && distance <= best {
			at, best = i, distance
		}
	}
	all = slices.Clone(all[max(at-1, 0):min(at+2, len(all))])
	for i, line := range all {
		all[i] = strings.Clone(text.Cut(line, excerptLine))
	}
	return all
}

func lines(output string) []string {
	return strings.FieldsFunc(styling().ReplaceAllString(output, ""), func(r rune) bool { return r == '\n' || r == '\r' })
}
