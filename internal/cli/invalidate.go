package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/admin"
)

const maxKeyFile = 256 << 20

func newInvalidate() *cobra.Command {
	var (
		f    fleetFlags
		t    admin.Target
		from string
	)
	cmd := &cobra.Command{
		Use:   "invalidate --redis URL {CACHE KEY... | CACHE --keys-from FILE | CACHE --all | --tag TAG... | --table TABLE... | --url URL...}",
		Short: "Invalidate keys, a whole cache, tags, SQL tables or pages, on every node",
		Long: "Invalidate keys, a whole cache, tags, SQL tables or pages. Once the command has succeeded, no node serves the old values.\n" +
			"The exit code is 3 if it was done, but no running node has a cache of that name.",
		Example: "  larder invalidate --redis redis://cache.internal users 42 43\n" +
			"  larder invalidate --redis redis://cache.internal --tag tenant:acme\n" +
			"  psql -Atc 'SELECT id FROM users WHERE banned' | larder invalidate --redis redis://cache.internal users --keys-from -",
	}
	f.add(cmd)
	f.addJSON(cmd)
	cmd.ValidArgsFunction = f.completeCache
	cmd.Flags().StringVar(&from, "keys-from", "", "`file` with one key on each line; - is standard input")
	cmd.Flags().BoolVar(&t.All, "all", false, "invalidate the whole cache")
	cmd.Flags().StringArrayVar(&t.Tags, "tag", nil, "invalidate the entries with this `tag`, in any cache (repeatable)")
	cmd.Flags().StringArrayVar(&t.Tables, "table", nil, "invalidate all that reads this SQL `table`, as name or schema.name (repeatable)")
	cmd.Flags().StringArrayVar(&t.URLs, "url", nil, "invalidate the cached page with this `URL` or path (repeatable)")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			t.Cache, t.Keys = args[0], args[1:]
		}
		if from != "" {
			if t.Cache == "" || t.All {
				return usageError{errors.New("--keys-from needs the name of a cache, and no --all")}
			}
			keys, err := readKeys(cmd, from)
			if err != nil {
				return fmt.Errorf("--keys-from: %w; nothing was invalidated", err)
			}
			if t.Keys = append(t.Keys, keys...); len(t.Keys) == 0 { // as from a query that found no row
				if t.Cache = ""; len(t.Tags)+len(t.Tables)+len(t.URLs) == 0 {
					return f.print(cmd, admin.Done{Cache: args[0]}, func(w io.Writer) { fmt.Fprintln(w, "There were no keys to invalidate.") })
				}
			}
		}
		if err := t.Check(); err != nil {
			return usageError{err}
		}
		return f.join(cmd.Context(), logger(cmd), func(client *larder.Client) error {
			done, err := admin.Invalidate(cmd.Context(), client, t, progress(cmd.ErrOrStderr(), len(t.Keys)))
			if _, input := errors.AsType[admin.InputError](err); input {
				return err
			} else if err != nil {
				return fmt.Errorf("%w; it is safe to run the command again", err)
			}
			if err := f.print(cmd, done, func(w io.Writer) { printDone(w, done) }); err != nil || done.Warning == "" {
				return err
			}
			return negativeError{errors.New(printable(done.Warning))}
		})
	}
	return cmd
}

func printDone(w io.Writer, d admin.Done) {
	count := func(n int, noun string) string {
		if n != 1 {
			noun += "s"
		}
		return fmt.Sprint(n, " ", noun)
	}
	var what []string
	if d.All {
		what = append(what, "all of "+printable(d.Cache))
	} else if d.Keys > 0 {
		what = append(what, count(d.Keys, "key")+" of "+printable(d.Cache))
	}
	if d.Tags > 0 {
		what = append(what, count(d.Tags, "tag"))
	}
	for _, table := range d.Tables {
		what = append(what, "table "+printable(table))
	}
	for _, address := range d.URLs {
		what = append(what, "page "+printable(address))
	}
	fmt.Fprintf(w, "Invalidated %s on every node in %s.\n", strings.Join(what, " and "), seconds(d.Seconds))
	switch {
	case d.IsCounted && (d.Found > 0 || len(d.Tables) > 0 && d.Keys+len(d.URLs) == 0): // a table's spelling has been checked
		fmt.Fprintf(w, "Entries found in Redis: %d.\n", d.Found)
	case d.IsCounted:
		fmt.Fprintln(w, "Entries found in Redis: 0. If you expected some, check the spelling.")
	case !d.All:
		fmt.Fprintf(w, "Entries found in the part of Redis that could be searched: %d.\n", d.Found)
	}
}

// progress reports the first step of work that takes several, and then one each second.
func progress(w io.Writer, total int) func(done int) {
	var last time.Time
	return func(done int) {
		if done < total && time.Since(last) >= time.Second {
			last = time.Now()
			fmt.Fprintf(w, "%d of %d keys (%d%%)\n", done, total, 100*done/total)
		}
	}
}

// readKeys reads the whole file first, so that a bad line stops the command before it has done anything.
func readKeys(cmd *cobra.Command, name string) ([]string, error) {
	in := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	var (
		keys []string
		err  error
	)
	read := make(chan struct{})
	go func() {
		defer close(read)
		keys, err = parseKeys(in)
	}()
	select {
	case <-read:
		return keys, err
	case <-cmd.Context().Done(): // a read from a terminal cannot be cut short, and ends with the process
		return nil, context.Canceled
	}
}

// parseKeys takes UTF-8, or UTF-16 with a byte order mark, with any kind of line end. It skips blank lines,
// including those of a spreadsheet, which have only separators.
func parseKeys(in io.Reader) ([]string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxKeyFile+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxKeyFile {
		return nil, errors.New("it is over 256 MiB: split it, or use --all")
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	var keys []string
	number := 0
	for line := range strings.SplitSeq(string(text), "\n") {
		number++
		line = strings.TrimLeft(line, "\ufeff") // where files were joined
		switch {
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			return nil, fmt.Errorf("line %d is not UTF-8 text", number)
		case len(line) > larder.MaxKeySize:
			return nil, fmt.Errorf("line %d has %d bytes, and a key at most %d", number, len(line), larder.MaxKeySize)
		case strings.Trim(strings.TrimSpace(line), ",; \t") != "":
			keys = append(keys, line)
		}
	}
	return keys, nil
}
