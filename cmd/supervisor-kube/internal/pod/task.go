package pod

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	// TaskVariable holds a unit's task.
	TaskVariable = "SUPERVISOR_TASK"
	// TaskArgument stands for it in a command.
	TaskArgument = "{task}"
	// IndexVariable holds the unit's number in its job, from 0. Kubernetes sets it.
	IndexVariable = "JOB_COMPLETION_INDEX"
)

// MaxUnits is the most that one job has.
const MaxUnits = 10_000

const (
	// maxTask is half of what the kernel takes as one argument.
	maxTask = 64 << 10
	// maxTasks leaves room for the rest of a job's record in a ConfigMap.
	maxTasks = 900 << 10
)

// ReadTasks returns the lines that are not blank, without the space around them.
func ReadTasks(from io.Reader) (tasks []string, err error) {
	content, err := io.ReadAll(io.LimitReader(text.WithoutBOM(from), maxTasks+1))
	if err != nil {
		return nil, safefs.Cause(err)
	}
	if len(content) > maxTasks {
		return nil, fmt.Errorf("it has more than %s; split it into several jobs", text.Bytes(maxTasks))
	}
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	for i, line := range strings.Split(lines, "\n") {
		switch task := strings.TrimSpace(line); {
		case !utf8.ValidString(task) || strings.ContainsRune(task, 0):
			return nil, fmt.Errorf("line %d is not text; save the file as UTF-8", i+1)
		case len(task) > maxTask:
			return nil, fmt.Errorf("line %d has more than %s; put such a task in a file of the workspace, and name that", i+1, text.Bytes(maxTask))
		case task != "":
			tasks = append(tasks, task)
		}
	}
	switch {
	case len(tasks) == 0:
		return nil, errors.New("it has no task; write one on each line")
	case len(tasks) > MaxUnits:
		return nil, fmt.Errorf("it has %d tasks, and a job takes %d; split it into several", len(tasks), MaxUnits)
	}
	return tasks, nil
}

// CheckTaskCommand refuses to make a task part of a longer argument, which a shell may be about to read.
func CheckTaskCommand(command []string) error {
	for i, word := range command {
		if strings.Contains(word, TaskArgument) && (word != TaskArgument || i == 0) {
			return fmt.Errorf(`%s must be a whole argument, so that a task is never run; to add words to it, write: sh -c 'PROGRAM "WORDS $%s"'`,
				TaskArgument, TaskVariable)
		}
	}
	return nil
}

// WithTask puts a task in a command's place for it, or else at the end.
func WithTask(command []string, task string) []string {
	command = slices.Clone(command)
	if !slices.Contains(command, TaskArgument) {
		return append(command, task)
	}
	for i, word := range command {
		if word == TaskArgument {
			command[i] = task
		}
	}
	return command
}

// UnitOfJob is the name of one of a job's several units.
func UnitOfJob(job, index string) string { return job + "-" + index }
