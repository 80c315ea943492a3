package policy

import (
	"fmt"
	"strings"

	"github.com/distribution/reference"
)

// splitImage reads an entry as Docker reads a name, though it may have a * in it.
func splitImage(entry string) (registry, name, version string) {
	registry, name, _ = strings.Cut(entry, "/")
	if name == "" || !strings.ContainsAny(registry, ".:") && registry != "localhost" && registry != "*" {
		registry, name = "docker.io", entry
	}
	if i := strings.IndexAny(name, ":@"); i >= 0 {
		name, version = name[:i], name[i:]
	}
	if i := strings.Index(version, "@"); i >= 0 {
		version = version[i:]
	}
	if registry == "docker.io" && !strings.Contains(name, "/") && strings.Trim(name, "*") != "" {
		name = "library/" + name
	}
	return registry, name, version
}

func checkImage(entry string) error {
	if _, err := reference.ParseDockerRef(strings.ReplaceAll(entry, "*", "x")); err != nil {
		return fmt.Errorf("%q is not an image's name; write [REGISTRY/]NAME[:TAG], where a * stands for any text", entry)
	}
	return nil
}

// coversImage takes an entry with no tag for all tags and digests.
func coversImage(entry, value string) bool {
	image, err := reference.ParseDockerRef(value)
	if err != nil || entry == "*" {
		return entry == "*"
	}
	registry, name, version := splitImage(entry)
	return starred(registry, reference.Domain(image)) && starred(name, reference.Path(image)) &&
		(version == "" || version == ":*" || starred(version, strings.TrimPrefix(image.String(), image.Name())))
}
