package text

import (
	"regexp"
	"sync"
)

// Regexp compiles an expression when it is first needed. One that is compiled as a package loads slows every start.
func Regexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
