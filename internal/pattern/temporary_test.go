package pattern

import (
	"strings"
	"testing"
)

func TestTemporaryNames(t *testing.T) {
	for want, names := range map[bool]string{
		true: `sedAb12Cd XXq8Zt0a 4913 .goutputstream-1A2B3C tmp tmp.aBcDeFgHiJ tmpk3_9x0ab .tmpAb12Cd new.tmp ci.yml.412.tmp .ci.yml.swp .ci.yml.swx ci.yml~ #ci.yml#
			ci.yml.bak ci.yml.new .ci.yml.tmp ci.yml.tmp.412.1767225600000 ci.ymlAb12Cd .ci.yml.qwerty ci.yml.oAb12Cd ci.yml~412 ci.yml___jb_tmp___ ci.yml.0f3a9c`,
		false: `ci.yml release.yml ci.yaml ci.yml.yml ci.yml.yaml ci.yml.json ci.yml.md tmp.yml temp.yml sed.yml ci.yml2 ci.yml-old.yml pre-push x evil
			template release.yml.tmp release.yml.bak .release.yml.swp`,
	} {
		for name := range strings.FieldsSeq(names) {
			if Temporary(name, "ci.yml") != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}
