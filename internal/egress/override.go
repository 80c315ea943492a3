package egress

import (
	"encoding/json"
	"mime"
	"mime/multipart"
	"strings"
)

// override names the part of a request with which a framework, or a proxy before it, would take it for another.
func (r *Request) override() string {
	for name := range r.Header {
		// CGI makes no difference between the two.
		switch plain := strings.ReplaceAll(strings.ToLower(name), "_", "-"); plain {
		case "x-http-method-override", "x-http-method", "x-method-override", "x-original-method", "x-forwarded-method",
			"x-original-url", "x-original-uri", "x-rewrite-url", "x-forwarded-uri", "x-forwarded-prefix", "x-forwarded-host", "x-host", "forwarded":
			return "the header " + name
		}
	}
	if len(r.Header.Values("Content-Type")) > 1 {
		return "a second Content-Type"
	}
	if formNamesMethod(r.URL.RawQuery) || r.bodyNamesMethod() {
		return "the field _method"
	}
	return ""
}

func (r *Request) bodyNamesMethod() bool {
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if strings.HasPrefix(kind, "multipart/") {
		parts := multipart.NewReader(strings.NewReader(r.Body), parameters["boundary"])
		for part, err := parts.NextRawPart(); err == nil; part, err = parts.NextRawPart() {
			if namesMethod(part.FormName()) {
				return true
			}
		}
		return false
	}
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(r.Body), &fields) // Anything else has no fields.
	for name := range fields {
		if namesMethod(name) {
			return true
		}
	}
	// Rack takes a body of no type for a form.
	return (kind == "" || kind == "application/x-www-form-urlencoded") && formNamesMethod(r.Body)
}

func formNamesMethod(form string) bool {
	for pair := range strings.FieldsFuncSeq(form, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, _ := strings.Cut(pair, "=")
		if namesMethod(unescape(strings.ReplaceAll(name, "+", " "))) {
			return true
		}
	}
	return false
}

// namesMethod allows for PHP, which turns a dot into an underscore, and for Rack, which drops brackets.
func namesMethod(field string) bool {
	switch strings.ToLower(strings.Trim(field, " []")) {
	case "_method", ".method", "$httpmethod", "x-http-method-override", "_httpmethod":
		return true
	}
	return false
}
