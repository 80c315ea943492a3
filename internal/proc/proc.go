// Package proc reads what /proc says of processes.
package proc

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// All lists the ids of the processes.
func All() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Status is the text of a status file. The kernel escapes the name there, so no line can be forged.
type Status string

// ReadStatus is empty for a process that is gone.
func ReadStatus(pid int) Status {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return Status(content)
}

// Field returns what follows a key on its line, or "".
func (s Status) Field(key string) string {
	for line := range strings.Lines(string(s)) {
		if name, value, _ := strings.Cut(line, ":\t"); name == key {
			return strings.TrimSuffix(value, "\n")
		}
	}
	return ""
}

// Inner is Field for an id that is given for each namespace. It returns that in the process's own.
func (s Status) Inner(key string) string {
	ids := s.Field(key)
	return ids[strings.LastIndexByte(ids, '\t')+1:]
}

// Parent is zero for a process that is gone.
func (s Status) Parent() int {
	parent, _ := strconv.Atoi(s.Field("PPid"))
	return parent
}
