package history

import "encoding/hex"

// Blob returns a file's content by its ID.
func (v *Voucher) Blob(id []byte) ([]byte, error) {
	_, content, err := v.read(hex.EncodeToString(id))
	return []byte(content), err
}

// HeadHas returns the content of a file at HEAD, or nil if there is none.
func (v *Voucher) HeadHas(name string) ([]byte, error) {
	head, err := v.commitOf(v.refs(), "HEAD")
	if head == nil {
		return nil, err
	}
	e, err := v.lookup(head, name)
	if err != nil || !e.isFile() {
		return nil, err
	}
	_, content, err := v.read(e.id)
	return []byte(content), err
}
