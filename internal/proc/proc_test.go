package proc

import (
	"os"
	"slices"
	"testing"
)

func TestAFieldIsTakenFromItsOwnLine(t *testing.T) {
	const s = Status("Name:\ta\tPPid:\t9\nPPid:\t7\nNStgid:\t500\t3\n")
	got := []string{s.Field("Name"), s.Inner("NStgid"), s.Field("Pid"), s.Inner("Absent")}
	if !slices.Equal(got, []string{"a\tPPid:\t9", "3", "", ""}) || s.Parent() != 7 {
		t.Errorf("got %q, and the parent %d", got, s.Parent())
	}
}

func TestThisProcessIsFound(t *testing.T) {
	if !slices.Contains(All(), os.Getpid()) || ReadStatus(os.Getpid()).Parent() != os.Getppid() {
		t.Errorf("not among %v, or not in %q", All(), ReadStatus(os.Getpid()))
	}
}
