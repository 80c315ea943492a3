package state

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"
)

const (
	notifyName    = "notify.json"
	notifyVersion = 1
)

// NotifyFailure is the latest failure of the user's notification command for a unit.
// It lies beside the log, since the last notification follows the seal.
type NotifyFailure struct {
	V     int       `json:"v"`
	Time  time.Time `json:"time"`
	Error string    `json:"error"`
}

// SaveNotifyFailure keeps it in the unit's directory.
func SaveNotifyFailure(unitDir, words string) error {
	return Save(filepath.Join(unitDir, notifyName), NotifyFailure{notifyVersion, time.Now().UTC(), words})
}

// LoadNotifyFailure returns nil if the command has not failed for the unit.
func LoadNotifyFailure(unitDir string) (*NotifyFailure, error) {
	var f NotifyFailure
	err := Load(filepath.Join(unitDir, notifyName), &f, &f.V, notifyVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &f, nil
}
