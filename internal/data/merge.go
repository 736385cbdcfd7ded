package data

import (
	"encoding/json/jsontext"
	"errors"
	"maps"
	"slices"
	"strings"
)

var errAmbiguousElements = errors.New("the elements of a list have fields that this release's type lacks, and the change both removes and " +
	"adds or edits elements, so those fields cannot be matched to them: make it two changes")

// A Revision is a stored JSON value that is being read, modified and written back. It preserves the
// object members that T lacks, which another release of the program may have written.
type Revision[T any] struct {
	// Value is the decoded value, for the caller to modify.
	Value T

	stored string
	known  string // the JSON of Value before it was modified: stored without the unknown members
}

// NewRevision decodes stored.
func NewRevision[T any](stored string) (*Revision[T], error) {
	value, err := Unmarshal[T](stored)
	if err != nil {
		return nil, err
	}
	known, err := Marshal(value)
	if err != nil {
		return nil, err
	}
	return &Revision[T]{Value: value, stored: stored, known: known}, nil
}

// OverwritesBesideUnknown reports whether merged, the result of Marshal, has kept unknown members
// although the caller has changed a field that was set. They may then describe what that field was.
func (r *Revision[T]) OverwritesBesideUnknown(merged string) bool {
	changed, _ := Marshal(r.Value) // it has succeeded in r.Marshal
	if changed == merged {
		return false
	}
	zero, _ := Marshal(*new(T))
	var members [3]map[string]jsontext.Value
	for index, text := range []string{r.known, changed, zero} {
		members[index], _ = Unmarshal[map[string]jsontext.Value](text) // a value that is no object has no fields
	}
	for name, before := range members[0] {
		if string(before) != string(members[1][name]) && string(before) != string(members[2][name]) {
			return true
		}
	}
	return false
}

// Marshal returns the JSON of r.Value, with the unknown members of the stored value.
func (r *Revision[T]) Marshal() (string, error) {
	changed, err := Marshal(r.Value)
	if err != nil || r.stored == r.known {
		return changed, err
	}
	var trees [3]*jsonNode
	for i, text := range []string{r.stored, r.known, changed} {
		decoder := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		if trees[i], err = parseNode(decoder, text); err != nil {
			return "", err
		}
	}
	merge := func(keep func(name string) bool) (string, error) {
		m := merger{keep: keep}
		m.writeValue(trees[0], trees[1], trees[2])
		return m.out.String(), m.err
	}
	keptNames := map[string]bool{}
	merged, err := merge(func(name string) bool {
		keptNames[name] = true
		return true
	})
	expected := normalizeJSON[T](changed)
	if err != nil || normalizeJSON[T](merged) == expected {
		return merged, err
	}
	// T reads a member that it does not write, as an UnmarshalJSON that migrates an old name does.
	// Keeping that member would undo the change.
	for _, candidate := range slices.Collect(maps.Keys(keptNames)) {
		merged, _ := merge(func(name string) bool { return name == candidate }) // the first merge had no error
		keptNames[candidate] = normalizeJSON[T](merged) == expected
	}
	return merge(func(name string) bool { return keptNames[name] })
}

// normalizeJSON returns text as it is after a round trip through T, or "" if that fails.
func normalizeJSON[T any](text string) string {
	value, err := Unmarshal[T](text)
	if err != nil {
		return ""
	}
	text, _ = Marshal(value)
	return text
}

// A jsonNode is a parsed JSON value.
type jsonNode struct {
	text     string
	names    []string    // of an object's members
	children []*jsonNode // an object's values, or an array's elements
}

func parseNode(decoder *jsontext.Decoder, source string) (*jsonNode, error) {
	start := decoder.InputOffset()
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	node := &jsonNode{}
	if kind := token.Kind(); kind == '{' || kind == '[' {
		for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
			if kind == '{' {
				name, err := decoder.ReadToken()
				if err != nil {
					return nil, err
				}
				node.names = append(node.names, name.String())
			}
			child, err := parseNode(decoder, source)
			if err != nil {
				return nil, err
			}
			node.children = append(node.children, child)
		}
		if _, err := decoder.ReadToken(); err != nil {
			return nil, err
		}
	}
	node.text = strings.TrimLeft(source[start:decoder.InputOffset()], ",: \t\r\n")
	return node, nil
}

// indexMembers returns an object's values by name, after applying normalize to each name.
func (n *jsonNode) indexMembers(normalize func(string) string) map[string]*jsonNode {
	members := make(map[string]*jsonNode, len(n.names))
	for i, name := range n.names {
		members[normalize(name)] = n.children[i]
	}
	return members
}

// foldCase maps names that encoding/json treats as the same struct field to the same string.
func foldCase(name string) string { return strings.ToLower(strings.ToUpper(name)) }

// A merger writes the changed value with the members that are in the stored one and not in the known one.
type merger struct {
	keep func(name string) bool // selects among the unknown members
	out  strings.Builder
	err  error
}

// writeValue writes changed. stored and known are nil if the value is new.
func (m *merger) writeValue(stored, known, changed *jsonNode) {
	switch kind := changed.text[0]; {
	case stored == nil || known == nil || stored.text == known.text || stored.text[0] != kind || known.text[0] != kind:
		m.out.WriteString(changed.text)
	case kind == '{':
		m.writeObject(stored, known, changed)
	case kind == '[' && len(stored.children) == len(known.children):
		m.writeArray(stored, known, changed)
	default:
		m.out.WriteString(changed.text)
	}
}

func (m *merger) writeObject(stored, known, changed *jsonNode) {
	m.out.WriteByte('{')
	start := m.out.Len()
	writeName := func(name string) {
		if m.out.Len() > start {
			m.out.WriteByte(',')
		}
		quoted, _ := Marshal(name) // the decoder returns valid UTF-8
		m.out.WriteString(quoted + ":")
	}
	storedExact, storedFolded := stored.indexMembers(strings.Clone), stored.indexMembers(foldCase)
	knownExact := known.indexMembers(strings.Clone)
	for i, name := range changed.names {
		previous := storedExact[name]
		if previous == nil {
			previous = storedFolded[foldCase(name)]
		}
		writeName(name)
		m.writeValue(previous, knownExact[name], changed.children[i])
	}
	knownFolded, changedFolded := known.indexMembers(foldCase), changed.indexMembers(foldCase)
	for i, name := range stored.names {
		if folded := foldCase(name); knownFolded[folded] == nil && changedFolded[folded] == nil && m.keep(name) {
			writeName(name)
			m.out.WriteString(stored.children[i].text)
		}
	}
	m.out.WriteByte('}')
}

func (m *merger) writeArray(stored, known, changed *jsonNode) {
	origins, ambiguous := matchElements(known.children, changed.children)
	for _, i := range ambiguous {
		probe := merger{keep: m.keep}
		if probe.writeValue(stored.children[i], known.children[i], known.children[i]); probe.out.String() != known.children[i].text {
			m.err = errAmbiguousElements
		}
	}
	m.out.WriteByte('[')
	for i, element := range changed.children {
		if i > 0 {
			m.out.WriteByte(',')
		}
		if origin, ok := origins[i]; ok {
			m.writeValue(stored.children[origin], known.children[origin], element)
		} else {
			m.out.WriteString(element.text)
		}
	}
	m.out.WriteByte(']')
}

// matchElements maps indexes in after to indexes in before: by equality, and then, if no other
// element has gone, by index. ambiguous lists the elements of before that may have been removed or edited.
func matchElements(before, after []*jsonNode) (origins map[int]int, ambiguous []int) {
	origins = map[int]int{}
	unmatched := map[string][]int{} // indexes in before, by text
	for i, element := range before {
		if i < len(after) && after[i].text == element.text {
			origins[i] = i
		} else {
			unmatched[element.text] = append(unmatched[element.text], i)
		}
	}
	for i, element := range after {
		if _, matched := origins[i]; !matched && len(unmatched[element.text]) > 0 {
			origins[i], unmatched[element.text] = unmatched[element.text][0], unmatched[element.text][1:]
		}
	}
	if len(origins) == len(after) {
		return origins, nil
	}
	remaining := slices.Concat(slices.Collect(maps.Values(unmatched))...)
	for _, i := range remaining {
		if _, matched := origins[i]; matched || i >= len(after) {
			return origins, remaining
		}
	}
	for _, i := range remaining {
		origins[i] = i
	}
	return origins, nil
}
