//go:build !amd64 || purego

package redact

func squeezeFast(_, _ []byte) (written, read int) { return 0, 0 }

func skipLines([]byte) int { return 0 }
