package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor/internal/scaffold"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
)

type checkedFile struct {
	File       string            `json:"file"`
	NeedsTrust bool              `json:"needs_trust"`
	Grants     []policy.Grant    `json:"grants,omitempty"`
	Workloads  []checkedWorkload `json:"workloads"`
	Managed    []managedFile     `json:"managed,omitempty"`
	// untrusted says that the workload file itself needs trust.
	untrusted bool
}

type checkedWorkload struct {
	Name          string           `json:"name"`
	Command       []string         `json:"command,omitempty"`
	Setup         []string         `json:"setup,omitempty"`
	Warnings      []string         `json:"warnings,omitempty"`
	Unenforced    []unenforcedRule `json:"unenforced,omitempty"`
	Services      []checkedService `json:"services,omitempty"`
	MissingImages []string         `json:"missing_images,omitempty"`
	// Untrusted are the Compose files that need trust.
	Untrusted []string `json:"untrusted,omitempty"`
}

type unenforcedRule struct {
	Rule   string `json:"rule"`
	Origin string `json:"origin"`
	Reason string `json:"reason"`
}

func newCheckCommand() *cobra.Command {
	var request policy.Request
	var asJSON, schema bool
	var managed string
	cmd := &cobra.Command{
		Use:   "check [WORKLOAD...]",
		Short: "Check a workload file without running anything",
		Long: `Check every workload of the file, or the workloads and presets named, as
"supervisor run" would. A file need not be trusted to be checked: the keys that
need trust are listed. So are the rules in an agent's own settings that only
the agent can enforce, a workload's services, and the images that are not stored.`,
		Example:           "  supervisor check\n  supervisor check claude-code",
		ValidArgsFunction: completeWorkload,
		RunE: func(cmd *cobra.Command, workloads []string) error {
			if schema && len(workloads) > 0 {
				return errors.New("--schema checks nothing, so it takes no workload")
			} else if schema {
				return printSchema(cmd.OutOrStdout())
			}
			var checked checkedFile
			var err error
			switch {
			case managed == "":
				checked, err = checkFile(request, workloads)
			case len(workloads) > 0:
				err = errors.New("--managed checks only that file, so it takes no workload")
			default:
				checked.Managed, err = checkManagedFile(managed)
			}
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), checked)
			}
			return checked.print(cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	addFileFlag(cmd, &request.File)
	addRulesFromFlag(cmd, &request.RulesFrom)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	cmd.Flags().StringVar(&managed, "managed", "", "check `FILE` as a managed policy, before you install it")
	cmd.Flags().BoolVar(&schema, "schema", false, "print the file's JSON Schema, for editors, and check nothing")
	return cmd
}

func printSchema(w io.Writer) error {
	schema, err := policy.Schema()
	if err == nil {
		_, err = w.Write(schema)
	}
	return err
}

func checkFile(r policy.Request, workloads []string) (checked checkedFile, err error) {
	file, c, err := openServicesFile(r.File)
	if err != nil {
		return checked, err
	}
	if file != nil {
		checked.File, checked.Grants = file.Path, file.Grants
	}
	if checked.untrusted, err = file.NeedsTrust(c); err != nil {
		return checked, err
	}
	checked.NeedsTrust = checked.untrusted
	switch {
	case len(workloads) > 0:
	case file != nil:
		workloads = file.Workloads()
	case len(r.RulesFrom) > 0:
		workloads = []string{""}
	default:
		return checked, errNoWorkloadFile
	}
	for _, r.Workload = range workloads {
		p, err := file.Check(r, c)
		if err != nil {
			return checked, err
		}
		if err := sandbox.CheckFilter(p.Seccomp); err != nil {
			return checked, fmt.Errorf("%s: workloads.%s: %w", p.File, p.Name, err)
		}
		checked.Managed = describeManaged(p.Managed)
		w := checkedWorkload{Name: p.Name, Command: p.Command, Setup: p.Setup, Warnings: p.Warnings}
		w.Services, w.MissingImages = describeServices(p), missingImages(p, c)
		if w.Untrusted, err = file.UntrustedCompose(p, c); err != nil {
			return checked, err
		}
		checked.NeedsTrust = checked.NeedsTrust || len(w.Untrusted) > 0
		for _, u := range p.Unenforced {
			w.Unenforced = append(w.Unenforced, unenforcedRule{u.Rule, u.Origin.String(), u.Reason})
		}
		checked.Workloads = append(checked.Workloads, w)
	}
	return checked, nil
}

func (f checkedFile) print(out, notes io.Writer) error {
	for _, w := range f.Workloads {
		name := cmp.Or(w.Name, "any command")
		fmt.Fprintf(out, "%s: ok\n", name)
		if len(w.Setup) > 0 {
			fmt.Fprintf(out, "  setup: %s\n", text.Line(text.Command(w.Setup)))
		}
		printServices(out, w.Services)
		if len(w.MissingImages) > 0 {
			fmt.Fprintf(out, "  not stored: %s; \"supervisor image pull\" gets what is missing\n", text.Line(strings.Join(w.MissingImages, ", ")))
		}
		for _, path := range w.Untrusted {
			fmt.Fprintf(out, "  not trusted: %s; read it, then run \"supervisor trust\"\n", text.Line(path))
		}
		for _, u := range w.Unenforced {
			fmt.Fprintf(out, "  not enforced: %s (%s): %s\n", text.Line(u.Rule), text.Line(u.Origin), u.Reason)
		}
		for _, warning := range w.Warnings {
			fmt.Fprintf(notes, "supervisor: warning: %s: %s\n", name, text.Line(warning))
		}
	}
	if err := printManaged(out, f.Managed); err != nil || !f.untrusted {
		return err
	}
	fmt.Fprintf(out, "%s will not run until \"supervisor trust\" lets it set:\n", text.Line(f.File))
	return printGrants(out, f.Grants)
}

func printGrants(w io.Writer, grants []policy.Grant) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, grant := range grants {
		fmt.Fprintf(table, "  line %d\t%s\t%s\n", grant.Line, text.Line(grant.Key), text.Line(grant.Value))
	}
	return table.Flush()
}

func newInitCommand() *cobra.Command {
	var printOnly bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first workload file for the current directory",
		Long: `Look at the current directory and write a short ` + policy.FileName + `: its test
command, the expected outputs and CI files to protect, and the secrets to hide.
It suggests a setup command, a Compose file and the hosts that dependencies come
from, and takes an image, ports and variables from devcontainer.json. An existing
workload file is never replaced.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := os.OpenRoot(".")
			if err != nil {
				return err
			}
			defer root.Close()
			draft, notes := scaffold.Draft(root.FS())
			if printOnly {
				fmt.Fprint(cmd.OutOrStdout(), draft)
			} else if err := scaffold.Save(draft); err != nil {
				return err
			} else {
				fmt.Fprintf(cmd.OutOrStdout(), "wrote %s; read it, then try \"supervisor explain\" and \"supervisor run\"\n", policy.FileName)
			}
			printNotes(append(notes, managedNotes(draft)...))
			return nil
		},
	}
	cmd.Flags().BoolVar(&printOnly, "print", false, "print the draft, and write nothing")
	return cmd
}
