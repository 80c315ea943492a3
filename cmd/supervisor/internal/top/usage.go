package top

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/proc"
)

// ticksPerSecond is the unit of times in /proc, on every architecture that we run on.
const ticksPerSecond = 100

// usage is what a unit's processes take. A rootless unit has no cgroup, so it is summed from /proc.
type usage struct {
	// cpu is in percent of one core, and is known from the second measurement on.
	cpu      float64
	cpuKnown bool
	// memory is resident bytes, in which a page counts once for each process that has it.
	memory uint64
}

type process struct{ ticks, pages uint64 }

// meter remembers the last measurement.
type meter struct {
	at    time.Time
	ticks map[string]uint64
}

func (m *meter) measure(rows []row) {
	processes, children := readProcesses()
	now, ticks := time.Now(), map[string]uint64{}
	for i := range rows {
		r := &rows[i]
		if r.PID == 0 {
			continue
		}
		// The init's memory is the supervisor's own program, which all units share.
		total := process{ticks: processes[r.PID].ticks}
		for below := []int{r.PID}; len(below) > 0; below = below[1:] {
			for _, pid := range children[below[0]] {
				total.ticks, total.pages = total.ticks+processes[pid].ticks, total.pages+processes[pid].pages
			}
			below = append(below, children[below[0]]...)
			delete(children, below[0]) // An id that was reused during the reading must not make a loop.
		}
		ticks[r.ID], r.memory = total.ticks, total.pages*uint64(os.Getpagesize())
		if before, ok := m.ticks[r.ID]; ok {
			r.cpu, r.cpuKnown = 100*float64(total.ticks-min(before, total.ticks))/ticksPerSecond/now.Sub(m.at).Seconds(), true
		}
	}
	m.at, m.ticks = now, ticks
}

// readProcesses passes over what ends while it reads.
func readProcesses() (processes map[int]process, children map[int][]int) {
	processes, children = map[int]process{}, map[int][]int{}
	for _, pid := range proc.All() {
		stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		// Fields are numbered as in proc(5). The second is a name, which may hold anything.
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		field := func(n int) uint64 {
			value, _ := strconv.ParseUint(fields[n-3], 10, 63)
			return value
		}
		const parent, user, system, childrensUser, childrensSystem, resident = 4, 14, 15, 16, 17, 24
		if len(fields) > resident {
			processes[pid] = process{field(user) + field(system) + field(childrensUser) + field(childrensSystem), field(resident)}
			children[int(field(parent))] = append(children[int(field(parent))], pid)
		}
	}
	return processes, children
}
