package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor/internal/scan"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/redact"
)

func newAuditScanCommand() *cobra.Command {
	var asJSON bool
	var variables, secretFiles []string
	cmd := &cobra.Command{
		Use:   "scan [FILE...]",
		Short: "Find refusals in the logs of containers that the supervisor did not start",
		Long: `Find refusals in the logs of containers that the supervisor did not start.

Reads Docker json-file, CRI and plain text, gzipped or not; stdin with no FILE
or with "-". A program can print anything, so each result has the source
log-text, and is no evidence from the kernel.`,
		Example: `  supervisor audit scan /var/log/pods/*/*/*.log*
  docker logs -tf agent 2>&1 | supervisor audit scan --json`,
		RunE: func(cmd *cobra.Command, files []string) error {
			secrets, err := redact.New()
			if len(variables)+len(secretFiles) > 0 {
				secrets, err = readSecrets(variables, secretFiles)
			}
			if err != nil {
				return err
			}
			for _, warning := range secrets.Warnings() {
				cmd.PrintErrln("supervisor: warning:", text.Line(warning))
			}
			if len(files) == 0 {
				files = []string{"-"}
			}
			var seq uint64
			scanner := scan.Scanner{Redact: secrets.String, Found: func(e *audit.Event) error {
				seq++
				e.Seq = seq
				return printScanned(cmd.OutOrStdout(), e, asJSON)
			}}
			for _, file := range files {
				scanner.OnDamage = damageWarner(cmd.ErrOrStderr())
				err = errors.Join(err, scanFile(scanner, file))
			}
			if seq == 0 && err == nil && !asJSON {
				cmd.PrintErrln("supervisor: no refusals found")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print audit records, one JSON object a line")
	cmd.Flags().StringArrayVar(&variables, "secret", nil, "redact the value of the variable `ENVNAME` from what is printed")
	cmd.Flags().StringArrayVar(&secretFiles, "secret-file", nil, "redact the content of `FILE` from what is printed")
	return cmd
}

func scanFile(scanner scan.Scanner, name string) error {
	if name == "-" {
		return scanner.Scan("stdin", os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return errors.New(text.Line(err.Error()))
	}
	defer file.Close()
	return scanner.Scan(name, file)
}

func printScanned(out io.Writer, e *audit.Event, asJSON bool) error {
	if asJSON {
		return printAuditJSON(out, e)
	}
	fields := []string{fmt.Sprintf("%s:%d", e.File, e.Line), "-", string(e.Kind), string(e.Source), cmp.Or(e.Target(), "-"), "| " + e.Detail}
	if !e.Time.IsZero() {
		fields[1] = e.Time.Format(time.RFC3339)
	}
	_, err := fmt.Fprintln(out, text.Line(strings.Join(fields, "  ")))
	return err
}
