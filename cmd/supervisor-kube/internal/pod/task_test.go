package pod

import (
	"slices"
	"strings"
	"testing"
)

func TestTasksAreReadAsPeopleSaveThem(t *testing.T) {
	for _, content := range []string{
		"a b\né\n", "a b\né", "\uFEFFa b\r\né\r\n", "a b\ré\r", "\n  a b\t\n \n\né\n\n", "\xff\xfea\x00 \x00b\x00\r\x00\n\x00\xe9\x00",
	} {
		if got, err := ReadTasks(strings.NewReader(content)); err != nil || !slices.Equal(got, []string{"a b", "é"}) {
			t.Errorf("%q: got %q, %v", content, got, err)
		}
	}
	for content, want := range map[string]string{
		"\n\n":                                 "no task",
		"a\n\ncaf\xe9":                         "line 3 is not text",
		"a\x00b\x00":                           "line 1 is not text",
		"a\n" + strings.Repeat("x", maxTask+1): "line 2 has more than 64 KiB",
		strings.Repeat("x\n", MaxUnits+1):      "10001 tasks",
		strings.Repeat("\n", maxTasks+1):       "more than 900 KiB",
	} {
		if _, err := ReadTasks(strings.NewReader(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", content, err, want)
		}
	}
}

func TestATaskIsOneWholeArgument(t *testing.T) {
	const task = `$(touch x); "{task}"`
	for command, want := range map[string][]string{
		"claude -p":           {"claude", "-p", task},
		"agent {task} --fast": {"agent", task, "--fast"},
		"sh -c echo_{task}":   nil,
		"{task}":              nil,
	} {
		words := strings.Fields(command)
		if err := CheckTaskCommand(words); (err != nil) != (want == nil) {
			t.Errorf("%s: %v", command, err)
		} else if got := WithTask(words, task); err == nil && !slices.Equal(got, want) {
			t.Errorf("%s: got %q", command, got)
		}
	}
}
