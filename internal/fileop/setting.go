package fileop

// Property is what an Alter sets.
type Property uint8

// The properties.
const (
	Other Property = iota // times and flags
	Mode
	Owner
	Attribute // an extended one
)

// Setting is what an Alter asks for.
type Setting struct {
	Property Property
	Mode     uint32
	// UID and GID are -1 where they stay.
	UID, GID int
	// Name and Value are an attribute's. Value is empty if it is removed.
	Name  string
	Value []byte
}
