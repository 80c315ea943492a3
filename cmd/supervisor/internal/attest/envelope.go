package attest

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

const payloadType = "application/vnd.in-toto+json"

// maxMembers leaves room for those that later versions of DSSE may add to its three.
const maxMembers = 32

// Envelope is a signed statement, as DSSE defines it.
type Envelope struct {
	PayloadType string      `json:"payloadType"`
	Payload     string      `json:"payload"`
	Signatures  []signature `json:"signatures"`
}

type signature struct {
	KeyID string `json:"keyid"`
	Sig   string `json:"sig"`
}

// signedBytes is DSSE's pre-authentication encoding. All else that the key signs begins with another word.
func signedBytes(payloadType string, payload []byte) []byte {
	return fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(payloadType), payloadType, len(payload), payload)
}

func seal(payload []byte, key ed25519.PrivateKey) Envelope {
	encode := base64.StdEncoding.EncodeToString
	sig := signature{logfile.Fingerprint(logfile.PublicHalf(key)), encode(ed25519.Sign(key, signedBytes(payloadType, payload)))}
	return Envelope{payloadType, encode(payload), []signature{sig}}
}

// open returns the payload, if the key has signed it.
func (e Envelope) open(key audit.PublicKey) ([]byte, error) {
	if len(e.Signatures) == 0 {
		return nil, errors.New("it has no signature")
	}
	payload, err := decodeBase64(e.Payload)
	if err != nil {
		return nil, errors.New("it was edited: its payload is not base64")
	}
	ours := e.signatureOf(key)
	if ours == nil {
		return nil, fmt.Errorf("it claims key %q, not %q; name the right one with --key", text.Cut(e.Signatures[0].KeyID, 64), key.Fingerprint())
	}
	sig, err := decodeBase64(ours.Sig)
	if err != nil || !ed25519.Verify(ed25519.PublicKey(key), signedBytes(e.PayloadType, payload), sig) {
		return nil, errors.New("it was edited, or signed with another key: its signature does not match")
	}
	if e.PayloadType != payloadType {
		return nil, fmt.Errorf("its payloadType is %q, not %q", text.Cut(e.PayloadType, 256), payloadType)
	}
	return payload, nil
}

// signatureOf picks one signature to try, so that many cost no more than one. Others may have added theirs.
func (e Envelope) signatureOf(key audit.PublicKey) *signature {
	for _, id := range []string{key.Fingerprint(), ""} {
		for i := range e.Signatures {
			if e.Signatures[i].KeyID == id {
				return &e.Signatures[i]
			}
		}
	}
	return nil
}

// decodeBase64 takes either alphabet, as DSSE demands.
func decodeBase64(encoded string) ([]byte, error) {
	standard := strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(encoded, "="))
	return base64.RawStdEncoding.Strict().DecodeString(standard)
}

// nextEnvelope refuses a member that comes twice, in whatever case. We might
// otherwise verify one payload of two, and leave another tool to read the other.
func nextEnvelope(in *json.Decoder) (e Envelope, err error) {
	if opening, err := in.Token(); err != nil || opening != json.Delim('{') {
		return e, errors.New("it does not begin with {")
	}
	members := map[string]json.RawMessage{}
	for in.More() {
		token, err := in.Token()
		name, _ := token.(string)
		var value json.RawMessage
		if err == nil {
			err = in.Decode(&value)
		}
		if err != nil {
			return e, err
		}
		for earlier := range members {
			if strings.EqualFold(earlier, name) {
				return e, fmt.Errorf("it has %q twice", text.Cut(name, 64))
			}
		}
		members[name] = value
		if len(members) > maxMembers {
			return e, errors.New("it has too many members")
		}
	}
	if _, err := in.Token(); err != nil {
		return e, errors.New("it is cut off")
	}
	err = errors.Join(
		json.Unmarshal(members["payloadType"], &e.PayloadType),
		json.Unmarshal(members["payload"], &e.Payload),
		json.Unmarshal(members["signatures"], &e.Signatures))
	if err != nil {
		return e, errors.New("it needs a payloadType, a payload and signatures")
	}
	return e, nil
}
