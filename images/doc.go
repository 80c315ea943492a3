// Package images provides the root file systems of units: the host's own
// programs, or an OCI image kept unpacked in the state directory.
package images
