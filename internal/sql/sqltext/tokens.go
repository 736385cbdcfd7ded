package sqltext

import "iter"

// tokens is a run of whole tokens: it never ends inside a group.
type tokens []token

// at returns token i, or a token that matches nothing if there is none.
func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// after is the index that follows token i and, for a group, all that is inside it.
func (ts tokens) after(i int) int {
	if ts.at(i).kind == group {
		return i + 1 + int(ts[i].n)
	}
	return i + 1
}

// inside returns the contents of the group at i.
func (ts tokens) inside(i int) tokens { return ts[i+1 : ts.after(i)] }

// isGroup reports whether ts is exactly one group.
func (ts tokens) isGroup() bool { return ts.at(0).kind == group && ts.after(0) == len(ts) }

// from returns the tokens from i on.
func (ts tokens) from(i int) tokens { return ts[min(i, len(ts)):] }

// skip returns the first index from i on whose token is none of words.
func (ts tokens) skip(i int, words ...string) int {
	for ts.at(i).isAny(words...) {
		i++
	}
	return i
}

// find returns the index of the first of words outside any group, or len(ts).
// A word after a dot is a name, however it is spelled.
func (ts tokens) find(words ...string) int {
	for i := 0; i < len(ts); i = ts.after(i) {
		if ts[i].isAny(words...) && (ts[i].kind == symbol || !ts.at(i-1).is(".")) {
			return i
		}
	}
	return len(ts)
}

func (ts tokens) has(words ...string) bool { return ts.find(words...) < len(ts) }

// until returns the tokens before the first of words.
func (ts tokens) until(words ...string) tokens { return ts[:ts.find(words...)] }

// split yields the runs between separators that are outside any group.
func (ts tokens) split(separator string) iter.Seq[tokens] {
	return func(yield func(tokens) bool) {
		for rest := ts; len(rest) > 0; {
			n := rest.find(separator)
			if !yield(rest[:n]) {
				return
			}
			rest = rest.from(n + 1)
		}
	}
}

// name reads a dotted name at i and returns its last two parts and the index after it.
// Where there is no name, next is i.
func (ts tokens) name(i int) (n Name, next int) {
	// SQLite takes a string where it expects a name.
	isPart := func(t token) bool { return t.isName() || t.kind == text }
	if !isPart(ts.at(i)) {
		return Name{}, i
	}
	n.Name = ts[i].folded()
	for ts.at(i+1).is(".") && isPart(ts.at(i+2)) {
		i += 2
		n = Name{Schema: n.Name, Name: ts[i].folded()}
	}
	return n, i + 1
}

// soleTable reports whether ts is one table, with or without an alias.
func (ts tokens) soleTable() (Name, bool) {
	start := ts.skip(0, "only")
	n, i := ts.name(start)
	if i == start {
		return Name{}, false
	}
	if i = ts.skip(i, "as"); ts.at(i).isName() {
		i++
	}
	return n, i == len(ts)
}
