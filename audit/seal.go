package audit

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files of a unit's directory.
const (
	logFile    = "audit.jsonl"
	sealFile   = "audit.seal"
	outputFile = "output"
	unitFile   = "unit.json"
)

// A purpose is signed along with a line, so that no record passes for a seal.
type purpose string

const (
	forRecord purpose = "supervisor audit record\n"
	forSeal   purpose = "supervisor audit seal\n"
)

const (
	sigOpen   = `,"sig":"`
	sigClose  = `"}`
	sigLength = len(sigOpen) + 88 + len(sigClose)
)

// noRecord is the prev of a log's first record.
const noRecord = "0000000000000000000000000000000000000000000000000000000000000000"

// seal says how far a log has come. Each overwrites the last, so whoever cuts
// a log short has no older seal to put beside it.
type seal struct {
	V      int    `json:"v"`
	Unit   string `json:"unit"`
	Seq    uint64 `json:"seq"`
	Hash   string `json:"hash"`
	Stored Stored `json:"stored"`
	// Boot is the kernel's boot ID until the log is closed and on disk. A seal
	// from another boot may be ahead of what survived a power failure.
	Boot string `json:"boot,omitempty"`
}

// sealSize is one sector, which a disk writes whole or not at all.
const sealSize = 512

func (s seal) write(file *os.File, key ed25519.PrivateKey) error {
	object, err := json.Marshal(s)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(fmt.Appendf(nil, "%-*s\n", sealSize-1, sign(key, forSeal, object)), 0)
	return err
}

func bootID() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "unknown"
	}
	return strings.TrimSpace(string(id))
}

// sign adds to a JSON object a last member that signs all before it.
func sign(key ed25519.PrivateKey, p purpose, object []byte) []byte {
	body := object[:len(object)-1]
	signature := ed25519.Sign(key, append([]byte(p), body...))
	return append(base64.StdEncoding.AppendEncode(append(body, sigOpen...), signature), sigClose...)
}

func (k PublicKey) signed(p purpose, line []byte) bool {
	if len(line) < sigLength {
		return false
	}
	body, tail := line[:len(line)-sigLength], line[len(line)-sigLength:]
	encoded, opened := bytes.CutPrefix(tail, []byte(sigOpen))
	encoded, closed := bytes.CutSuffix(encoded, []byte(sigClose))
	signature, err := base64.StdEncoding.Strict().AppendDecode(nil, encoded)
	return opened && closed && err == nil && ed25519.Verify(ed25519.PublicKey(k), append([]byte(p), body...), signature)
}

func hashLine(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// readSmall reads the start of a text file that should hold a few lines.
func readSmall(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(transform.NewReader(io.LimitReader(file, 64<<10), unicode.BOMOverride(transform.Nop)))
	return content, errors.Join(err, file.Close())
}
