package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// runProbe runs the frame over one command, whose argument chooses how it ends.
func runProbe(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	cmd := &cobra.Command{Use: "probe", Args: cobra.MaximumNArgs(1)}
	name := cmd.Flags().String("probe-name", "", "")
	count := cmd.Flags().Int("probe-count", 1, "")
	_ = cmd.MarkFlagRequired("probe-name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch strings.Join(args, "") {
		case "fail":
			return errors.New("it broke")
		case "refuse":
			return usageError{errors.New("not like that")}
		}
		fmt.Fprint(cmd.OutOrStdout(), *name, " ", *count)
		return cmd.Context().Err()
	}
	var out, errs strings.Builder
	code = run(ctx, []*cobra.Command{cmd}, args, &out, &errs)
	return code, out.String(), errs.String()
}

func TestFrame(t *testing.T) {
	for _, c := range []struct {
		args, env      string
		code           int
		stdout, stderr string
	}{
		{args: "", stdout: "Available Commands"},
		{args: "--version", stdout: "larder version "},
		{args: "probe --probe-name a", stdout: "a 1"},
		{args: "probe", env: "LARDER_PROBE_NAME=b\r", stdout: "b 1"},
		{args: "probe --probe-name a", env: "LARDER_PROBE_NAME=b", stdout: "a 1"},
		{args: "probe --probe-name a", env: "LARDER_PROBE_COUNT=", stdout: "a 1"},
		{args: "probe --probe-name a", env: "LARDER_PROBE_COUNT=many", code: 2, stderr: "LARDER_PROBE_COUNT"},
		{args: "probe --probe-name a", env: "LARDER_VERSION=1.2", stdout: "a 1"},
		{args: "probe", code: 2, stderr: `"probe-name" not set`},
		{args: "probe --probe-name a b c", code: 2, stderr: "larder probe --help"},
		{args: "probe --nonsense", code: 2, stderr: "unknown flag"},
		{args: "redis://u:hush@host", code: 2, stderr: `"redis://...@host"`},
		{args: "prob", code: 2, stderr: "Did you mean"},
		{args: "probe --probe-name a refuse", code: 2, stderr: "not like that"},
		{args: "probe --probe-name a fail", code: 1, stderr: "larder probe: it broke\n"},
	} {
		t.Run(c.args+" "+c.env, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.env, "="); ok {
				t.Setenv(name, value)
			}
			code, stdout, stderr := runProbe(t.Context(), strings.Fields(c.args)...)
			if code != c.code || !strings.Contains(stdout, c.stdout) || !strings.Contains(stderr, c.stderr) {
				t.Errorf("got %d, %q, %q; want %d, %q, %q", code, stdout, stderr, c.code, c.stdout, c.stderr)
			}
		})
	}
}

func TestFrameReportsInterruption(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if code, _, stderr := runProbe(ctx, "probe", "--probe-name=a"); code != exitInterrupted {
		t.Errorf("got %d, %q", code, stderr)
	}
}
