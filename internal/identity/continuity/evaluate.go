package continuity

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
)

const maxQuestion = 1 << 20

// EvaluateLines is identity.Evaluate for each JSON line {change, policy} of in.
func EvaluateLines(in io.Reader, decided func(identity.Decision) error) error {
	lines := bufio.NewScanner(text.WithoutBOM(in))
	lines.Buffer(nil, maxQuestion)
	n := 1
	for ; lines.Scan(); n++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		decision, err := evaluateLine(lines.Bytes())
		if err != nil {
			return fmt.Errorf("line %d: %w; each line is one object with \"change\" and \"policy\"", n, err)
		}
		if err := decided(decision); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB; put each change on a line of its own", n, maxQuestion>>20)
	}
	return lines.Err()
}

// evaluateLine lets a line carry more than the question, but refuses an unknown
// key inside it: a misspelt fact would read as false, and let a change through.
func evaluateLine(line []byte) (identity.Decision, error) {
	var question struct{ Change, Policy json.RawMessage }
	var change *identity.Change
	var policy identity.Policy
	err := json.Unmarshal(line, &question)
	if err == nil {
		err = decodeKnownKeys(question.Change, &change)
	}
	if err == nil {
		err = decodeKnownKeys(question.Policy, &policy)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "an object"), wrong.Value)
	} else if err == nil && change == nil {
		err = errors.New("there is no change")
	}
	if err != nil {
		return identity.Decision{}, err
	}
	return identity.Evaluate(*change, policy), nil
}

func decodeKnownKeys[T any](data json.RawMessage, into *T) error {
	if data == nil {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}
