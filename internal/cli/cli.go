// Package cli is the larder command. Each subcommand has a file of its own.
//
// A subcommand does its work in RunE, under cmd.Context(), which ends at the first SIGINT or SIGTERM.
// It writes results to cmd.OutOrStdout() and logs through logger(cmd). Each of its flags can also be
// set from the environment: --some-flag from LARDER_SOME_FLAG.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Exit codes.
const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitNegative    = 3
	exitInterrupted = 130
)

// Main runs the process's command line and returns its exit code. A second signal ends the process at once.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return Run(ctx, os.Args[1:], os.Stdout, os.Stderr)
}

// Run runs one command line and returns its exit code: 0 for success, 1 for a failure, 2 for a wrong
// command line, 3 for a command that ran and whose answer is no, and 130 for one that ctx cut short.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return run(ctx, []*cobra.Command{
		newDashboard(), newDemo(), newDoctor(), newGenerate(), newInspect(), newInvalidate(), newProxy(), newPurge(), newStats(), newWatch(),
	}, args, stdout, stderr)
}

func run(ctx context.Context, subcommands []*cobra.Command, args []string, stdout, stderr io.Writer) int {
	started := false // until then, every error is about the command line
	root := &cobra.Command{
		Use:           "larder",
		Short:         "Tools for Larder, a cache that stays coherent across nodes",
		Long:          "Tools for Larder, a cache that stays coherent across nodes.\n\nEvery flag can also come from the environment: --redis from LARDER_REDIS, and so on.",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(flagsFromEnvironment(cmd), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			started = err == nil
			return err
		},
	}
	root.AddCommand(subcommands...)
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	_, usage := errors.AsType[usageError](err)
	_, negative := errors.AsType[negativeError](err)
	switch {
	case err == nil:
		return exitOK
	case usage || !started:
		fmt.Fprintf(stderr, "%s: %v\nRun '%[1]s --help' for usage.\n", cmd.CommandPath(), userinfo.ReplaceAllString(err.Error(), "://...@"))
		return exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintf(stderr, "%s: interrupted\n", cmd.CommandPath())
		return exitInterrupted
	case negative:
		fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
		return exitNegative
	default:
		fmt.Fprintf(stderr, "%s: %v\n", cmd.CommandPath(), err)
		return exitFailure
	}
}

// userinfo finds the password of a URL that was given in the wrong place, which cobra's errors repeat.
var userinfo = regexp.MustCompile(`://\S*@`)

// usageError is what a command returns for a flag or argument that it cannot accept.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// negativeError is what a command returns when it has done its work, and the answer is no.
type negativeError struct{ error }

// flagsFromEnvironment sets each flag that the command line left out from its variable, unless that is blank.
func flagsFromEnvironment(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		name := "LARDER_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(name))
		if f.Changed || value == "" || f.Name == "help" || f.Name == "version" {
			return
		}
		if err := cmd.Flags().Set(f.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(errs...)
}

// logger returns the logger for a command's diagnostics.
func logger(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
