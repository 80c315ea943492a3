// Package supervised lets package sandbox tell that a box is asked for by package
// supervisor, which has applied the managed policy. No other program can import it.
package supervised

// Mark is embedded in a launcher.
type Mark struct{}

func (Mark) supervised() {}

// Has says whether a launcher has the mark.
func Has(launcher any) bool {
	_, marked := launcher.(interface{ supervised() })
	return marked
}
