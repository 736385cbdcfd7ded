package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
)

func newInspect() *cobra.Command {
	var f fleetFlags
	cmd := &cobra.Command{
		Use:   "inspect --redis URL CACHE KEY",
		Short: "Show a key's age, TTL and tags, and why it would miss",
		Long: "Show what Redis holds for one key, apart from its value, and whether a read would be served from it.\n" +
			"The exit code is 3 if the read would miss. Write a struct key as Field=value,Other=value.",
		Example: "  larder inspect --redis redis://cache.internal users 42\n" +
			"  larder inspect --redis redis://cache.internal orders Page=1,Tenant=acme",
		Args: cobra.ExactArgs(2),
	}
	f.add(cmd)
	f.addJSON(cmd)
	cmd.ValidArgsFunction = f.completeCache
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return f.join(cmd.Context(), logger(cmd), func(client *larder.Client) error {
			e, err := admin.Inspect(cmd.Context(), client, args[0], args[1])
			if err != nil {
				return err
			}
			if err := f.print(cmd, e, func(w io.Writer) { printEntry(w, e) }); err != nil || e.Hit {
				return err
			}
			return negativeError{errors.New("a read would miss")}
		})
	}
	return cmd
}

func printEntry(w io.Writer, e admin.Entry) {
	line := func(name string, value any) { fmt.Fprintf(w, "%-20s%v\n", name, value) }
	if e.Label != e.Key {
		line("Entry", printable(e.Label))
	}
	line("Redis key", printable(e.RedisKey))
	line("State", e.State)
	line("Why", printable(e.Why))
	s := e.Stored
	if s == nil {
		return
	}
	holds, ttl := fmt.Sprintf("a value of %d B", s.ValueBytes), "never expires"
	if s.Absent {
		holds = `"not found"`
	}
	if s.TTLSeconds != nil {
		ttl = seconds(*s.TTLSeconds)
	}
	var tags []string
	for _, label := range s.TagLabels {
		text := label.Kind + " " + printable(label.Name)
		if label.Note != "" {
			text += " (" + label.Note + ")"
		}
		tags = append(tags, text)
	}
	line("Holds", holds)
	line("Age", seconds(s.AgeSeconds))
	line("TTL left", ttl)
	line("Invalidated with", cmp.Or(strings.Join(tags, fmt.Sprintf("\n%20s", "")), "its key"))
	line("Other dependencies", s.OtherDependencies)
}
