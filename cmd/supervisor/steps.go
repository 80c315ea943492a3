package main

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newStepsCommand() *cobra.Command {
	var asJSON bool
	cmd := onUnit(&cobra.Command{
		Use:   "steps UNIT",
		Short: "List the steps of a unit's changes, to which undo can go",
		Long: `List the steps of a unit's changes, with their times, commands and files. A step
ends after a second without changes, and after at most ten seconds.
"supervisor undo UNIT --to STEP" goes to the files as that step left them.`,
		ValidArgsFunction: completeUnit,
	}, func(cmd *cobra.Command, unit state.Unit) error {
		steps, err := undo.Steps(cmd.Context(), unit)
		if err != nil {
			return err
		}
		out, secrets := bufio.NewWriter(cmd.OutOrStdout()), undo.Secrets(unit)
		for _, step := range steps {
			if !asJSON {
				printUndoStep(out, step, secrets)
			} else if err := printJSON(out, newStepJSON(step, secrets)); err != nil {
				return err
			}
		}
		if len(steps) == 0 && !asJSON {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s has changed no file\n", unit.ID)
		}
		if secrets.Unknown {
			fmt.Fprintln(cmd.ErrOrStderr(), warnUnredacted)
		}
		return out.Flush()
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line, with every command and file")
	return cmd
}

func printUndoStep(out io.Writer, step undo.Step, secrets changes.Secrets) {
	const maxCommands, maxFiles, longest, indent = 5, 8, 160, "      "
	files := slices.DeleteFunc(slices.Clone(step.Files), func(f undo.File) bool { return f.Type == "dir" && f.From == "" })
	what := []string{text.Count(len(files), "file")}
	for _, repo := range changes.Abridge(step.Repos) {
		what = append(what, "the repository in "+text.Line(secrets.Redact(repo)))
	}
	if len(files) == 0 {
		files = step.Files
	}
	fmt.Fprintf(out, "%-5d %s  %s\n", step.Number, step.Began.Local().Format(time.DateTime), strings.Join(what, ", "))
	for _, argv := range step.Commands[:min(len(step.Commands), maxCommands)] {
		fmt.Fprintf(out, "%s$ %s\n", indent, text.Cut(audittext.Command(argv), longest))
	}
	if more := len(step.Commands) - maxCommands; more > 0 {
		fmt.Fprintf(out, "%sand %s\n", indent, text.Count(more, "more command"))
	}
	for _, file := range files[:min(len(files), maxFiles)] {
		fmt.Fprint(out, indent)
		printItem(out, itemOf(file, secrets))
	}
	if more := len(files) - maxFiles; more > 0 {
		fmt.Fprintf(out, "%sand %d more\n", indent, more)
	}
}

type stepJSON struct {
	Step         int        `json:"step"`
	Began        time.Time  `json:"began"`
	Ended        time.Time  `json:"ended"`
	Commands     [][]string `json:"commands"`
	Files        []itemJSON `json:"files"`
	Repositories []string   `json:"repositories,omitempty"`
}

func newStepJSON(step undo.Step, secrets changes.Secrets) stepJSON {
	s := stepJSON{Step: step.Number, Began: step.Began, Ended: step.Ended, Commands: append([][]string{}, step.Commands...), Files: []itemJSON{}}
	for _, file := range step.Files {
		s.Files = append(s.Files, newItemJSON(itemOf(file, secrets)))
	}
	for _, repo := range step.Repos {
		s.Repositories = append(s.Repositories, secrets.Redact(repo))
	}
	return s
}
