package report

import (
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/text"
)

// The bounds on diffs. One file cannot take all of its unit's room, nor one line all of its file's.
const (
	filesOfADiff = 100
	linesOfAFile = 500
	bytesOfALine = 2 << 10
	bytesOfAFile = 32 << 10
	bytesOfADiff = 256 << 10
	bytesOfAPage = 16 << 20
)

// diff is as much of one unit's changes as the page has room for.
type diff struct {
	// Missing says why there is none.
	Missing string
	Notes   []string
	Files   []fileDiff
	// Omitted counts the files that are not even named.
	Omitted int
	size    int
}

type fileDiff struct {
	Status           changes.Status
	From, Path, Runs string
	Lines            []diffLine
	// Withheld says why there are no lines, or no more.
	Withheld string
	// Omitted counts the lines that found no room.
	Omitted int
	size    int
}

type diffLine struct {
	Class string
	// Text is safe to show.
	Text string
}

var classes = map[changes.Role]string{changes.Header: "muted", changes.Hunk: "hunk", changes.Insertion: "insertion", changes.Deletion: "deletion"}

// diffOf shows about room bytes of content, in the order of the review's items.
func diffOf(review *changes.Review, room int) diff {
	shown := review.Items[:min(len(review.Items), filesOfADiff)]
	d := diff{Notes: review.Notes, Omitted: len(review.Items) - len(shown)}
	for _, item := range shown {
		file := fileDiff{Status: item.Status, From: item.From, Path: item.Path, Runs: item.Runs}
		switch {
		case review.Secrets.Unknown:
			file.Withheld = "the run's secrets could not be redacted"
		case item.Ignored:
			file.Withheld = "git ignores it, so it may hold a secret"
		case d.size >= room:
			file.Withheld = "the report has no more room"
		default:
			file.fill(review, item)
		}
		d.size += file.size
		d.Files = append(d.Files, file)
	}
	return d
}

func (f *fileDiff) fill(review *changes.Review, item changes.Item) {
	one := *review
	one.Items = []changes.Item{item}
	err := one.Patch(changes.PatchOptions{Redact: true}, func(role changes.Role, line string) {
		switch {
		case role == changes.Header && namesFile(line):
		case len(f.Lines) >= linesOfAFile || f.size >= bytesOfAFile:
			f.Omitted++
		default:
			line = text.Block(text.Cut(review.Secrets.Redact(line), bytesOfALine))
			f.Lines = append(f.Lines, diffLine{classes[role], line})
			f.size += len(line) + 1
		}
	})
	if err != nil {
		f.Withheld = review.Secrets.Redact(err.Error())
	}
}

// namesFile says whether a header only repeats the name that the page gives.
func namesFile(header string) bool {
	word, _, _ := strings.Cut(header, " ")
	return word == "diff" || word == "---" || word == "+++"
}
