package certificates

import (
	"bytes"
	"crypto/sha1"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"fmt"
)

// appendToJavaStore returns a store in the JKS format, which every Java reads, with the certificates of another and some more.
func appendToJavaStore(store, authorities []byte) []byte {
	all := embedded(store)
	for block, rest := pem.Decode(authorities); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block.Bytes)
	}
	const magic, version, trusted = 0xfeedfeed, 2, 2
	number := func(b []byte, n int) []byte { return binary.BigEndian.AppendUint32(b, uint32(n)) }
	word := func(b []byte, s string) []byte { return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...) }
	out := number(number(number(nil, magic), version), len(all))
	for i, der := range all {
		out = word(number(out, trusted), fmt.Sprint("authority-", i))
		out = binary.BigEndian.AppendUint64(out, 0) // its date
		out = append(number(word(out, "X.509"), len(der)), der...)
	}
	// The format's checksum, over the customary password in UTF-16.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), out...))
	return append(out, sum[:]...)
}

// embedded finds the certificates in a store. Both JKS, and the PKCS #12 that Java ships, hold them as they are.
func embedded(store []byte) (all [][]byte) {
	sequence := []byte{0x30, 0x82} // with a length of two bytes
	for {
		start := bytes.Index(store, sequence)
		if start < 0 || start+4 > len(store) {
			return all
		}
		end := min(start+4+int(binary.BigEndian.Uint16(store[start+2:])), len(store))
		if _, err := x509.ParseCertificate(store[start:end]); err != nil {
			end = start + 1
		} else {
			all = append(all, store[start:end])
		}
		store = store[end:]
	}
}
