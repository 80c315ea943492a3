package redact

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"strings"
)

const (
	armour = "-----"
	// A field of a key that is shorter than this is a version, an exponent or a name.
	minKeyField = 20
)

// cutKeys takes the PEM blocks out of a text, and returns the private stretches of
// their base64. The rest of a key also stands in its certificate and its .pub file.
func cutKeys(text string) (private []string, rest string) {
	var others strings.Builder
	for {
		before, block, _ := strings.Cut(text, armour+"BEGIN ")
		label, block, _ := strings.Cut(block, armour)
		body, after, closed := strings.Cut(block, armour+"END "+label+armour)
		if !closed {
			return private, others.String() + text
		}
		others.WriteString(before + "\n")
		text = after
		if !strings.Contains(label, "CERTIFICATE") && !strings.Contains(label, "PUBLIC") && !strings.Contains(label, "PARAMETERS") {
			private = append(private, privateStretches(body)...)
		}
	}
}

// privateStretches takes all of a key that it cannot read for private.
func privateStretches(body string) (stretches []string) {
	var joined strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(body, `\n`, "\n")) {
		if !strings.Contains(line, ":") { // as a header has
			joined.WriteString(strings.Join(strings.Fields(line), ""))
		}
	}
	digits := joined.String()
	key, _ := base64.StdEncoding.DecodeString(digits) // What is cut short has no fields.
	fields := derFields(key)
	if rest, ok := bytes.CutPrefix(key, []byte("openssh-key-v1\x00")); ok {
		fields = sshFields(rest)
	}
	if len(fields) == 0 {
		return []string{digits}
	}
	// Fields that follow each other make one stretch.
	first, last := fields[0], fields[len(fields)-1]
	start, end := bytes.Index(key, first), bytes.LastIndex(key, last)+len(last)
	return []string{digits[start*4/3 : (end*4+2)/3]}
}

// derFields returns the long numbers and strings of a key in DER, less the modulus of RSA.
func derFields(der []byte) (fields [][]byte) {
	var sequence asn1.RawValue
	if rest, err := asn1.Unmarshal(der, &sequence); err != nil || len(rest) > 0 || sequence.Tag != asn1.TagSequence {
		return nil
	}
	pastModulus := false
	for rest := sequence.Bytes; len(rest) > 0; {
		var field asn1.RawValue
		var err error
		if rest, err = asn1.Unmarshal(rest, &field); err != nil {
			return nil
		}
		switch {
		case field.Class != asn1.ClassUniversal || len(field.Bytes) < minKeyField:
		case field.Tag == asn1.TagInteger && !pastModulus:
			pastModulus = true
		case field.Tag == asn1.TagInteger:
			fields = append(fields, field.Bytes)
		case field.Tag == asn1.TagOctetString:
			// PKCS #8 wraps a key in another.
			if inner := derFields(field.Bytes); inner != nil {
				return inner
			}
			return [][]byte{field.Bytes}
		}
	}
	return fields
}

// sshFields returns the long fields of an OpenSSH key, less what its public key has too.
func sshFields(rest []byte) (fields [][]byte) {
	const wordSize = 4
	skip := func(n int) { rest = rest[min(n, len(rest)):] }
	next := func() []byte {
		if len(rest) < wordSize || int(binary.BigEndian.Uint32(rest)) > len(rest)-wordSize {
			rest = nil
			return nil
		}
		field := rest[wordSize:][:binary.BigEndian.Uint32(rest)]
		skip(wordSize + len(field))
		return field
	}
	cipher := next()
	next()         // the function that derives a key from the passphrase
	next()         // its options
	skip(wordSize) // the number of keys
	public := next()
	rest = next()
	if string(cipher) != "none" && len(rest) > 0 {
		return [][]byte{rest}
	}
	skip(2 * wordSize) // a check of the passphrase
	var all [][]byte
	for field := next(); field != nil; field = next() {
		all = append(all, field)
	}
	// The last is the comment.
	for _, field := range all[:max(len(all)-1, 0)] {
		// Ed25519 repeats the public key after its seed.
		if half := len(field) / 2; half >= minKeyField && bytes.HasSuffix(public, field[half:]) {
			field = field[:half]
		}
		if len(field) >= minKeyField && !bytes.Contains(public, field) {
			fields = append(fields, field)
		}
	}
	return fields
}
