package stage_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"agent-supervisor/internal/changes/stage"
)

// Apply a staged unit's work, unless it conflicts with the host's.
func Example() {
	ctx, dir := context.Background(), stage.Dir(os.Args[1])
	review, err := dir.Review(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, item := range review.Items {
		fmt.Println(item.Status, item.Path, item.Conflict)
	}
	review.Close()
	if _, err := dir.Apply(ctx, stage.Options{}); err != nil {
		log.Fatal(err)
	}
}
