package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/larder-go/larder/internal/generate"
)

func newGenerate() *cobra.Command {
	var o generate.Options
	cmd := &cobra.Command{
		Use:   "generate [packages]",
		Short: "Write caching wrappers for interfaces with //larder: directives",
		Long: `Write larder_gen.go in each package (by default the current one) whose interfaces have //larder: directives.

	//go:generate go tool larder generate

	//larder:defaults ttl=10m notfound=sql.ErrNoRows
	type Users interface {
		//larder:cache tags="team:"+result.Team
		Get(ctx context.Context, id int64) (User, error)

		//larder:put Get key=u.ID
		Save(ctx context.Context, u User) error

		//larder:evict tags="team:"+team
		Disband(ctx context.Context, team string) error
	}

NewCachedUsers then wraps any Users. docs/declarative.md describes every directive.`,
		RunE: func(cmd *cobra.Command, patterns []string) error {
			o.Patterns = patterns
			err := generate.Run(cmd.Context(), o)
			if err == nil || cmd.Context().Err() != nil {
				return errors.Join(cmd.Context().Err(), err)
			}
			// Editors find a mistake only if its position starts the line.
			fmt.Fprintln(cmd.ErrOrStderr(), err)
			return errors.New("failed")
		},
	}
	cmd.Flags().BoolVar(&o.Check, "check", false, "write nothing, and fail if a generated file is out of date")
	return cmd
}
