package redact_test

import (
	"encoding/base64"
	"fmt"
	"log"
	"os"

	"agent-supervisor/supervisor/redact"
)

func Example() {
	set, err := redact.New(redact.Secret{Name: "PASSWORD", Value: "correct-horse-battery"})
	if err != nil {
		log.Fatal(err)
	}
	w := set.Writer(os.Stdout, redact.Options{})
	defer w.Close()
	fmt.Fprintln(w, "Authorization: Basic", base64.StdEncoding.EncodeToString([]byte("admin:correct-horse-battery")))
	// Output: Authorization: Basic YWRtaW46[REDACTED:PASSWORD]
}
