package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
)

func newDoctor() *cobra.Command {
	var (
		f      fleetFlags
		strict bool
	)
	cmd := &cobra.Command{
		Use:   "doctor --redis URL",
		Short: "Check a Redis and the nodes on it, and say how to fix what is wrong",
		Long: "Check each primary's version, eviction policy, memory, persistence, replication and latency, this user's ACL,\n" +
			"and the running nodes. Give it the application's URL. It changes no setting. The exit code is 3 if a check fails.",
		Example: "  larder doctor --redis redis+sentinel://app:password@s1,s2,s3/mymaster",
		Args:    cobra.NoArgs,
	}
	f.add(cmd)
	f.addJSON(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "count a warning as a failure")
	cmd.Flags().BoolVar(&f.config.NeverRollsBack, "never-rolls-back", false, "check as an application with this setting would, if none has run yet")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var result struct {
			Findings []admin.Finding `json:"findings"`
			Failures int             `json:"failures"`
			Warnings int             `json:"warnings"`
		}
		server := ""
		record := func(finding admin.Finding) {
			switch result.Findings = append(result.Findings, finding); finding.Level {
			case admin.Fail:
				result.Failures++
			case admin.Warn:
				result.Warnings++
			}
			if !f.json { // as they come, since a server that hangs makes each take seconds
				printFinding(cmd.OutOrStdout(), finding, server)
				server = finding.Server
			}
		}
		err := f.withConfig(nil, func(config larder.Config) error { return admin.Doctor(cmd.Context(), config, record) })
		if err != nil {
			return err
		}
		summary := fmt.Errorf("checks: %d, failed: %d, warnings: %d", len(result.Findings), result.Failures, result.Warnings)
		negative := result.Failures > 0 || strict && result.Warnings > 0
		err = f.print(cmd, result, func(w io.Writer) {
			if fmt.Fprintln(w); !negative {
				fmt.Fprintln(w, summary)
			}
		})
		if err == nil && negative {
			return negativeError{summary}
		}
		return err
	}
	return cmd
}

// printFinding gives each server's findings under its address.
func printFinding(w io.Writer, f admin.Finding, lastServer string) {
	if f.Server != lastServer {
		fmt.Fprintln(w, strings.TrimSuffix("\n"+f.Server, "\n"))
	}
	fmt.Fprintf(w, "  %-6s%-13s%s\n", f.Level, f.Check, printable(f.Found))
	if f.Fix != "" {
		fmt.Fprintf(w, "%21sfix: %s\n", "", f.Fix)
	}
}
