package main

import (
	"bufio"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

func newAuditVerifyCommand() *cobra.Command {
	var keyFile string
	var asJSON bool
	var revisions []string
	cmd := &cobra.Command{
		Use:   "verify [UNIT | DIR | FILE]",
		Short: "Check that logs, stored output or an attestation are whole and unchanged",
		Long: `Check that logs, stored output or an attestation are whole and unchanged.

Exits 1 if a log was tampered with, was left open by a crash, or cannot be
judged. DIR is a copy of a unit's directory, written with a slash.

FILE, or - for stdin, holds what "supervisor audit attest" printed. Exits 1 if
it was edited, was signed with another key, or lacks a commit given by --commit.`,
		Example: `  supervisor audit verify
  supervisor audit verify --key audit.pem ./copy
  supervisor audit verify --key audit.pem --commit HEAD coder.json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := verifyingKey(keyFile)
			if err != nil {
				return err
			}
			if len(args) > 0 && isAttestation(args[0], keyFile != "") {
				check := attestationCheck{args[0], key, revisions, asJSON}
				return printBuffered(cmd, func(out *bufio.Writer) error { return check.run(cmd.Context(), cmd.InOrStdin(), out) })
			}
			if len(revisions) > 0 {
				return errors.New("--commit needs the file of an attestation; to ask this machine's logs, use \"supervisor audit --commit REV\"")
			}
			units, verdicts, err := unitsToVerify(args)
			if err != nil {
				return err
			}
			for _, unit := range units {
				verdicts = append(verdicts, audit.Verifier{Key: key}.Verify(unit))
			}
			return printBuffered(cmd, func(out *bufio.Writer) error { return printAuditVerdicts(out, verdicts, asJSON) })
		},
	}
	cmd.Flags().StringVar(&keyFile, "key", "", "verify with the public key in this `file`, from \"supervisor audit key\"")
	cmd.Flags().StringArrayVar(&revisions, "commit", nil, "also check that the attestation names the commit `REV` (repeatable)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each unit")
	return cmd
}

func newAuditKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "key",
		Short: "Print the public key that verifies this user's logs elsewhere",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			key, err := verifyingKey("")
			if err != nil {
				return err
			}
			der, err := x509.MarshalPKIXPublicKey(ed25519.PublicKey(key))
			if err != nil {
				return err
			}
			return pem.Encode(cmd.OutOrStdout(), &pem.Block{Type: "PUBLIC KEY", Bytes: der})
		},
	}
}

func verifyingKey(file string) (audit.PublicKey, error) {
	if file != "" {
		return audit.ReadPublicKey(file)
	}
	store, err := audit.DefaultStore()
	if err != nil {
		return nil, err
	}
	return store.Key()
}

// isAttestation says whether an argument names a file of attestations, rather than a unit or a copy of its log.
func isAttestation(arg string, hasKey bool) bool {
	if arg == "-" {
		return true
	}
	info, err := os.Stat(arg)
	if err != nil || info.IsDir() || info.Name() == logfile.RecordsName {
		return false
	}
	if hasKey || strings.Contains(arg, "/") {
		return true
	}
	// A unit can leave a file with its own name in the workspace.
	store, err := audit.DefaultStore()
	if err == nil {
		_, err = store.Find(arg)
	}
	return err != nil
}

// unitsToVerify also returns verdicts on the units that cannot even be listed.
func unitsToVerify(args []string) ([]audit.Unit, []audit.Verdict, error) {
	if len(args) > 0 && (strings.Contains(args[0], "/") || args[0] == ".") {
		unit := audit.Unit{Dir: args[0]}
		info, err := os.Stat(unit.Dir)
		if err == nil && !info.IsDir() {
			unit.Dir = filepath.Dir(unit.Dir)
		}
		return []audit.Unit{unit}, nil, err
	}
	store, err := audit.DefaultStore()
	if err != nil {
		return nil, nil, err
	}
	if len(args) > 0 {
		unit, err := store.Find(args[0])
		return []audit.Unit{unit}, nil, err
	}
	units, err := store.Units()
	verdicts := store.Unlisted()
	if err != nil {
		verdicts = append(verdicts, audit.Verdict{Status: audit.Unverified, Detail: err.Error()})
	}
	return units, verdicts, nil
}

func printAuditVerdicts(out *bufio.Writer, verdicts []audit.Verdict, asJSON bool) (status error) {
	if len(verdicts) == 0 && !asJSON {
		fmt.Fprintln(out, "No units.")
	}
	for _, v := range verdicts {
		if !v.Sound() {
			status = cli.Status(1)
		}
		if !asJSON {
			fmt.Fprintln(out, text.Line(fmt.Sprintf("%s  %-10s  %s", v.Unit, v.Status, auditVerdictDetail(v))))
		} else if err := printAuditJSON(out, v); err != nil {
			return err
		}
	}
	return status
}

func auditVerdictDetail(v audit.Verdict) string {
	switch {
	case v.Record > 0:
		return fmt.Sprintf("%s (%s:%d)", v.Detail, v.File, v.Record)
	case v.File != "":
		return fmt.Sprintf("%s (%s)", v.Detail, v.File)
	case v.Detail != "":
		return v.Detail
	}
	return text.Count(v.Records, "record")
}
