package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/audit/findings"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newAuditAckCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "ack UNIT --reason TEXT",
		Short: "Mark a unit's findings and requests as reviewed, so that audit shows only what is new",
		Long: `Mark a unit's findings as reviewed, so that "supervisor audit" shows only what is
new. The log stays as it is. If the unit still runs, what it does later shows again.`,
		Example:           `  supervisor audit ack coder --reason "it wanted the new mirror, which is allowed now"`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || reason == "" {
				return errors.New("name one unit and say why, as in \"supervisor audit ack UNIT --reason TEXT\"; to see a unit that is named ack, use its ID")
			}
			store, err := audit.DefaultStore()
			if err != nil {
				return err
			}
			unit, err := store.Find(args[0])
			if err != nil {
				return err
			}
			reviewed, err := acknowledge(store, unit, reason)
			if err != nil {
				return err
			}
			what := text.Count(len(reviewed.Findings), "finding")
			if n := len(reviewed.Requests); n > 0 {
				what += " and " + text.Count(n, "request")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s (%s): %s reviewed\n", text.Line(unit.Name), unit.ID, what)
			return err
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "say in `TEXT` why the findings need no more attention")
	return cmd
}

// acknowledge marks a unit's findings so far as reviewed, and returns the unit
// as it was reviewed. The mark is signed and lies beside the log, which stays as it is.
func acknowledge(store audit.Store, unit audit.Unit, reason string) (*findings.Unit, error) {
	const maxReason = 2048
	if strings.TrimSpace(reason) == "" || len(reason) > maxReason {
		return nil, fmt.Errorf("say why the findings need no more attention, in up to %d bytes", maxReason)
	}
	key, err := logfile.SigningKey(state.Dir(store))
	if err != nil {
		return nil, err
	}
	review := logfile.Review{V: logfile.Version, Unit: unit.ID, Time: time.Now().UTC(), Reason: reason}
	noteLast := func(_ audit.Unit, e *audit.Event) { review.Seq = e.Seq }
	survey, err := findings.Examine([]audit.Unit{unit}, audit.Query{}, audit.PublicKey(logfile.PublicHalf(key)), noteLast)
	if err != nil {
		return nil, err
	}
	u := survey[0]
	review.Crashed = u.Log.Status == audit.Crashed
	if !u.Log.Sound() && !review.Crashed {
		return nil, fmt.Errorf("the log of %s is %s, so its findings cannot be reviewed: %s", u.ID, u.Log.Status, u.Log.Detail)
	}
	return u, review.Write(filepath.Join(unit.Dir, logfile.ReviewName), key)
}
