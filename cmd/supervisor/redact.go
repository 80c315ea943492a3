package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

func newRedactCommand() *cobra.Command {
	var variables, files []string
	cmd := &cobra.Command{
		Use:   "redact [--secret ENVNAME]... [--secret-file FILE]...",
		Short: "Copy stdin to stdout, replacing secrets in any common encoding",
		Long: `Copy stdin to stdout, replacing each secret with [REDACTED:name], even where it
is in base64, base32 or hex, escaped, reversed, coloured or wrapped. Every other
byte passes unchanged. No container is started.`,
		Example: "  make deploy 2>&1 | supervisor redact --secret DEPLOY_TOKEN --secret-file deploy.pem",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // not quoted, since it may be a secret
				return errors.New("redact takes no arguments: give the text on stdin, and each secret its own --secret or --secret-file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			set, err := readSecrets(variables, files)
			if err != nil {
				return err
			}
			for _, warning := range set.Warnings() {
				cmd.PrintErrln("supervisor: warning:", text.Line(warning))
			}
			w := set.Writer(os.Stdout, redact.Options{Terminal: term.IsTerminal(int(os.Stdout.Fd()))})
			_, err = io.Copy(w, os.Stdin)
			if closeErr := w.Close(); err == nil {
				err = closeErr
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&variables, "secret", nil, "redact the value of the variable `ENVNAME`")
	cmd.Flags().StringArrayVar(&files, "secret-file", nil, "redact the content of `FILE`, and each of its lines")
	return cmd
}

func readSecrets(variables, files []string) (*redact.Set, error) {
	var sources []policy.Secret
	for _, name := range variables {
		sources = append(sources, policy.Secret{Env: name})
	}
	for _, path := range files {
		if path == "" {
			return nil, errors.New("--secret-file is empty: give the path of a file")
		}
		sources = append(sources, policy.Secret{File: path})
	}
	list := make([]redact.Secret, len(sources))
	for i, source := range sources {
		var err error
		if list[i], err = secrets.Read(source, os.LookupEnv); err != nil {
			return nil, err
		}
	}
	if len(list) == 0 {
		fmt.Fprintln(os.Stderr, "supervisor: warning: nothing to redact: name a secret with --secret or --secret-file")
	}
	return redact.New(list...)
}
