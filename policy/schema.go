package policy

import (
	"encoding/json"
	"reflect"
	"strings"
)

// schema is the part of JSON Schema, draft 7, that the workload file needs.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Const       int                `json:"const,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     float64            `json:"minimum,omitempty"`
	Maximum     float64            `json:"maximum,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Names       *schema            `json:"propertyNames,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Entries     map[string]*schema `json:"patternProperties,omitempty"`
	Additional  *bool              `json:"additionalProperties,omitempty"`
}

// Schema returns the JSON Schema of the workload file.
func Schema() ([]byte, error) {
	s := schemaOf(reflect.TypeFor[fileSpec](), true)
	s.Dialect, s.Title, s.Type = "http://json-schema.org/draft-07/schema#", FileName, []string{"object"}
	text, err := json.MarshalIndent(s, "", "  ")
	return append(text, '\n'), err
}

// schemaOf describes a type. While guarded, it marks the keys that need trust.
func schemaOf(t reflect.Type, guarded bool) *schema {
	switch value := reflect.New(t).Interface().(type) {
	case *envValue:
		return &schema{Type: []string{"string", "number", "boolean", "null"}}
	case *agentNames:
		return &schema{AnyOf: []*schema{schemaOf(t.Elem(), false), schemaOf(reflect.SliceOf(t.Elem()), false)}}
	case leaf:
		return schemaOf(value.slot(Origin{}).Type(), false)
	case enum:
		return &schema{Enum: value.choices()}
	}
	switch t.Kind() {
	case reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(t.Elem(), guarded)}
	case reflect.Map:
		return &schema{Type: []string{"object", "null"}, Names: schemaOf(t.Key(), false), Entries: map[string]*schema{".": schemaOf(t.Elem(), guarded)}}
	case reflect.Struct:
		s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Additional: new(false)}
		for field := range t.Fields() {
			key, found := field.Tag.Get("key"), field.Tag.Get("found")
			property := schemaOf(field.Type, guarded && found == "some")
			property.Description = field.Tag.Get("doc")
			if guarded && found == "" {
				property.Description += trustNote(safeValues(field))
			}
			s.Properties[key] = property
			if field.Tag.Get("required") == "yes" {
				s.Required = append(s.Required, key)
			}
		}
		return s
	}
	return scalarSchema(t)
}

func trustNote(safe []string) string {
	if len(safe) == 0 {
		return " Needs trust."
	}
	return " Needs trust, unless it is " + strings.Join(safe, " or ") + "."
}

func scalarSchema(t reflect.Type) *schema {
	switch reflect.Zero(t).Interface().(type) {
	case version:
		return &schema{Const: 1}
	case bool:
		return &schema{Type: []string{"boolean"}}
	case literal:
		return &schema{Type: []string{"string", "number", "boolean"}}
	case shortName:
		return &schema{Type: []string{"string"}, Pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"}
	case envName:
		return &schema{Type: []string{"string"}, Pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
	case webURL:
		return &schema{Type: []string{"string"}, Pattern: "^https?://"}
	case port:
		return &schema{Type: []string{"integer"}, Minimum: 1, Maximum: 65535}
	case portPair:
		return &schema{Type: []string{"integer", "string"}, Minimum: 1, Maximum: 65535, Pattern: "^[0-9]+(:[0-9]+)?$"}
	case serviceName:
		return &schema{Type: []string{"string"}, Pattern: "^[A-Za-z][A-Za-z0-9_-]{0,62}$"}
	case count:
		return &schema{Type: []string{"integer"}, Minimum: 1, Maximum: maxPids}
	case tokenCount:
		return &schema{Type: []string{"integer", "string"}, Pattern: "^[0-9][0-9_]*(\\.[0-9]+)? *[KMBkmb]?$", Minimum: 1, Maximum: maxTokens}
	case cores:
		return &schema{Type: []string{"number"}, Minimum: 0.01}
	case byteSize:
		return &schema{Type: []string{"string", "integer"}, Pattern: "^[0-9.]+ *[KMGTkmgt]?[Ii]?[Bb]?$", Minimum: 1 << 20}
	case duration:
		return &schema{Type: []string{"string"}, Pattern: "^([0-9.]+ *(ns|us|ms|s|m|h) *)+$"}
	}
	return &schema{Type: []string{"string"}}
}
