//go:build !amd64 || purego

package redact

func squeezeFast(_, _ []byte) (written, read int) { return 0, 0 }

func skipLines([]byte) int { return 0 }

func indexFast([]uint16, []byte) int { return 0 }

func skipPlain([]byte) int { return 0 }
