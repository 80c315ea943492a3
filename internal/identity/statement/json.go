package statement

import (
	"encoding/json"
	"fmt"
	"strings"
)

func readJSON(source string) (Document, bool) {
	d := Document{ink: inkOf(source, spaces)}
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	ok := json.Valid([]byte(source)) && d.jsonValue(decoder, place{})
	d.ignoreKeyOrder()
	return d, ok
}

func (d *Document) jsonValue(decoder *json.Decoder, p place) bool {
	token, err := decoder.Token()
	if err != nil || !d.hasRoom(p) {
		return false
	}
	open, nests := token.(json.Delim)
	if !nests {
		if token == nil {
			d.leaf(p, "null", "null")
		} else {
			d.leaf(p, fmt.Sprintf("%T", token), fmt.Sprint(token))
		}
		return true
	}
	if !decoder.More() {
		d.leaf(p, "empty", map[json.Delim]string{'{': "{}", '[': "[]"}[open])
	}
	seen := map[place]bool{}
	for i := 0; decoder.More(); i++ {
		child := p.item(i)
		if open == '{' {
			key, err := decoder.Token()
			if err != nil {
				return false
			}
			child = p.key(fmt.Sprint(key))
		}
		// Of two equal keys the last wins, so there their order is not layout.
		if seen[child] || !d.jsonValue(decoder, child) {
			return false
		}
		seen[child] = true
	}
	_, err = decoder.Token()
	return err == nil
}
