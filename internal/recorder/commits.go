package recorder

import (
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
)

const (
	// The first promptRecords of commits are written at once. Later commits wait for the next tick.
	promptRecords = 1000
	// commitsInRecord keeps a record within the length of a line.
	commitsInRecord = 4096
)

// commits are those that the unit has made. Unlike other repeated events, each is named.
type commits struct {
	known     map[string]bool
	unwritten []string
	records   int
}

// Made says whether the unit is on record as the maker of a commit.
func (l *Log) Made(commit string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.commits.known[commit]
}

// addCommits returns how many there was no room for.
func (l *Log) addCommits(ids []string) (lost uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &l.commits
	for _, id := range ids {
		switch {
		case l.closed || c.known[id]:
		case len(c.known) == logfile.MaxCommits:
			lost++
		default:
			c.known[id], c.unwritten = true, append(c.unwritten, id)
		}
	}
	if c.records < promptRecords {
		l.writeCommits()
	}
	return lost
}

func (l *Log) appendCommits(ids []string) {
	if lost := l.addCommits(ids); lost > 0 {
		l.Append(audit.Event{Kind: audit.Gap, Count: lost, Detail: "the unit made more commits than a log names"})
	}
}

func (l *Log) writeCommits() {
	size := l.size
	for ids := range slices.Chunk(l.commits.unwritten, commitsInRecord) {
		l.write(audit.Event{Kind: audit.GitCommitted, Severity: audit.Info, Time: time.Now(), Commits: ids})
		l.commits.records++
	}
	// Commits have a bound of their own, and take no room from a refusal.
	l.commits.unwritten, l.size = nil, size
}
