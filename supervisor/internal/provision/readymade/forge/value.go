package forge

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxNesting bounds the depth of JSON and of a query.
const maxNesting = 40

// value is a piece of JSON, or an argument in a query. Its zero is null.
type value struct {
	// text is that of a string or of an enum's member.
	text string
	// number is a number in JSON, as it was written.
	number string
	fields map[string]value
	isText bool
	isSet  bool
}

func textValue(text string) value { return value{text: text, isText: true, isSet: true} }

// only refuses an object with a field that is not in the list.
func (v value) only(list string) error {
	for _, name := range slices.Sorted(maps.Keys(v.fields)) {
		if !listed(list, name) {
			return fmt.Errorf("it may not set %.60q; it may set %s", name, strings.Join(strings.Fields(list), ", "))
		}
	}
	return nil
}

// parseObject reads one JSON object. It refuses all that two parsers may read differently.
func parseObject(body string) (value, error) {
	if len(body) > maxBody || !utf8.ValidString(body) {
		return value{}, fmt.Errorf("the body must be UTF-8, of at most %d MiB", maxBody>>20)
	}
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.UseNumber()
	v, err := parseValue(decoder, 0)
	if err != nil {
		return v, fmt.Errorf("the body is not plain JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) || v.fields == nil {
		return v, errors.New("the body is not one JSON object")
	}
	return v, nil
}

func parseValue(decoder *json.Decoder, depth int) (value, error) {
	token, err := decoder.Token()
	if text, ok := token.(string); ok {
		return textValue(text), nil
	}
	opening, nested := token.(json.Delim)
	if !nested {
		number, _ := token.(json.Number)
		return value{number: string(number), isSet: token != nil}, err
	}
	if depth == maxNesting {
		return value{}, errors.New("it is nested too deeply")
	}
	v := value{isSet: true}
	if opening == '{' {
		v.fields = map[string]value{}
	}
	for decoder.More() {
		var key value
		if v.fields != nil {
			if key, err = parseValue(decoder, depth+1); err != nil {
				return v, err
			}
		}
		member, err := parseValue(decoder, depth+1)
		if err != nil {
			return v, err
		}
		if _, again := v.fields[key.text]; again {
			return v, fmt.Errorf("it has the key %.60q twice", key.text)
		}
		if v.fields != nil {
			v.fields[key.text] = member
		}
	}
	_, err = decoder.Token()
	return v, err
}
