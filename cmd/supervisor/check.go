package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/seccomp"
)

type checkedFile struct {
	File       string            `json:"file"`
	NeedsTrust bool              `json:"needs_trust"`
	Grants     []policy.Grant    `json:"grants,omitempty"`
	Workloads  []checkedWorkload `json:"workloads"`
}

type checkedWorkload struct {
	Name     string   `json:"name"`
	Command  []string `json:"command,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func newCheckCommand() *cobra.Command {
	var name string
	var asJSON, schema bool
	cmd := &cobra.Command{
		Use:   "check [WORKLOAD...]",
		Short: "Check a workload file without running anything",
		Long: `Check every workload of the file, or those named, as "supervisor run" would.
A file need not be trusted to be checked: the keys that need trust are listed.`,
		ValidArgsFunction: completeWorkload,
		RunE: func(cmd *cobra.Command, workloads []string) error {
			if schema {
				return printSchema(cmd.OutOrStdout())
			}
			checked, err := checkFile(name, workloads)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), checked)
			}
			return checked.print(cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	addFileFlag(cmd, &name)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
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

func checkFile(name string, workloads []string) (checkedFile, error) {
	file, c, err := openWorkloadFile(name)
	if err != nil {
		return checkedFile{}, err
	}
	checked := checkedFile{File: file.Path, Grants: file.Grants}
	if checked.NeedsTrust, err = file.NeedsTrust(c); err != nil {
		return checked, err
	}
	if len(workloads) == 0 {
		workloads = file.Workloads()
	}
	for _, workload := range workloads {
		p, err := file.Check(workload, c)
		if err != nil {
			return checked, err
		}
		if err := seccomp.Check(p.Seccomp); err != nil {
			return checked, fmt.Errorf("%s: workloads.%s: %w", file.Path, workload, err)
		}
		warnings := p.Warnings
		for _, secret := range p.Secrets {
			if _, set := c.LookupEnv(secret.Env); !set && secret.File == "" {
				warnings = append(warnings, fmt.Sprintf("the secret %s is not set in your environment; export it before a run", secret.Env))
			}
		}
		checked.Workloads = append(checked.Workloads, checkedWorkload{Name: workload, Command: p.Command, Warnings: warnings})
	}
	return checked, nil
}

func (f checkedFile) print(out, notes io.Writer) error {
	for _, w := range f.Workloads {
		fmt.Fprintf(out, "%s: ok\n", w.Name)
		for _, warning := range w.Warnings {
			fmt.Fprintf(notes, "supervisor: warning: %s: %s\n", w.Name, text.Line(warning))
		}
	}
	if !f.NeedsTrust {
		return nil
	}
	fmt.Fprintf(out, "%s will not run until \"supervisor trust\" lets it set:\n", text.Line(f.File))
	return printGrants(out, f.Grants)
}
