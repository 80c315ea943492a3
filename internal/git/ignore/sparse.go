package ignore

import "path"

// Sparse returns whether the patterns of a sparse checkout keep a file, which is named from the top of the work tree.
func Sparse(patterns string) func(name string) bool {
	f := &ruleFile{rules: parse(patterns)}
	return func(name string) bool {
		for at, isDir := "/"+name, false; at != "/"; at, isDir = path.Dir(at), true {
			if r := f.match(at, path.Base(at), isDir); r != nil {
				return !r.negated
			}
		}
		return false
	}
}

// Literal is the rule for one path from the top of a work tree. A line end cannot be spelt, so any byte stands for it.
func Literal(name string) string {
	rule := []byte{'/'}
	for _, c := range []byte(name) {
		switch c {
		case '\n', '\r':
			rule = append(rule, '?')
		case '*', '?', '[', '\\', ' ':
			rule = append(rule, '\\', c)
		default:
			rule = append(rule, c)
		}
	}
	return string(rule)
}
