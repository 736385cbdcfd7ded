package generate

import (
	"fmt"
	"go/scanner"
	"go/token"
	"regexp"
	"slices"
	"strings"
)

// A directive is one comment line:
//
//	//larder:verb word... name=item, item... name=item...
//
// An item is any text, usually a Go expression. No expression has a lone "=" or a comma outside its brackets,
// so items need no quotes.
type directive struct {
	verb    string
	pos     token.Pos
	words   []string
	options []option
}

type option struct {
	name  string
	items []item // at least one
}

type item struct {
	text string
	pos  token.Pos
}

const (
	verbDefaults = "defaults"
	verbCache    = "cache"
	verbPut      = "put"
	verbEvict    = "evict"
)

var optionsOf = map[string][]string{
	verbDefaults: {"name", "ttl", "tags", "if", "unless", "notfound", "unchanged"},
	verbCache:    {"name", "key", "ignore", "ttl", "tags", "if", "unless", "notfound"},
	verbPut:      {"key", "keys", "if", "unless", "unchanged"},
	verbEvict:    {"key", "keys", "tags", "if", "unless", "unchanged"},
}

var listOptions = []string{"key", "ignore", "tags"}

// A mistake is an error at a place in the user's source.
type mistake struct {
	pos  token.Pos
	text string
}

func mistakeAt(pos token.Pos, format string, args ...any) *mistake {
	return &mistake{pos, fmt.Sprintf(format, args...)}
}

var (
	directiveStart = regexp.MustCompile(`(?i)^/[/*][\s\pZ]*larder *:[\s\pZ]*([a-z]+)`)

	// With spaces both before and after "larder:", it may be a sentence, such as "// Larder: cache this".
	spaced    = regexp.MustCompile(`(?i)^/[/*][\s\pZ]+larder *:[\s\pZ]`)
	technical = regexp.MustCompile(`(?i)^\s*$|=|\ball\s*(//|$)`)
)

// parseDirective parses the comment at pos. It returns nil for an ordinary comment.
func parseDirective(comment string, pos token.Pos) (*directive, *mistake) {
	start := directiveStart.FindStringSubmatch(comment)
	if start == nil {
		return nil, nil
	}
	d := &directive{verb: strings.ToLower(start[1]), pos: pos}
	if spaced.MatchString(comment) && (optionsOf[d.verb] == nil || !technical.MatchString(comment[len(start[0]):])) {
		return nil, nil
	}
	if strings.HasPrefix(comment, "/*") {
		return nil, mistakeAt(pos, "a directive is a line comment: write //larder:%s", d.verb)
	}
	if optionsOf[d.verb] == nil {
		return nil, mistakeAt(pos, "unknown directive //larder:%s; there are cache, put, evict and defaults", start[1])
	}
	head, options := split(comment[len(start[0]):], pos+token.Pos(len(start[0])))
	d.words, d.options = strings.Fields(head), options
	if len(d.words) > 0 && (d.verb == verbCache || d.verb == verbDefaults) {
		return nil, mistakeAt(pos, "unexpected %q; options are written name=value", d.words[0])
	}
	for _, o := range d.options {
		if !slices.Contains(optionsOf[d.verb], o.name) {
			return nil, mistakeAt(o.items[0].pos, "//larder:%s has no option %s=; it has %s", d.verb, o.name, strings.Join(optionsOf[d.verb], ", "))
		}
		if len(o.items) > 1 && !slices.Contains(listOptions, o.name) {
			return nil, mistakeAt(o.items[1].pos, "%s= takes one value", o.name)
		}
		for _, it := range o.items {
			if it.text == "" {
				return nil, mistakeAt(it.pos, "%s= lacks a value", o.name)
			}
		}
	}
	return d, nil
}

// split cuts text, which is at pos, at each "name=" and comma that is outside brackets and quotes, and drops a
// trailing comment. head is what comes before the first option.
func split(text string, pos token.Pos) (head string, options []option) {
	from := 0 // where the piece being read began
	endPiece := func(to int, mayBeEmpty bool) {
		piece := strings.TrimLeft(text[from:to], " \t")
		it := item{strings.TrimSpace(piece), pos + token.Pos(to-len(piece))}
		if len(options) == 0 {
			head = it.text
		} else if o := &options[len(options)-1]; it.text != "" || !mayBeEmpty || len(o.items) == 0 {
			o.items = append(o.items, it)
		}
	}
	var (
		s      scanner.Scanner
		depth  int
		name   string // the previous token, if it could be an option's name
		nameAt int
	)
	file := token.NewFileSet().AddFile("", -1, len(text))
	s.Init(file, []byte(text), nil, scanner.ScanComments) // the parser reports a bad token later, if it is in an expression
	for {
		p, tok, literal := s.Scan()
		at := file.Offset(p)
		switch {
		case tok == token.EOF, tok == token.COMMENT && strings.HasPrefix(literal, "//"):
			endPiece(at, true)
			return head, options
		case tok == token.LPAREN, tok == token.LBRACK, tok == token.LBRACE:
			depth++
		case tok == token.RPAREN, tok == token.RBRACK, tok == token.RBRACE:
			depth--
		case depth == 0 && tok == token.COMMA && len(options) > 0:
			endPiece(at, false)
			from = at + 1
		case depth == 0 && tok == token.ASSIGN && name != "":
			endPiece(nameAt, true) // a comma may come between options
			options, from = append(options, option{name: strings.ToLower(name)}), at+1
		}
		name, nameAt = "", at
		if (tok == token.IDENT || tok.IsKeyword()) && (at == 0 || strings.ContainsRune(" \t,", rune(text[at-1]))) {
			name = literal
		}
	}
}

// values returns the items of every option with this name, in order.
func values(name string, directives ...*directive) []item {
	var items []item
	for _, d := range directives {
		for _, o := range d.options {
			if o.name == name {
				items = append(items, o.items...)
			}
		}
	}
	return items
}

// single returns the one value of an option, or nil. A second is a mistake.
func (s *source) single(name string, directives ...*directive) *item {
	items := values(name, directives...)
	if len(items) == 0 {
		return nil
	}
	if len(items) > 1 {
		s.report(items[1].pos, "%s= is given twice", name)
	}
	return &items[0]
}
