package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Execute runs the command that this process's arguments name.
func Execute(ctx context.Context, root *cobra.Command) error {
	if err := CheckArguments(root, os.Args[1:]); err != nil {
		return err
	}
	return root.ExecuteContext(ctx)
}

// CheckArguments refuses what cobra would let pass. Most of it comes of an unset variable in a script, and
// would turn a check off: an empty word, or a flag that takes the next flag for its value.
func CheckArguments(root *cobra.Command, args []string) error {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd(args...)
	cmd, args, err := root.Find(args)
	if err != nil || cmd.DisableFlagParsing {
		return nil //nolint:nilerr // cobra reports an unknown command, with its suggestions
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.AddFlagSet(cmd.Flags())
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error { return checkValue(flag, value, args) })
	if err == nil {
		err = checkWords(cmd, flags.Args(), flags.ArgsLenAtDash())
	}
	if err != nil {
		return WithHelp(cmd, err)
	}
	return nil
}

// WithHelp points from a mistake in the arguments to the command's help.
func WithHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
}

func checkValue(flag *pflag.Flag, value string, args []string) error {
	kind, parts := flag.Value.Type(), []string{value}
	if strings.HasSuffix(kind, "Slice") {
		parts = strings.Split(value, ",")
	}
	switch {
	case slices.ContainsFunc(parts, isBlank):
		return fmt.Errorf("--%s has an empty value: give it one, or leave the flag out", flag.Name)
	case value == "-" || value[0] != '-':
		return nil
	case kind == "duration" || strings.HasPrefix(kind, "int"):
		return fmt.Errorf("--%s needs a value that is not negative, and got %q", flag.Name, value)
	case follows(flag, value, args):
		return fmt.Errorf("--%s needs a value, and %q looks like a flag: if it is the value, write --%[1]s=%[2]s", flag.Name, value)
	}
	return nil
}

// follows says whether a flag's value was a word of its own.
func follows(flag *pflag.Flag, value string, args []string) bool {
	for i, word := range args[:len(args)-1] {
		short := flag.Shorthand != "" && strings.LastIndex(word, "-") == 0 && strings.HasSuffix(word, flag.Shorthand)
		if args[i+1] == value && (short || word == "--"+flag.Name) {
			return true
		}
	}
	return false
}

// checkWords looks at the arguments that are not flags. Those from dash on may be a unit's command.
func checkWords(cmd *cobra.Command, words []string, dash int) error {
	if cmd.Name() == "help" {
		cmd, words, _ = cmd.Root().Find(words) // What it does not find is left in words.
		return cobra.NoArgs(cmd, words)
	}
	if !cmd.Runnable() {
		return cobra.NoArgs(cmd, words)
	}
	if dash >= 0 && strings.Contains(cmd.Use, "-- COMMAND") {
		words = words[:dash]
	}
	if slices.Contains(words, "") {
		return errors.New("an argument is empty")
	}
	return nil
}

func isBlank(value string) bool { return strings.TrimSpace(value) == "" }
