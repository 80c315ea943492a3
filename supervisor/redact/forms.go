package redact

import (
	"bytes"
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// fragment is the shortest piece of a canary that is a leak, and the shortest run of a secret that is redacted.
const fragment = 16

// A secret of minCuttable bytes or more is found without its last maxCut too.
const (
	minCuttable = 16
	maxCut      = 2
)

type encoding uint8

const (
	asPlain encoding = iota
	asBase64
	asBase32
	asHex
	asPercent
	asJSON
	asReversed
	asUTF16
)

func (e encoding) String() string {
	return [...]string{"plain", "base64", "base32", "hex", "percent", "json", "reversed", "utf-16"}[e]
}

// pattern is one form of one secret, without its blanks.
type pattern struct {
	text     []byte
	secret   int32
	encoding encoding
}

// patterns collects the forms that are spelled out in advance. Escapes, colours
// and dumps have too many spellings for that, and are undone in the stream.
type patterns struct {
	list    []pattern
	size    int
	longest int
	secret  int32 // the one being added
}

func (p *patterns) addSecret(index int32, secret Secret) {
	p.secret = index
	value := bytes.TrimFunc([]byte(secret.Value), func(r rune) bool { return r <= ' ' })
	p.addEndings(value)
	p.addForms(value)
	p.addQuoted(value, true)
	if secret.Canary {
		for i := 0; i+fragment <= len(value); i++ {
			p.addForms(value[i : i+fragment])
		}
		return
	}
	// The rest is quickly guessed.
	for cut := 1; cut <= maxCut && visible(value) >= minCuttable; cut++ {
		p.add(asPlain, value[:len(value)-cut])
	}
	p.addRuns(string(value))
	for _, part := range parts(string(value)) {
		p.addForms([]byte(part))
		p.addQuoted([]byte(part), false)
	}
}

func (p *patterns) add(e encoding, form []byte) {
	text := squeeze(make([]byte, len(form)), form)
	if len(text) < minLength {
		return
	}
	p.list = append(p.list, pattern{text, p.secret, e})
	p.size += len(text)
	p.longest = max(p.longest, len(text))
}

func (p *patterns) addForms(value []byte) {
	if visible(value) < minLength {
		return
	}
	p.addText(value)
	backwards := slices.Clone(value)
	slices.Reverse(backwards)
	p.add(asReversed, backwards)
	if utf8.Valid(value) && utf8.RuneCount(value) < len(value) {
		p.addUnicode(bytes.Runes(value))
	}
	digits := hex.AppendEncode(nil, value)
	p.add(asHex, digits)
	p.add(asHex, bytes.ToUpper(digits))
	p.add(asHex, cArray(value))
	p.addBase64Cores(value)
	for lead := range 5 {
		p.add(asBase32, core(value, lead, 5, base32.StdEncoding.AppendEncode))
	}
}

// addText adds a value, and what is left of it where the stream's unescaping
// undoes more than was done to it.
func (p *patterns) addText(value []byte) {
	p.add(asPlain, value)
	if bytes.Contains(value, []byte(" ")) {
		p.add(asPercent, bytes.ReplaceAll(value, []byte(" "), []byte("+")))
	}
	if bytes.ContainsAny(value, "\"\\\r\n\t") { // for JSON within JSON
		p.add(asJSON, []byte(strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\r", `\r`, "\n", `\n`, "\t", `\t`).Replace(string(value))))
	}
	if nextEscape(value, 0) < len(value) {
		p.add(asPlain, unescapeAll(value))
		p.add(asJSON, unescapeAll(bytes.ReplaceAll(value, []byte(`\`), []byte(`\\`))))
	}
}

// addUnicode adds the forms that differ from others only beyond ASCII: the
// zero bytes of UTF-16 are blanks.
func (p *patterns) addUnicode(runes []rune) {
	var little, big []byte
	for _, unit := range utf16.Encode(runes) {
		little, big = binary.LittleEndian.AppendUint16(little, unit), binary.BigEndian.AppendUint16(big, unit)
	}
	p.add(asUTF16, little)
	p.add(asUTF16, big)
	slices.Reverse(runes)
	p.add(asReversed, []byte(string(runes)))
}

func (p *patterns) addBase64Cores(value []byte) {
	for lead := range 3 {
		p.addBase64(core(value, lead, 6, base64.RawStdEncoding.AppendEncode))
	}
}

func (p *patterns) addBase64(form []byte) {
	p.add(asBase64, form)
	if bytes.ContainsAny(form, "+/") {
		p.add(asBase64, bytes.ReplaceAll(bytes.ReplaceAll(form, []byte("+"), []byte("-")), []byte("/"), []byte("_")))
	}
}

// addEndings adds a value encoded alone, so that its last bits and its padding go with it.
func (p *patterns) addEndings(value []byte) {
	for _, alone := range [][]byte{value, append(slices.Clip(value), '\n')} {
		p.addBase64(base64.StdEncoding.AppendEncode(nil, alone))
		p.add(asBase32, base32.StdEncoding.AppendEncode(nil, alone))
	}
}

// cArray spells a value as xxd -i does.
func cArray(value []byte) []byte {
	array := make([]byte, 0, 5*len(value))
	for i := range value {
		array = hex.AppendEncode(append(array, ",0x"...), value[i:i+1])
	}
	return array[1:]
}

// core returns the characters, of so many bits each, that depend only on value
// when it is encoded after lead other bytes.
func core(value []byte, lead, bits int, encode func(dst, src []byte) []byte) []byte {
	shifted := append(make([]byte, lead, lead+len(value)), value...)
	return encode(nil, shifted)[(lead*8+bits-1)/bits : len(shifted)*8/bits]
}
