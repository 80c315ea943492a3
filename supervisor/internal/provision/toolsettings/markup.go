package toolsettings

import (
	"bytes"
	"encoding/xml"
	"io"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
)

// element is XML without its comments, where old passwords live on.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Text       string     `xml:",chardata"`
	Children   []element  `xml:",any"`
}

var markup = format{
	parse: func(content string) (settings, error) {
		decoder := xml.NewDecoder(strings.NewReader(content))
		// The content is UTF-8 by now, whatever it declares.
		decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
		var root element
		return root, decoder.Decode(&root)
	},
	write: func(s settings) ([]byte, error) {
		content, err := xml.MarshalIndent(s, "", "  ")
		return append(bytes.TrimSpace(content), '\n'), err
	},
}

// The tools read only one such file.
func (e element) over(settings) settings { return e }

func (e element) clean(j *judge) settings {
	if kept, keep := e.cleanAt(j, nil); keep && len(kept.Children) > 0 {
		return kept
	}
	return nil
}

// cleanAt keeps an element with all of its attributes and its text, or not at all.
func (e element) cleanAt(j *judge, above []string) (kept element, keep bool) {
	key := append(slices.Clip(above), e.XMLName.Local)
	// NuGet writes <add key="NAME" value="VALUE">.
	if i := slices.IndexFunc(e.Attributes, func(a xml.Attr) bool { return a.Name.Local == "key" }); i >= 0 {
		key[len(key)-1] = e.Attributes[i].Value
	}
	if j.rules.on(key) == outside || holdsLogin(key) {
		return kept, j.expect(key)
	}
	kept.XMLName.Local = e.XMLName.Local
	for _, a := range e.Attributes {
		if a.Name.Space != "" || a.Name.Local == "xmlns" {
			continue
		}
		if a.Name.Local != "key" {
			if credential.NamesLogin(a.Name.Local) {
				return kept, j.expect(key)
			}
			if a.Value, keep = j.value(key, a.Value); !keep {
				return kept, false
			}
		}
		kept.Attributes = append(kept.Attributes, a)
	}
	if len(e.Children) == 0 {
		kept.Text, keep = j.value(key, strings.TrimSpace(e.Text))
		return kept, keep
	}
	for _, child := range e.Children {
		if clean, keep := child.cleanAt(j, key); keep {
			kept.Children = append(kept.Children, clean)
		}
	}
	return kept, true
}
