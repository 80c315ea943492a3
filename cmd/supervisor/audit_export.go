package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/supervisor/internal/ocsf"
	"agent-supervisor/cmd/supervisor/internal/report"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

func newAuditReportCommand() *cobra.Command {
	var filters auditFilters
	var file string
	cmd := &cobra.Command{
		Use:     "report [UNIT] -o FILE.html",
		Short:   "Write the audit as one self-contained HTML file",
		Example: "  supervisor audit report --since 12h -o night.html",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return errors.New("name the file to write with -o FILE.html, or stdout with -o -")
			}
			s, err := filters.resolve(cmd, args)
			if err != nil {
				return err
			}
			key, err := s.store.Key()
			if err != nil {
				return err
			}
			var page bytes.Buffer
			if err := report.Write(cmd.Context(), &page, state.Dir(s.store), s.units, s.query, key); err != nil {
				return err
			}
			if file == "-" {
				_, err = page.WriteTo(cmd.OutOrStdout())
				return err
			}
			return replaceReport(file, page.Bytes())
		},
	}
	filters.register(cmd)
	cmd.Flags().StringVarP(&file, "output", "o", "", "write the report to this `file`")
	return cmd
}

// replaceReport follows no link, which a unit may have left under the name.
func replaceReport(file string, page []byte) error {
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; choose another name, or stdout with -o -", file)
	}
	return safefs.WriteFile(file, page, 0o600)
}

func newAuditExportCommand() *cobra.Command {
	var filters auditFilters
	var format string
	var activity, follow bool
	cmd := &cobra.Command{
		Use:     "export [UNIT] --format ocsf",
		Short:   "Print the records as OCSF " + ocsf.Version + " events, one JSON object a line",
		Example: "  supervisor audit export --format ocsf --since 1d > events.jsonl\n  supervisor audit export --activity --follow",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if format != "ocsf" {
				return fmt.Errorf("--format %q: use ocsf, or \"supervisor audit --json\" for the records as stored", format)
			}
			if activity && filters.choosesRecords() {
				return errors.New("--activity goes only with the filters --label and --since")
			}
			s, err := filters.resolve(cmd, args)
			if err != nil {
				return err
			}
			return printBuffered(cmd, func(out *bufio.Writer) error { return s.export(cmd.Context(), out, activity, follow) })
		},
	}
	filters.register(cmd)
	cmd.Flags().StringVar(&format, "format", "ocsf", "the `format` to print; there is only ocsf")
	cmd.Flags().BoolVar(&activity, "activity", false, "also print the commands run, files changed, requests and commits made")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing as units run; with UNIT, until it ends")
	return cmd
}

func (s auditSelection) export(ctx context.Context, out *bufio.Writer, activity, follow bool) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	exporter := ocsf.NewExporter(hostname)
	send := func(line []byte, err error) error {
		if err != nil {
			return err
		}
		return printAuditLine(out, line)
	}
	if activity {
		s.query.OnActivity = func(unit audit.Unit, a *audit.Activity) error { return send(exporter.Activity(unit, a)) }
	}
	return s.read(ctx, follow, out.Flush, func(unit audit.Unit, r *audit.Record) error { return send(exporter.Record(unit, &r.Event)) })
}
