package sqltext

import (
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
	"unsafe"
)

// maxDepth is how deeply parentheses may nest in text that is analysed.
const maxDepth = 500

type tokenKind uint8

const (
	word        tokenKind = iota + 1 // keyword or bare identifier, in lower case
	quoted                           // quoted identifier, in lower case
	nameOrText                       // MySQL's "..." where it may be a string, in lower case
	text                             // string literal whose value is known
	escapedText                      // string literal with escapes or a prefix
	number
	parameter
	variable // @user or @@system
	symbol
	group // "(", followed by the tokens inside it; the ")" has no token
)

type token struct {
	text string
	kind tokenKind
	n    int32 // group: how many tokens are inside; parameter: its number, from 1
}

// is reports whether t is the given keyword or symbol.
func (t token) is(s string) bool { return (t.kind == word || t.kind == symbol) && t.text == s }

func (t token) isAny(words ...string) bool {
	for _, w := range words {
		if t.is(w) {
			return true
		}
	}
	return false
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted || t.kind == nameOrText }

// folded is t as a name.
func (t token) folded() string {
	if t.kind == text {
		return strings.ToLower(t.text)
	}
	return t.text
}

// comment is a comment's range of offsets, and the number of tokens before it.
type comment struct{ start, end, tokenCount int }

type lexer struct {
	Syntax
	src, lower string // the same length
	pos        int
	tokens     []token
	open       []int // groups not yet closed
	comments   []comment
	bodyEnd    int // offset after the last token other than a semicolon

	parameters  int32
	anonymous   bool   // a plain "?" was seen
	irregular   bool   // drivers differ in how they bind these parameters
	conditional bool   // holds a comment that some versions of MySQL execute
	inComment   bool   // inside such a comment
	fault       string // why the tokens cannot be trusted
}

var lexers = sync.Pool{New: func() any { return new(lexer) }}

// release lets another text use l's memory. Its tokens' texts stay valid.
func (l *lexer) release() { lexers.Put(l) }

func lex(src string, syntax Syntax) *lexer {
	l := lexers.Get().(*lexer)
	*l = lexer{Syntax: syntax, src: src, lower: lowerASCII(src), tokens: l.tokens[:0], open: l.open[:0], comments: l.comments[:0]}
	if strings.HasPrefix(src, "\uFEFF") {
		l.pos = len("\uFEFF")
	}
	for l.pos < len(src) && l.fault == "" {
		l.next()
	}
	if l.fault == "" && len(l.open) > 0 {
		l.fault = "a parenthesis is not closed"
	}
	return l
}

// lowerASCII lowers letters without moving any byte, which strings.ToLower may do.
func lowerASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c + 'a' - 'A'
		}
	}
	return unsafe.String(unsafe.SliceData(b), len(b))
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || c == '_' || c >= utf8.RuneSelf }

func (l *lexer) peek(ahead int) byte {
	if l.pos+ahead < len(l.lower) {
		return l.lower[l.pos+ahead]
	}
	return 0
}

func (l *lexer) emit(kind tokenKind, s string) {
	l.tokens = append(l.tokens, token{kind: kind, text: s})
}

// take emits the next n bytes as one token.
func (l *lexer) take(kind tokenKind, n int) {
	l.emit(kind, l.lower[l.pos:l.pos+n])
	l.pos += n
}

// wordLength is the offset at which the identifier characters that start at offset n end.
func (l *lexer) wordLength(n int) int {
	for c := l.peek(n); isLetter(c) || isDigit(c) || c == '$'; c = l.peek(n) {
		n++
	}
	return n
}

func (l *lexer) next() {
	start := l.pos
	switch c := l.peek(0); {
	case c == ' ' || '\t' <= c && c <= '\r':
		l.pos++
	case c == ';':
		l.take(symbol, 1)
	case l.skipComment(c):
		l.comments = append(l.comments, comment{start, l.pos, len(l.tokens)})
	default:
		l.readToken(c)
		l.bodyEnd = l.pos
	}
}

// skipComment consumes the comment that c starts, and reports whether there is one.
func (l *lexer) skipComment(c byte) bool {
	mysql := l.Engine == MySQL
	switch {
	case c == '-' && l.peek(1) == '-' && (!mysql || l.peek(2) <= ' ' || l.peek(2) == 0x7f), c == '#' && mysql:
		l.lineComment()
	case c == '/' && l.peek(1) == '*':
		l.blockComment()
	default:
		return false
	}
	return true
}

// readToken consumes the token that c starts.
func (l *lexer) readToken(c byte) {
	mysql := l.Engine == MySQL
	switch {
	case isLetter(c), c == '$' && mysql:
		l.word()
	case isDigit(c):
		l.number()
	case c == '\'':
		l.string(l.Backslashes)
	case c == '"':
		// In MySQL this is usually a string. Taking it for a name adds a dependency, but must not make a key.
		l.name('"', mysql && l.Backslashes && !l.ANSIQuotes)
		if mysql && (l.Guessed || !l.ANSIQuotes) {
			l.tokens[len(l.tokens)-1].kind = nameOrText
		}
	case c == '`' && l.Engine != Postgres:
		l.name('`', false)
	case c == '[' && l.Engine == SQLite:
		l.name(']', false)
	case c == '*' && l.peek(1) == '/' && l.inComment:
		l.pos, l.inComment = l.pos+2, false
	case c == '(', c == ')':
		l.parenthesis(c)
	case c == '$' && l.Engine == Postgres:
		l.dollar()
	case c == '?' && l.Engine != Postgres, l.Engine == SQLite && (c == '$' || c == ':' || c == '@'):
		l.parameter()
	case c == '@' && mysql:
		l.take(variable, l.wordLength(1))
	case c == 0:
		l.fault = "the text holds a NUL byte"
	case c == ':' && (l.peek(1) == ':' || l.peek(1) == '='), c == '|' && l.peek(1) == '|':
		l.take(symbol, 2)
	default:
		l.take(symbol, 1)
	}
}

func (l *lexer) word() {
	n := l.wordLength(0)
	w := l.lower[l.pos : l.pos+n]
	switch {
	case l.Engine == Postgres && w == "e" && l.peek(1) == '\'':
		l.pos++
		l.string(true)
	case l.Engine == Postgres && w == "u" && l.peek(1) == '&' && l.peek(2) == '"':
		l.fault = "a name is written with Unicode escapes"
	default:
		l.emit(word, strings.ToLower(w))
		l.pos += n
	}
}

func (l *lexer) number() {
	n := 0
	for isDigit(l.peek(n)) {
		n++
	}
	if l.Engine == MySQL && l.wordLength(n) > n { // a name may start with digits, as 0x1F and 1e3 do
		l.word()
		return
	}
	if l.peek(n) == '.' {
		for n++; isDigit(l.peek(n)); {
			n++
		}
	}
	l.take(number, n)
}

// enclosed consumes a quoted run and returns what is inside, with doubled quotes made single.
func (l *lexer) enclosed(quote byte, backslashes bool) (inside string, escaped bool) {
	start := l.pos + 1
	doubled := false
	for i := start; i < len(l.src); i++ {
		switch c := l.src[i]; {
		case c == '\\':
			if l.Guessed && i+1 < len(l.src) && l.src[i+1] == quote {
				l.fault = "a backslash before a quote can be read in two ways"
			}
			escaped = escaped || backslashes || l.Guessed
			if backslashes {
				i++
			}
		case c != quote:
		case quote != ']' && i+1 < len(l.src) && l.src[i+1] == quote:
			doubled = true
			i++
		default:
			l.pos, inside = i+1, l.src[start:i]
			if doubled {
				inside = strings.ReplaceAll(inside, string([]byte{quote, quote}), string(rune(quote)))
			}
			return inside, escaped
		}
	}
	l.fault = "a quote is not closed"
	return "", false
}

func (l *lexer) string(backslashes bool) {
	// PostgreSQL carries the escapes of E'...' over to a literal that continues it on the next line.
	if n := len(l.tokens); l.Engine == Postgres && n > 0 && (l.tokens[n-1].kind == text || l.tokens[n-1].kind == escapedText) {
		l.Guessed = true
	}
	if s, escaped := l.enclosed('\'', backslashes); escaped {
		l.emit(escapedText, s)
	} else {
		l.emit(text, s)
	}
}

func (l *lexer) name(quote byte, backslashes bool) {
	s, _ := l.enclosed(quote, backslashes)
	l.emit(quoted, strings.ToLower(s))
}

func (l *lexer) lineComment() {
	for l.pos < len(l.src) && l.peek(0) != '\n' && (l.peek(0) != '\r' || l.Engine != Postgres) {
		l.pos++
	}
}

func (l *lexer) blockComment() {
	l.pos += 2
	if l.Engine == MySQL && (l.peek(0) == '!' || l.peek(0) == 'm' && l.peek(1) == '!') {
		for c := l.peek(0); c != '!'; c = l.peek(0) {
			l.pos++
		}
		for l.pos++; isDigit(l.peek(0)); {
			l.pos++
		}
		l.conditional, l.inComment = true, true
		return
	}
	for depth := 1; depth > 0 && l.pos < len(l.src); {
		switch {
		case l.peek(0) == '*' && l.peek(1) == '/':
			l.pos, depth = l.pos+2, depth-1
		case l.peek(0) == '/' && l.peek(1) == '*' && l.Engine == Postgres:
			l.pos, depth = l.pos+2, depth+1
		default:
			l.pos++
		}
	}
}

func (l *lexer) parenthesis(c byte) {
	switch last := len(l.open) - 1; {
	case c == '(' && len(l.open) == maxDepth:
		l.fault = "parentheses nest more than " + strconv.Itoa(maxDepth) + " deep"
	case c == '(':
		l.open = append(l.open, len(l.tokens))
		l.take(group, 1)
	case last < 0:
		l.fault = "a parenthesis is not opened"
	default:
		l.tokens[l.open[last]].n = int32(len(l.tokens) - l.open[last] - 1)
		l.open = l.open[:last]
		l.pos++
	}
}

// dollar reads PostgreSQL's $1 or $tag$text$tag$.
func (l *lexer) dollar() {
	if isDigit(l.peek(1)) {
		l.parameter()
		return
	}
	n := 1
	for isLetter(l.peek(n)) || isDigit(l.peek(n)) {
		n++
	}
	if l.peek(n) != '$' {
		l.take(symbol, 1)
		return
	}
	tag := l.src[l.pos : l.pos+n+1]
	inside, _, closed := strings.Cut(l.src[l.pos+len(tag):], tag)
	if !closed {
		l.fault = "a quote is not closed"
		return
	}
	l.emit(text, inside)
	l.pos += len(inside) + 2*len(tag)
}

func (l *lexer) parameter() {
	n := 1
	for isDigit(l.peek(n)) {
		n++
	}
	if l.peek(0) != '?' && l.Engine == SQLite {
		n = l.wordLength(1)
	}
	ordinal := int64(l.parameters + 1)
	if n == 1 {
		l.anonymous = true
	} else {
		var err error
		ordinal, err = strconv.ParseInt(l.src[l.pos+1:l.pos+n], 10, 24)
		// SQLite's drivers agree on numbered parameters only if they first appear in order.
		outOfOrder := l.Engine != Postgres && (l.anonymous || ordinal > int64(l.parameters+1))
		if err != nil || outOfOrder {
			l.irregular, ordinal = true, 0
		}
	}
	l.parameters = max(l.parameters, int32(ordinal))
	l.take(parameter, n)
	l.tokens[len(l.tokens)-1].n = int32(ordinal)
}
