package querycache

import (
	"context"
	"slices"
	"strings"

	"github.com/larder-go/larder/internal/sql/catalog"
	"github.com/larder-go/larder/internal/sql/sqltext"
)

// A temporary table hides the table of the same name from one connection, which must then not share what it reads.

// followTemporary notes the temporary tables that a statement made or dropped, or may have.
func (c *Conn) followTemporary(p *plan, err error) {
	for _, name := range p.Temporary {
		c.addTemporary(name)
	}
	if c.db.engine != sqltext.MySQL { // the others list them, when the session is probed
		c.changed = c.changed || len(p.Temporary) > 0 || p.Unbounded != ""
		return
	}
	if p.Unbounded != "" {
		c.unshadowed = map[*catalog.Table]bool{}
	}
	if err == nil {
		c.temporary = slices.DeleteFunc(c.temporary, func(name string) bool {
			return slices.Contains(p.Script.Dropped, sqltext.Name{Name: name})
		})
	}
}

func (c *Conn) addTemporary(name string) {
	if !slices.Contains(c.temporary, name) {
		c.temporary = append(c.temporary, name)
	}
}

// mentionsTemporary reports whether text may name a temporary relation that the connection is known to have.
func (c *Conn) mentionsTemporary(text string) bool {
	if len(c.temporary)+len(c.session.Temporary) == 0 {
		return false
	}
	text = strings.ToLower(text)
	mentioned := func(name string) bool { return strings.Contains(text, name) }
	return slices.ContainsFunc(c.temporary, mentioned) || slices.ContainsFunc(c.session.Temporary, mentioned)
}

// unasked returns a table of p's that a temporary table may have hidden unnoticed, or nil.
func (c *Conn) unasked(p *plan) *catalog.Table {
	if c.unshadowed == nil || !p.onlyReads() {
		return nil
	}
	for _, t := range p.Named {
		if !c.unshadowed[t] && !slices.Contains(c.temporary, t.Name.Name) {
			return t
		}
	}
	return nil
}

// askAboutTables finds out whether temporary tables hide those of p, and reports whether it could.
func (c *Conn) askAboutTables(ctx context.Context, p *plan) bool {
	for t := c.unasked(p); t != nil; t = c.unasked(p) {
		shadowed, err := catalog.Shadowed(ctx, c.driver.QueryText, t)
		if err != nil { // the query is about to meet the same error
			return false
		}
		if c.unshadowed[t] = !shadowed; shadowed {
			c.addTemporary(t.Name.Name)
		}
	}
	return true
}
