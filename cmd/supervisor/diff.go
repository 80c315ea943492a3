package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/review"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

const warnUnredacted = "warning: the run was cut short, so its secrets are not redacted here"

type diffFlags struct {
	list, json, text bool
	color            string
}

func newDiffCommand() *cobra.Command {
	var flags diffFlags
	cmd := onUnit(&cobra.Command{
		Use:   "diff UNIT",
		Short: "Show a unit's changes to files",
		Long: `Show what a unit has changed or, if it was staged, what applying it would
change, as a unified diff that "git apply" reads. Your own changes are not in
it. Conflicts, commits and what is left out go to stderr.`,
	}, func(cmd *cobra.Command, unit state.Unit) error {
		if !slices.Contains([]string{"auto", "always", "never"}, flags.color) {
			return fmt.Errorf("--color %q: use auto, always or never", flags.color)
		}
		found, err := review.Open(cmd.Context(), unit)
		if err != nil {
			return err
		}
		defer found.Close()
		out := bufio.NewWriter(cmd.OutOrStdout())
		secrets := found.Secrets
		shown := secrets
		if flags.exact() {
			shown = changes.Secrets{}
		}
		if err := flags.print(out, found, shown); err != nil {
			return err
		}
		if err := out.Flush(); err != nil {
			return err
		}
		printReviewNotes(cmd.ErrOrStderr(), found)
		if secrets.Unknown {
			fmt.Fprintln(cmd.ErrOrStderr(), warnUnredacted)
		} else if secrets.Found && !shown.Found {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning: the changes hold a secret of the run, and this output is not redacted; on a terminal it is")
		}
		return nil
	})
	cmd.ValidArgsFunction = completeUnit
	cmd.Flags().BoolVar(&flags.list, "list", false, "list the paths, without their content")
	cmd.Flags().BoolVar(&flags.json, "json", false, "list the paths, one JSON object a line")
	cmd.Flags().BoolVarP(&flags.text, "text", "a", false, "show binary files as text")
	cmd.Flags().StringVar(&flags.color, "color", "auto", "colour the diff: auto, always or never")
	return cmd
}

// onUnit completes a command that takes one unit, and that may name the unit's files in its messages.
func onUnit(cmd *cobra.Command, run func(*cobra.Command, state.Unit) error) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("%s takes one unit, by ID or name; \"supervisor ps --all\" lists them", cmd.Name())
			}
			return nil
		}
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = completeStaged
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		unit, err := lookUpUnit(args[0])
		if err != nil {
			return err
		}
		secrets := review.Secrets(unit)
		if !secrets.Found {
			return run(cmd, unit)
		}
		cmd.SetErr(redactedLines{cmd.ErrOrStderr(), secrets})
		if err = run(cmd, unit); err != nil && secrets.Redact(err.Error()) != err.Error() {
			return errors.New(secrets.Redact(err.Error()))
		}
		return err
	}
	return cmd
}

// redactedLines is for messages that are written a whole line at a time.
type redactedLines struct {
	out     io.Writer
	secrets changes.Secrets
}

func (r redactedLines) Write(line []byte) (int, error) {
	_, err := io.WriteString(r.out, r.secrets.Redact(string(line)))
	return len(line), err
}

func completeStaged(_ *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	if dir, err := state.Open(); err == nil && len(args) == 0 {
		units, _ := dir.Units() // a completion has nowhere to complain
		for _, unit := range units {
			if stage.Dir(unit.Dir).Pending() {
				ids = append(ids, cobra.CompletionWithDesc(unit.ID, unit.Name))
			}
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

func (f diffFlags) print(out io.Writer, review *changes.Review, secrets changes.Secrets) error {
	if !f.json && !f.list {
		if f.forEyes() {
			slices.SortStableFunc(review.Items, func(a, b changes.Item) int { return a.Rank() - b.Rank() })
		}
		return review.Patch(changes.PatchOptions{Text: f.text, Redact: !f.exact()}, f.patchPrinter(redactedLines{out, secrets}))
	}
	for _, item := range review.Items {
		item.Path, item.From = secrets.Redact(item.Path), secrets.Redact(item.From)
		if !f.json {
			printItem(out, item)
		} else if err := printJSON(out, newItemJSON(item)); err != nil {
			return err
		}
	}
	return nil
}

// exact is true of a patch or JSON in a pipe, which is for a program.
func (f diffFlags) exact() bool { return !f.forEyes() && (f.json || !f.list) }

func (f diffFlags) forEyes() bool { return f.color == "always" || term.IsTerminal(int(os.Stdout.Fd())) }

// patchPrinter keeps a patch's bytes exact for a program, and spells out
// control characters wherever it is meant for eyes.
func (f diffFlags) patchPrinter(out io.Writer) func(changes.Role, string) {
	terminal := term.IsTerminal(int(os.Stdout.Fd()))
	coloured := f.color == "always" || f.color == "auto" && terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	colours := map[changes.Role]string{changes.Header: "1", changes.Hunk: "36", changes.Insertion: "32", changes.Deletion: "31"}
	return func(role changes.Role, line string) {
		if f.forEyes() {
			line = text.Block(line)
		}
		if colour := colours[role]; coloured && colour != "" {
			line = "\x1b[" + colour + "m" + line + "\x1b[0m"
		}
		fmt.Fprintln(out, line)
	}
}

func printItem(out io.Writer, item changes.Item) {
	name := item.Path
	if item.From != "" {
		name = item.From + " -> " + name
	} else if item.Type == "dir" {
		name += "/"
	}
	fmt.Fprintf(out, "%-9s %s\n", item.Status, text.Line(name))
}

type itemJSON struct {
	Status   changes.Status `json:"status"`
	Type     string         `json:"type"`
	Path     string         `json:"path"`
	PathB64  []byte         `json:"path_b64,omitempty"`
	From     string         `json:"from,omitempty"`
	FromB64  []byte         `json:"from_b64,omitempty"`
	Conflict string         `json:"conflict,omitempty"`
}

func newItemJSON(item changes.Item) itemJSON {
	exact := func(name string) []byte {
		if utf8.ValidString(name) {
			return nil
		}
		return []byte(name)
	}
	return itemJSON{item.Status, item.Type, item.Path, exact(item.Path), item.From, exact(item.From), item.Conflict}
}

func printReviewNotes(w io.Writer, review *changes.Review) {
	for _, item := range review.Items {
		if item.Conflict != "" {
			fmt.Fprintln(w, "conflict:", text.Line(item.Path+" "+item.Conflict))
		}
	}
	printLines(w, review.Notes)
}

func printLines(w io.Writer, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(w, line)
	}
}
