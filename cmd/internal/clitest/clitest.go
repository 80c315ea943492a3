// Package clitest holds every command of a program to the same rules about its arguments.
package clitest

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"agent-supervisor/cmd/internal/cli"
)

// Walk gives each command and each flag the arguments that it must refuse, and some that it must take. It runs none.
func Walk(t *testing.T, newRoot func() *cobra.Command) {
	root := newRoot()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	var walk func(*cobra.Command, []string)
	walk = func(cmd *cobra.Command, path []string) {
		if cmd.DisableFlagParsing {
			return
		}
		want := func(refusal string, args ...string) {
			args = slices.Concat(path, args)
			err := check(newRoot(), args)
			if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
				t.Errorf("%q: got %v, want %q", args, err, refusal)
			}
		}
		words := strings.Fields(cmd.Use)[1:]
		if !strings.Contains(cmd.Use, "...") && check(newRoot(), slices.Concat(path, words, []string{"one", "more"})) == nil {
			t.Errorf("%q takes extra arguments", path)
		}
		if cmd.HasSubCommands() && len(words) == 0 {
			want(`unknown command "bogus"`, "bogus")
			want(`unknown command "bogus"`, "--", "bogus")
		} else if check(newRoot(), slices.Concat(path, []string{""})) == nil {
			t.Errorf("%q takes an empty argument", path)
		}
		cmd.InheritedFlags() // This adds them to Flags.
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			name := "--" + flag.Name
			want(name+" has an empty value", name+"=")
			if flag.NoOptDefVal != "" {
				return
			}
			want(name+" has an empty value", name, " ")
			want(name+" needs a value", name, "--help")
			want(name+" needs a value", name, "-1")
			want(name+" needs a value", name, "--")
			if flag.Shorthand != "" {
				want(name+" needs a value", "-"+flag.Shorthand, "--help")
			}
			for _, value := range []string{"-", "1"} {
				if err := cli.CheckArguments(newRoot(), slices.Concat(path, []string{name, value})); err != nil {
					t.Errorf("%q %s %s: %v", path, name, value, err)
				}
			}
		})
		for _, sub := range cmd.Commands() {
			walk(sub, slices.Concat(path, []string{sub.Name()}))
		}
	}
	walk(root, nil)
}

// check does all that comes before a command runs.
func check(root *cobra.Command, args []string) error {
	if err := cli.CheckArguments(root, args); err != nil {
		return err
	}
	cmd, args, err := root.Find(args)
	if err != nil {
		return err
	}
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}
