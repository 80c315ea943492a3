package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
)

// added is a link, whose content needs no file.
func added(content string) changes.Item {
	var after changes.Side
	after.Kind, after.Target = changes.Symlink, safefs.Name(content)
	return changes.NewItem("a", changes.Side{}, after)
}

func TestADiffIsBoundedAndSaysWhatItLeavesOut(t *testing.T) {
	tall, wide := added(strings.Repeat("x\n", 2*linesOfAFile)), added(strings.Repeat(strings.Repeat("x", 2*bytesOfALine)+"\n", 100))
	review := &changes.Review{Items: append([]changes.Item{tall}, slices.Repeat([]changes.Item{wide}, filesOfADiff+4)...)}
	d := diffOf(review, bytesOfADiff)
	if len(d.Files) != filesOfADiff || d.Omitted != 5 || d.size > bytesOfADiff+bytesOfAFile+bytesOfALine {
		t.Errorf("%d files and %d omitted, in %d bytes", len(d.Files), d.Omitted, d.size)
	}
	const headers = 2
	if first := d.Files[0]; len(first.Lines) != linesOfAFile || first.Omitted != linesOfAFile+headers {
		t.Errorf("%d lines and %d omitted", len(first.Lines), first.Omitted)
	}
	if last := d.Files[filesOfADiff-1]; d.Files[1].Omitted == 0 || len(d.Files[2].Lines) == 0 || last.Lines != nil || last.Withheld == "" {
		t.Errorf("the last is %+v", last)
	}
}

func TestWhatMayHoldASecretIsOnlyNamed(t *testing.T) {
	plain := added("content\n")
	ignored := plain
	ignored.Ignored = true
	for i, c := range []struct {
		review changes.Review
		shown  bool
	}{
		{changes.Review{Items: []changes.Item{plain}}, true},
		{changes.Review{Items: []changes.Item{ignored}}, false},
		{changes.Review{Items: []changes.Item{plain}, Secrets: changes.Secrets{Unknown: true}}, false},
	} {
		file := diffOf(&c.review, bytesOfADiff).Files[0]
		if strings.Contains(fmt.Sprint(file), "+content") != c.shown || (file.Withheld == "") != c.shown || file.Path != "a" {
			t.Errorf("case %d: %+v", i, file)
		}
	}
}
