package gitdir

import (
	"slices"
	"strings"
)

// Sources lists the addresses from which the repository takes commits, as a clone does, and then those of its last fetch.
func (r Repo) Sources() (addresses []string) {
	settings, _ := ReadConfig(r.Common + "/config") // A broken file names no remote.
	for _, s := range settings {
		if s.Name() == "remote.url" {
			addresses = append(addresses, s.Value)
		}
	}
	fetched, _ := ReadFile(r.Common + "/FETCH_HEAD")
	for line := range strings.Lines(string(fetched)) {
		// The last field is "branch 'NAME' of ADDRESS", or the address alone.
		address := strings.TrimSpace(line[strings.LastIndexByte(line, '\t')+1:])
		if _, rest, named := strings.Cut(address, "' of "); named {
			address = rest
		}
		addresses = append(addresses, address)
	}
	return slices.Compact(addresses)
}
