package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

func newIdentityAuthorize() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "authorize --party NAME (--key FILE | --signature FILE | --message)",
		Short: "Add a party's signature to the change at hand",
		Long: `Add a party's signature to the change that "supervisor identity diff" shows. Once
every party has signed, the next run attests it. A signature counts for that change alone.`,
		Example: `  supervisor identity authorize --party ops --key ~/.ssh/id_ed25519

  # With the key on another machine:
  supervisor identity authorize --message > change.txt
  ssh-keygen -Y sign -n ` + continuity.SigningNamespace + ` -f KEY change.txt
  supervisor identity authorize --party ops --signature change.txt.sig`,
	}
	flags := cmd.Flags()
	party := flags.String("party", "", "sign as the party `NAME`")
	key := flags.String("key", "", "sign with the SSH key in `FILE`; a public key means the one in ssh-agent")
	signature := flags.String("signature", "", "take the signature in `FILE`, made elsewhere")
	message := flags.Bool("message", false, "print the text to sign")
	proposal := flags.String("proposal", "", "authorize the proposal `ID`, before it is accepted")
	cmd.MarkFlagsOneRequired("key", "signature", "message")
	cmd.MarkFlagsMutuallyExclusive("key", "signature", "message")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		authorization, err := a.Authorization(*proposal)
		switch {
		case err != nil:
			return err
		case *message:
			_, err = fmt.Fprint(cmd.OutOrStdout(), authorization.Message)
			return err
		case *party == "":
			return errors.New("say who signs, with --party NAME")
		case *key != "":
			fmt.Fprint(cmd.ErrOrStderr(), authorization.Text)
			err = authorization.Sign(cmd.Context(), *party, *key)
		default:
			var signed string
			if signed, err = readSmallText(*signature); err == nil {
				err = authorization.Add(*party, signed)
			}
		}
		if err != nil {
			return err
		}
		rest := "every party has signed"
		if unsigned := authorization.Unsigned(); len(unsigned) > 0 {
			rest = "still to sign: " + strings.Join(unsigned, ", ")
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf("%s signed change %s; %s", *party, authorization.ID, rest)))
		return err
	})
}

// readSmallText reads a key or signature, as any editor or mail program saved it.
func readSmallText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := safefs.ReadAll(text.WithoutBOM(file), 64<<10)
	if errors.Is(err, syscall.EFBIG) {
		return "", fmt.Errorf("%s is too large for a key or signature; name the right file", path)
	}
	return strings.TrimSpace(strings.ReplaceAll(string(data), "\r\n", "\n")) + "\n", err
}
