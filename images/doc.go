// Package images keeps the OCI images that units can run in.
//
// A [Store] takes images from a registry or an archive, checks each layer
// against its digest, and keeps them unpacked in the state directory. It needs
// neither root nor a daemon. A workload then names an image with "image".
package images
