// Package proc reads what /proc says of processes.
package proc

import (
	"bytes"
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

// Of returns the process of a thread, or zero if that is gone.
func Of(thread int) int {
	pid, _ := strconv.Atoi(ReadStatus(thread).Field("Tgid"))
	return pid
}

// Stat is part of a stat file.
type Stat struct {
	Parent int
	// Started is in ticks since the boot.
	Started uint64
	// Stack is where its stack begins, which a fork keeps and a new program does not. It is zero if we may not know.
	Stack uint64
}

// ReadStat is zero for a process that is gone.
func ReadStat(pid int) (s Stat) {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name, in brackets, is the second field and may hold anything.
	const first, parent, started, stack = 3, 4, 22, 28
	fields := strings.Fields(string(content[bytes.LastIndexByte(content, ')')+1:]))
	if len(fields) > stack-first {
		s.Parent, _ = strconv.Atoi(fields[parent-first])
		s.Started, _ = strconv.ParseUint(fields[started-first], 10, 64)
		s.Stack, _ = strconv.ParseUint(fields[stack-first], 10, 64)
	}
	return s
}
