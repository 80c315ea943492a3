package policy

import (
	"bytes"
	"reflect"
	"slices"

	"agent-supervisor/internal/safefs"
)

// WorkloadFile is a workload file that had a part in a policy, or would have had one.
type WorkloadFile struct {
	Use  Use
	Path string
	// Content is as it was read. It is nil for a dropped file that cannot be.
	Content []byte
}

// Use says what became of a workload file.
type Use string

// The uses.
const (
	FoundFile    Use = "found"
	NamedFile    Use = "named"
	BorrowedFile Use = "borrowed" // only its protected and hidden paths apply
	DroppedFile  Use = "dropped"  // it would apply, had no other been named
)

// setFiles notes the file that is being run. borrowFrom notes the others that apply.
func (b builder) setFiles() error {
	switch {
	case b.file == nil:
	case !b.file.Found:
		b.Files = append(b.Files, WorkloadFile{NamedFile, b.File, b.file.Content})
		b.noteDropped()
	case b.chosen:
		b.Files = append(b.Files, WorkloadFile{FoundFile, b.File, b.file.Content})
	}
	return nil
}

func (b builder) noteDropped() {
	for _, path := range unique(slices.Concat(filesIn(b.caller.files, safefs.Trace(b.caller.Dir).Path), b.filesAround())) {
		content, err := readBounded(b.caller.files, path, true)
		if err != nil || !bytes.Equal(content, b.file.Content) {
			b.Files = append(b.Files, WorkloadFile{DroppedFile, path, content})
		}
	}
}

// setOrigins notes who set each key.
func (b builder) setOrigins() error {
	b.Origins = map[string][]Origin{}
	b.noteOrigins(reflect.ValueOf(&b.spec).Elem(), "")
	return nil
}

// placed is any kind of setting.
type placed interface{ origin() Origin }

func (s setting[T]) origin() Origin { return s.at }

func (p *Policy) noteOrigins(v reflect.Value, key string) {
	if v.IsZero() {
		return
	}
	if s, ok := v.Interface().(placed); ok {
		p.noteOrigin(s.origin(), key)
		return
	}
	if key != "" && v.Kind() != reflect.Slice {
		key += "."
	}
	switch v.Kind() {
	case reflect.Slice:
		for _, entry := range v.Seq2() {
			p.noteOrigins(entry, key)
		}
	case reflect.Map:
		for name, entry := range v.Seq2() {
			p.noteOrigins(entry, key+name.String())
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			p.noteOrigins(value, key+field.Tag.Get("key"))
		}
	}
}

func (p *Policy) noteOrigin(at Origin, key string) {
	known := p.Origins[key]
	switch i := slices.IndexFunc(known, func(o Origin) bool { return o.Source == at.Source }); {
	case i < 0:
		p.Origins[key] = append(known, at)
	case known[i].Line != at.Line:
		known[i].Line = 0
	}
}
