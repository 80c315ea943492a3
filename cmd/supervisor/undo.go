package main

import (
	"bufio"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/undo"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/setup"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newUndoCommand() *cobra.Command {
	var request undo.Request
	var to string
	cmd := &cobra.Command{
		Use:   "undo UNIT [PATH...]",
		Short: "Put back what a unit changed",
		Long: `Put back the files, refs, stash and index that a unit changed, and remove what
it made. With paths, only those go back. Nothing is written if you have since
changed the same path. What an undo displaces is kept, so "--to last" undoes the
undo. It can be run again if it is interrupted, and also on a running unit.`,
		Example: `  supervisor undo coder
  supervisor undo coder notes/ --dry-run
  supervisor undo coder --to 41`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("undo takes a unit, by ID or name; \"supervisor ps --all\" lists them")
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return completeUnit(cmd, args, prefix)
		},
		RunE: withState(func(cmd *cobra.Command, dir state.Dir, args []string) error {
			unit, err := dir.Find(args[0])
			if err != nil {
				return err
			}
			if request.To, err = parseStep(to); err != nil {
				return err
			}
			if request.Paths, err = hostPaths(args[1:]); err != nil {
				return err
			}
			result, err := undo.Undo(cmd.Context(), unit, request)
			if result.Begun {
				whole := err == nil && result.Step == 0 && len(request.Paths) == 0
				err = errors.Join(err, setup.Undone(cmd.Context(), dir, unit, whole))
			}
			secrets := undo.Secrets(unit)
			if err != nil {
				return errors.New(secrets.Redact(err.Error()))
			}
			return printUndone(cmd, unit, request, result, secrets)
		}),
	}
	cmd.Flags().StringVar(&to, "to", "0", "go to the files as they were after `STEP`: a number from \"supervisor steps\", 0 for the start, or last")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "list what would change, and write nothing")
	cmd.Flags().BoolVar(&request.Force, "force", false, "replace what you have changed too, keeping a copy, and pass over versions that were not kept")
	return cmd
}

func parseStep(word string) (int, error) {
	if word == "last" {
		return undo.Last, nil
	}
	step, err := strconv.ParseUint(word, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("--to %q: give a step's number, 0 for the start, or last", word)
	}
	return int(step), nil
}

// hostPaths resolves the links above each path, which need not exist. The path itself may be a link.
func hostPaths(args []string) (paths []string, err error) {
	for _, arg := range args {
		if arg == "" {
			return nil, errors.New("a path is empty; with none, all goes back")
		}
		path, err := filepath.Abs(arg)
		if err != nil {
			return nil, err
		}
		if name := filepath.Base(arg); name == "." || name == ".." {
			paths = append(paths, safefs.Trace(path).Path)
		} else {
			paths = append(paths, filepath.Join(safefs.Trace(filepath.Dir(path)).Path, name))
		}
	}
	return paths, nil
}

func printUndone(cmd *cobra.Command, unit state.Unit, request undo.Request, result undo.Result, secrets changes.Secrets) error {
	out, notes := bufio.NewWriter(cmd.OutOrStdout()), redactedLines{cmd.ErrOrStderr(), secrets}
	if request.DryRun {
		for _, file := range result.Files {
			printItem(out, itemOf(file, secrets))
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	switch {
	case len(result.Files)+len(result.Repos) == 0:
		fmt.Fprintf(notes, "nothing to undo: what %s touched is %s\n", unit.ID, result.Describe())
	case request.DryRun:
		fmt.Fprintln(notes, "would put back", result.Describe())
	case request.To == undo.Last:
		fmt.Fprintln(notes, "put back", result.Describe())
	default:
		fmt.Fprintf(notes, "put back %s\nto return to what the unit left: supervisor undo %s --to last\n", result.Describe(), unit.ID)
	}
	printLines(notes, result.Notes)
	if result.Replaced != "" {
		fmt.Fprintln(notes, "your versions of the paths in conflict are kept in", text.Line(result.Replaced))
	}
	return nil
}

func itemOf(file undo.File, secrets changes.Secrets) changes.Item {
	return changes.Item{Status: file.Status, Path: secrets.Redact(file.Path), From: secrets.Redact(file.From), Type: file.Type}
}
