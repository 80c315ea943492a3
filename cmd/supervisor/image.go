package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"agent-supervisor/images"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func newImageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Keep OCI images for \"run --image\"",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newImageListCommand(), newImageImportCommand(), newImagePullCommand(), newImageRemoveCommand())
	return cmd
}

func newImageListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the stored images",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			records, err := storedImages()
			if err != nil {
				return err
			}
			if !asJSON {
				return printImages(cmd.OutOrStdout(), records)
			}
			for _, r := range records {
				if err := printJSON(cmd.OutOrStdout(), r); err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object a line")
	return cmd
}

func storedImages() ([]images.Record, error) {
	store, err := images.DefaultStore()
	if err != nil {
		return nil, err
	}
	return store.List()
}

func printImages(w io.Writer, records []images.Record) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "IMAGE\tDIGEST\tSIZE\tADDED")
	for _, r := range records {
		fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\n", text.Line(r.Ref), text.Line(r.Digest), megabytes(r.Size), r.Added.Local().Format("2006-01-02 15:04"))
	}
	return table.Flush()
}

func megabytes(n int64) string { return fmt.Sprintf("%.1f MB", float64(n)/1e6) }

func newImageImportCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:     "import FILE",
		Short:   "Store the images of an OCI or \"docker save\" archive",
		Example: "  supervisor image import busybox.tar\n  docker save node:22 | supervisor image import -",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			archive := images.Archive{Reader: cmd.InOrStdin(), Name: name}
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer file.Close()
				archive.Reader, archive.File = file, args[0]
			}
			return addImages(cmd, args[0], func(ctx context.Context, store images.Store, progress *images.Progress) ([]images.Record, error) {
				return store.Import(ctx, archive, progress)
			})
		},
	}
	cmd.Flags().StringVar(&name, "name", "", "store the image under this `REF`, not the archive's own")
	return cmd
}

func newImagePullCommand() *cobra.Command {
	var request policy.Request
	cmd := &cobra.Command{
		Use:   "pull [REF]",
		Short: "Store an image from a registry, or all that a workload lacks",
		Long: `Store an image from a registry, with Docker's login if it needs one.

With no REF, store the images that the workload file names and that are not yet
stored: those of its workloads, and of their services. The file must be trusted.`,
		Example:           "  supervisor image pull python:3.13-slim\n  supervisor image pull\n  supervisor image pull -w test",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return pullMissing(cmd, request)
			}
			if request.File != "" || request.Workload != "" {
				return errors.New("give either a REF, or a workload with -f and -w")
			}
			return pull(cmd, args[0])
		},
	}
	addFileFlag(cmd, &request.File)
	cmd.Flags().StringVarP(&request.Workload, "workload", "w", "", "pull only for the workload `NAME`")
	_ = cmd.RegisterFlagCompletionFunc("workload", completeWorkload) // The flag exists.
	return cmd
}

func pull(cmd *cobra.Command, ref string) error {
	return addImages(cmd, ref, func(ctx context.Context, store images.Store, progress *images.Progress) ([]images.Record, error) {
		record, err := store.Pull(ctx, ref, progress)
		return []images.Record{record}, err
	})
}

// pullMissing loads each workload as a run would, so that no untrusted file chooses which registry is called.
func pullMissing(cmd *cobra.Command, r policy.Request) error {
	file, c, err := openServicesFile(r.File)
	if err != nil {
		return err
	}
	if file == nil {
		return fmt.Errorf("give a REF, since %w", errNoWorkloadFile)
	}
	workloads := file.Workloads()
	if r.Workload != "" {
		workloads = []string{r.Workload}
	}
	var missing []string
	for _, r.Workload = range workloads {
		p, err := policy.Load(r, c)
		if err != nil {
			return err
		}
		missing = append(missing, missingImages(p, c)...)
	}
	if len(missing) == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "no image is missing")
	}
	var failures error
	for _, ref := range slices.Compact(slices.Sorted(slices.Values(missing))) {
		failures = errors.Join(failures, pull(cmd, ref))
		if errors.Is(failures, errInterrupted) {
			break
		}
	}
	return failures
}

var errInterrupted = errors.New("interrupted")

// missingImages lists those of a workload and its services that are not stored.
func missingImages(p *policy.Policy, c policy.Caller) []string {
	refs := []string{p.Image}
	for _, s := range p.Services {
		refs = append(refs, s.Image)
	}
	slices.Sort(refs)
	return slices.DeleteFunc(slices.Compact(refs), func(ref string) bool { return ref == policy.HostImage || c.HasImage(ref) })
}

// addImages runs an import or a pull, and prints what it stored.
func addImages(cmd *cobra.Command, source string, add func(context.Context, images.Store, *images.Progress) ([]images.Record, error)) error {
	store, err := images.DefaultStore()
	if err != nil {
		return err
	}
	// The first signal cleans up; a second ends a read that is stuck.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	var progress images.Progress
	erase := drawProgress(&progress)
	records, err := add(ctx, store, &progress)
	erase()
	if err != nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", cmd.Name(), text.Line(source), err)
	}
	for _, r := range records {
		fmt.Fprintln(cmd.OutOrStdout(), r.Ref, r.Digest)
	}
	return nil
}

// drawProgress keeps a bar on stderr, if that is a terminal, until erase.
func drawProgress(progress *images.Progress) (erase func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return func() {}
	}
	const clearLine = "\r\x1b[K"
	done := make(chan struct{})
	go func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			fmt.Fprint(os.Stderr, clearLine, progressBar(progress))
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		fmt.Fprint(os.Stderr, clearLine)
	}
}

func progressBar(progress *images.Progress) string {
	const width = 24
	total := progress.Total.Load()
	if total <= 0 {
		return "reading the image"
	}
	step, done := "fetching ", progress.Fetched.Load()
	if done >= total {
		step, done = "unpacking", progress.Unpacked.Load()
	}
	filled := int(width * min(max(float64(done)/float64(total), 0), 1))
	return fmt.Sprintf("%s [%-*s] %s of %s", step, width, strings.Repeat("=", filled), megabytes(done), megabytes(total))
}

func newImageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm REF...",
		Short:             "Delete stored images",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeImages,
		RunE: func(cmd *cobra.Command, refs []string) error {
			store, err := images.DefaultStore()
			if err != nil {
				return err
			}
			for _, ref := range refs {
				removed, err := store.Remove(ref)
				if err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "removed", text.Line(removed.Ref))
			}
			return nil
		},
	}
}

func completeImages(*cobra.Command, []string, string) (refs []string, _ cobra.ShellCompDirective) {
	records, _ := storedImages()
	for _, r := range records {
		refs = append(refs, r.Ref)
	}
	return refs, cobra.ShellCompDirectiveNoFileComp
}
