package logfile

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"agent-supervisor/internal/safefs"
)

// AnswersName is in the directory of a unit whose requests were answered after its log was sealed.
const AnswersName = "answers.json"

const forAnswers Purpose = "supervisor audit answers\n"

// Answer is what the operator said to a request of a unit that had ended.
type Answer struct {
	// Seq is that of the record that made the request.
	Seq    uint64    `json:"seq"`
	Time   time.Time `json:"time"`
	Answer string    `json:"answer"`
}

type answers struct {
	V       int      `json:"v"`
	Unit    string   `json:"unit"`
	Answers []Answer `json:"answers"`
}

// ReadAnswers returns those for the unit whose log is in dir, if key signed them.
func ReadAnswers(dir, unit string, key ed25519.PublicKey) ([]Answer, error) {
	stored, err := readSigned[answers](filepath.Join(dir, AnswersName), key, forAnswers)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case stored.Unit != unit:
		return nil, errors.New("it is another unit's")
	}
	return stored.Answers, nil
}

// AddAnswers signs more of them, along with those before.
func AddAnswers(dir, unit string, key ed25519.PrivateKey, more []Answer) error {
	// Not the directory: a lock on that says that the unit runs.
	lock, err := safefs.Lock(filepath.Join(dir, RecordsName), safefs.Exclusive)
	if err != nil {
		return err
	}
	defer lock.Close()
	before, err := ReadAnswers(dir, unit, PublicHalf(key))
	if err != nil {
		return errors.Join(errors.New("the earlier answers in "+filepath.Join(dir, AnswersName)+" cannot be read; remove that file"), err)
	}
	object, err := json.Marshal(answers{Version, unit, append(before, more...)})
	if err != nil {
		return err
	}
	return safefs.WriteFile(filepath.Join(dir, AnswersName), append(Sign(key, forAnswers, object), '\n'), 0o600)
}
