// Package logfile is the format of the files in which a unit's log and output
// are stored. The recorder writes them, and package audit reads them.
package logfile

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// Version is that of records, seals and stored output.
const Version = 1

// The files of a unit's directory.
const (
	RecordsName = "audit.jsonl"
	SealName    = "audit.seal"
	OutputName  = "output"
	// ActivityName is absent until the unit has done something. It has one JSON
	// object a line, and is sealed like the output.
	ActivityName = "activity.jsonl"
	ReviewName   = "review.json"
)

// ActivityCap is the size past which activity is only counted.
const ActivityCap = 8 << 20

// MaxCommits is how many of a unit's commits its log names.
const MaxCommits = 100_000

// MaxLine bounds a record, and so the memory of a reader.
const MaxLine = 1 << 20

// A Purpose is signed along with a line, so that no record passes for a seal.
type Purpose string

// The purposes.
const (
	ForRecord Purpose = "supervisor audit record\n"
	ForSeal   Purpose = "supervisor audit seal\n"
	ForReview Purpose = "supervisor audit review\n"
)

const (
	sigOpen  = `,"sig":"`
	sigClose = `"}`
	// SigLength is what signing adds to a line, at most.
	SigLength = len(sigOpen) + 88 + len(sigClose)
)

// NoRecord is the prev of a log's first record.
const NoRecord = "0000000000000000000000000000000000000000000000000000000000000000"

// Seal says how far a log has come. Each overwrites the last, so whoever cuts
// a log short has no older seal to put beside it.
type Seal struct {
	V        int    `json:"v"`
	Unit     string `json:"unit"`
	Seq      uint64 `json:"seq"`
	Hash     string `json:"hash"`
	Stored   Stored `json:"stored"`
	Activity Stored `json:"activity,omitzero"`
	// Boot is the kernel's boot ID until the log is closed and on disk. A seal
	// from another boot may be ahead of what survived a power failure.
	Boot string `json:"boot,omitempty"`
}

// sealSize is one sector, which a disk writes whole or not at all.
const sealSize = 512

// Write signs the seal, and puts it in place of the one before.
func (s Seal) Write(file *os.File, key ed25519.PrivateKey) error {
	object, err := json.Marshal(s)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, "%-*s\n", sealSize-1, Sign(key, ForSeal, object)), 0)
	return err
}

// ReadSeal returns the seal at path, if key signed it.
func ReadSeal(path string, key ed25519.PublicKey) (*Seal, error) {
	return readSigned[Seal](path, key, ForSeal)
}

// readSigned reads a file that holds one signed JSON object with a version.
func readSigned[T Seal | Review | endorsement | answers](path string, key ed25519.PublicKey, p Purpose) (*T, error) {
	content, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	var version struct{ V int }
	line := bytes.TrimSpace(content)
	if !Signed(key, p, line) || json.Unmarshal(line, &version) != nil {
		return nil, errors.New("its signature does not match")
	}
	if err := state.CheckVersion("it", version.V, Version); err != nil {
		return nil, err
	}
	var value T
	if err := json.Unmarshal(line, &value); err != nil {
		return nil, err
	}
	return &value, nil
}

// BootID differs after each start of the kernel.
func BootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "unknown"
	}
	return strings.TrimSpace(string(id))
}

// Sign adds to a JSON object a last member that signs all before it.
func Sign(key ed25519.PrivateKey, p Purpose, object []byte) []byte {
	body := object[:len(object)-1]
	signature := ed25519.Sign(key, append([]byte(p), body...))
	return append(base64.StdEncoding.AppendEncode(append(body, sigOpen...), signature), sigClose...)
}

// Signed says whether key signed the line, for this purpose.
func Signed(key ed25519.PublicKey, p Purpose, line []byte) bool {
	if len(line) < SigLength {
		return false
	}
	body, tail := line[:len(line)-SigLength], line[len(line)-SigLength:]
	encoded, opened := bytes.CutPrefix(tail, []byte(sigOpen))
	encoded, closed := bytes.CutSuffix(encoded, []byte(sigClose))
	signature, err := base64.StdEncoding.Strict().AppendDecode(nil, encoded)
	return opened && closed && err == nil && ed25519.Verify(key, append([]byte(p), body...), signature)
}

// HashLine is how a record names the line before it.
func HashLine(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// readSmall reads a text file that should hold a few lines. A key may come through a pipe.
func readSmall(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := safefs.ReadAll(text.WithoutBOM(file), 64<<10)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: safefs.Cause(err)}
	}
	return content, nil
}
