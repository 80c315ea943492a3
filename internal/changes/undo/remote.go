package undo

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"

	"agent-supervisor/internal/control"
	"agent-supervisor/internal/state"
)

// A running unit's log is its supervisor's to write, so other commands ask that.

// call is what they ask: an undo, or else that the changes so far be made ready to show.
type call struct {
	Undo    bool
	Request Request
}

// ask returns control.ErrNotRunning for a unit that has no supervisor to ask.
func ask(ctx context.Context, unit state.Unit, c call) (result Result, err error) {
	if !unit.Undo {
		return result, control.ErrNotRunning
	}
	var question bytes.Buffer
	if err := gob.NewEncoder(&question).Encode(c); err != nil {
		return result, err
	}
	answer, err := control.Undo(ctx, unit, question.Bytes())
	if errors.Is(err, control.ErrNotRunning) {
		// It may be ending, and still at its log.
		return result, errors.Join(err, unit.Wait())
	} else if answer != nil {
		err = errors.Join(err, gob.NewDecoder(bytes.NewReader(answer)).Decode(&result))
	}
	return result, err
}

// prepare has a running unit's changes so far written out and searched for secrets.
func prepare(ctx context.Context, unit state.Unit) error {
	if _, err := ask(ctx, unit, call{}); !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	return nil
}

// Answer serves the control socket. It gives an undo to carryOut, which calls Undo while the unit waits.
func (r *Recorder) Answer(question []byte, carryOut func(Request) (Result, error)) ([]byte, error) {
	var c call
	if err := gob.NewDecoder(bytes.NewReader(question)).Decode(&c); err != nil {
		return nil, err
	}
	if !c.Undo {
		return nil, r.Screen()
	}
	result, err := carryOut(c.Request)
	var answer bytes.Buffer
	encodeErr := gob.NewEncoder(&answer).Encode(result)
	return answer.Bytes(), errors.Join(err, encodeErr)
}
