package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
	"github.com/larder-go/larder/internal/backoff"
)

func newStats() *cobra.Command {
	var (
		f      fleetFlags
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "stats --redis URL",
		Short: "Show what every node and cache is doing",
		Long: "Show a fleet's caches, hot keys, nodes, queues, SQL statements, and the events of the last hour.\n" +
			"Counts run from each node's start. Rates and latencies are of the second for which the command watches.",
		Example: "  larder stats --redis redis://cache.internal\n" +
			"  larder stats --redis redis://cache.internal --follow --json | jq .traffic.per_second.loads",
		Args: cobra.NoArgs,
	}
	f.add(cmd)
	f.addJSON(cmd)
	f.addDataRedis(cmd)
	cmd.Flags().BoolVar(&follow, "follow", false, "print again every two seconds, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		return f.joinWithQueues(cmd, func(client, queueClient *larder.Client) error {
			for monitor := admin.NewMonitor(client, queueClient); ; {
				v, err := monitor.Look(ctx)
				if err == nil {
					err = f.print(cmd, v, func(w io.Writer) { printView(w, v) })
				}
				switch {
				case follow && ctx.Err() != nil:
					return nil // which is how --follow is meant to end
				case err == nil && !follow && v.RedisError != "":
					return errors.New("the nodes could not be asked")
				case err != nil || !follow:
					return err
				}
				if backoff.Sleep(ctx, 2*time.Second) != nil {
					return nil
				}
			}
		})
	}
	return cmd
}

func printSummary(w io.Writer, v admin.View) {
	if v.RedisError == "" {
		fmt.Fprintf(w, "Namespace %s. Epoch %s began at %s. The last recovery was because %s.\n",
			v.Namespace, v.Epoch, v.EpochBegan.Local().Format(time.DateTime), v.RecoveryReason)
	} else {
		fmt.Fprintf(w, "Namespace %s. Redis is down.\n", v.Namespace)
	}
	t, heading := v.Traffic, "A second"
	switch t.Coverage {
	case admin.NoNodes:
		fmt.Fprintln(w, "The rates are unknown, because no node answered.")
		return
	case admin.SomeNodes:
		heading += ", on the nodes that answered"
	}
	fmt.Fprintf(w, "%s: %.0f reads, %.0f loads, %.0f shed, %.0f invalidations. 99th percentile: Redis %s, load %s, invalidation %s.\n",
		heading, t.PerSecond.Reads(), t.PerSecond.Loads, t.PerSecond.Shed, t.InvalidationsPerSecond,
		seconds(t.RedisLatency.P99Seconds), seconds(t.LoadLatency.P99Seconds), seconds(t.InvalidationLatency.P99Seconds))
	if !slices.ContainsFunc(v.Nodes, func(n admin.Node) bool { return n.EndedAt.IsZero() }) {
		fmt.Fprintln(w, "No node is running.")
	}
}

// formatCells formats tab-separated cells, or a dash for each if they are not known.
func formatCells(isKnown bool, format string, args ...any) string {
	if !isKnown {
		return strings.Repeat("-\t", len(args)-1) + "-"
	}
	return fmt.Sprintf(format, args...)
}

func printTimeline(w io.Writer, timeline []admin.Event) {
	var rows []string
	for _, event := range slices.Backward(timeline) {
		duration := "ongoing"
		if !event.End.IsZero() {
			duration = seconds(event.End.Sub(event.Start).Seconds())
		}
		rows = append(rows, event.Start.Local().Format(time.TimeOnly)+"\t"+duration+"\t"+printable(event.Text))
	}
	printTable(w, "TIME\tDURATION\tEVENT OF THE LAST HOUR", rows)
}

func printView(w io.Writer, v admin.View) {
	printSummary(w, v)
	var caches, hot, wrong, nodes, queues []string
	for _, c := range v.Caches {
		name, all := printable(c.Name), c.Total
		caches = append(caches, fmt.Sprintf("%s\t%.0f\t%s\t%s\t%.0f\t%.0f\t%.0f\t%s\t%s",
			name, all.Reads(), share(all.LocalHits, all.Reads()), share(all.RedisHits, all.Reads()), all.Loads, all.LoadErrors, all.Shed,
			formatCells(c.Nodes > 0, "%d", c.LocalEntries),
			formatCells(c.HasRates, "%.0f\t%.0f\t%s", c.PerSecond.Reads(), c.PerSecond.Loads, seconds(c.LoadLatency.P99Seconds))))
		for _, k := range c.Hot[:min(len(c.Hot), 3)] {
			hot = append(hot, fmt.Sprintf("%s\t%s\t%d", printable(k.Label), name, k.Count))
		}
		for _, key := range c.Mismatched {
			wrong = append(wrong, printable(key)+"\t"+name)
		}
	}
	for _, n := range v.Nodes {
		waited := seconds(n.WaitedForSeconds)
		if n.Slow {
			waited += " (slowing invalidations)"
		}
		figures := formatCells(n.HasAnswered, "%s\t%d", seconds(n.LeaseSeconds), n.Behind) + "\t" + formatCells(n.HasRates, "%.0f", n.PerSecond.Reads())
		nodes = append(nodes, fmt.Sprintf("%s\t%s\t%s\t%s", printable(n.Name), n.State, figures, waited))
	}
	for _, q := range v.Queues {
		queues = append(queues, fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%d", printable(q.Name), q.Ready, q.Active, q.Delayed, q.Dead, q.Consumers))
	}
	printTable(w, "CACHE\tREADS\tMEMORY\tREDIS\tLOADS\tFAILED\tSHED\tIN MEMORY\tREADS/S\tLOADS/S\tLOAD P99", caches)
	printTable(w, "HOT KEY\tCACHE\tRECENT HITS", hot)
	printTable(w, "KEY THAT DIFFERED FROM THE DATABASE\tCACHE", wrong)
	printTable(w, "NODE\tSTATE\tLEASE LEFT\tBEHIND\tREADS/S\tWRITERS WAITED FOR IT", nodes)
	printTable(w, "QUEUE\tREADY\tACTIVE\tDELAYED\tDEAD\tCONSUMERS", queues)
	if v.QueuesError != "" {
		fmt.Fprintf(w, "\n%s.\n", printable(v.QueuesError))
	}
	printStatements(w, v.Statements)
	printTimeline(w, v.Timeline)
	var problems []string
	for _, problem := range v.Problems {
		if problem != v.QueuesError+"." {
			problems = append(problems, printable(problem))
		}
	}
	printTable(w, "PROBLEMS", problems)
	fmt.Fprintln(w)
}

// printTable aligns cells that tabs divide. It leaves out a table without rows.
func printTable(w io.Writer, heading string, rows []string) {
	if len(rows) > 0 {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "\n%s\n%s\n", heading, strings.Join(rows, "\n"))
		table.Flush()
	}
}

// share rounds down, so that 100% means all.
func share(part, whole float64) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", math.Floor(1000*part/whole)/10)
}
