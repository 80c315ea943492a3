package images

import "github.com/containerd/platforms"

// thisPlatform leaves out the 32-bit platform that the processor could run too: a unit's filter refuses such programs.
func thisPlatform() platforms.MatchComparer { return platforms.OnlyStrict(platforms.DefaultSpec()) }
