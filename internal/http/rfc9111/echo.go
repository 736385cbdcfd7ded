package rfc9111

import (
	"bytes"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	// minEcho is the shortest value that is looked for. Shorter ones turn up by chance.
	minEcho = 6
	// minToken is the same for one cookie, since the shorter ones are mostly settings, such as "english".
	minToken = 16
	// maxSearches bounds the passes over a body. Each long cookie takes one, and browsers send dozens.
	maxSearches = 128
	// maxSteps bounds the work on near matches.
	maxSteps = 1 << 21
	// maxEscape is the most bytes that escaping makes of one: & becomes &amp; and then \u0026amp; or %26amp%3B.
	maxEscape = 16
)

// Echoed returns the names of the request headers whose values the response repeats, in its body or its header,
// escaped or not. The response varies on them, whether or not it says so.
func Echoed(r *http.Request, response http.Header, body []byte) []string {
	var names []string
	if allowed := response.Get("Access-Control-Allow-Origin"); allowed != "" && allowed != "*" {
		names = append(names, "Origin")
	}
	head := joinValues(response)
	s := search{maxValues: maxSearches}
	for name, values := range r.Header {
		for _, value := range sought(name, values) {
			if len(value) < minEcho || coincides(r, name, value) && value != response.Get("Location") {
				continue
			}
			if s.finds(value, head, body) {
				names = append(names, name)
				break
			}
		}
	}
	return names
}

// EchoedFields returns the names of the fields in outer, which middleware outside the cache has set on the response,
// whose values or long tokens the handler's header or body repeats.
func EchoedFields(outer, response http.Header, body []byte) []string {
	var names []string
	s := search{maxValues: maxSearches}
	head := joinValues(response)
	for name, lines := range outer {
		values := slices.Clone(lines)
		for token := range strings.FieldsFuncSeq(strings.Join(lines, ","), func(r rune) bool { return strings.ContainsRune(",;= \t\"'", r) }) {
			if token, isNonce := strings.CutPrefix(token, "nonce-"); isNonce || len(token) >= minToken {
				values = append(values, token)
			}
		}
		if name != "Vary" && slices.ContainsFunc(values, func(value string) bool { return len(value) >= minEcho && s.finds(value, head, body) }) {
			names = append(names, name)
		}
	}
	return names
}

// joinValues returns the values of the response's stored fields, one on each line.
func joinValues(response http.Header) []byte {
	var text []byte
	for name, values := range response {
		if !Traces(name) {
			text = append(append(text, strings.Join(values, "\n")...), '\n')
		}
	}
	return text
}

// sought returns the texts of a request header that a page may repeat: its lines, or their parts that name a client.
func sought(name string, lines []string) []string {
	addresses := name == "Forwarded" || strings.HasSuffix(name, "-For")
	if !addresses && name != "Cookie" && name != "Authorization" {
		return lines
	}
	var all []string
	if !addresses {
		all = slices.Clone(lines)
	}
	for item := range strings.FieldsFuncSeq(strings.Join(lines, ","), func(r rune) bool { return strings.ContainsRune(",; \t", r) }) {
		key, value, isPair := strings.Cut(strings.TrimRight(item, "="), "=")
		if !isPair {
			value = key
		}
		value, _, _ = strings.Cut(strings.Trim(value, `"[`), "]")
		if addresses && (!isPair || strings.EqualFold(key, "for")) || !addresses && len(value) >= minToken {
			all = append(all, value)
		}
	}
	return all
}

// coincides reports whether the cache keeps the header from the origin, or whether this is one of its usual values,
// such as "document", which are in many pages for other reasons and tell nothing of the sender.
func coincides(r *http.Request, name, value string) bool {
	switch name {
	case "Accept-Encoding", "If-None-Match", "If-Modified-Since", "If-Range", "Range":
		return true
	case "Referer":
		return isHomeOrSelf(r, value)
	case "Cookie": // many sites note in one where a visit began
		plain, _ := url.PathUnescape(value)
		return slices.ContainsFunc([]string{value, plain}, func(link string) bool { return link == r.URL.RequestURI() || isHomeOrSelf(r, link) })
	case "Accept", "Cache-Control", "Pragma", "Connection", "Content-Type":
	default:
		if !strings.HasPrefix(name, "Sec-") {
			return false
		}
		value = strings.Trim(value, `"`) // as in Sec-CH-UA-Platform
	}
	return !strings.ContainsAny(value, "<>\"'`()\\?:") && !strings.Contains(value, "//") // neither markup nor a URL
}

// isHomeOrSelf reports whether link is that of the site's home page, or the one that r asks for.
func isHomeOrSelf(r *http.Request, link string) bool {
	scheme, rest, _ := strings.Cut(link, "://")
	host, path, _ := strings.Cut(rest, "/")
	return (scheme == "http" || scheme == "https") && host != "" && (host == r.Host || host == r.Header.Get("X-Forwarded-Host")) &&
		(path == "" || "/"+path == r.URL.RequestURI())
}

// A search looks for the values of one request.
type search struct{ maxValues, values, steps int }

// finds reports whether one of texts holds value, perhaps escaped for HTML, a URL, JSON or a script. All of those
// leave ASCII letters and digits alone, so it looks for the value's words, in order, with what may be escapes
// between them. Past its limits it finds everything, which is the safe answer.
func (s *search) finds(value string, texts ...[]byte) bool {
	if s.values++; s.values > s.maxValues {
		return true
	}
	words, letters := splitWords(value)
	if letters < minEcho {
		words = []word{{text: []byte(value)}}
	}
	first := words[0].text
	for _, text := range texts {
		for i := bytes.Index(text, first); i >= 0; i = bytes.Index(text, first) {
			if s.steps += len(first); s.follows(text[i+len(first):], words[1:]) {
				return true
			}
			text = text[i+1:]
		}
	}
	return false
}

// follows reports whether text goes on with these words.
func (s *search) follows(text []byte, words []word) bool {
	if len(words) == 0 {
		return true
	}
	w := words[0]
	for gap := 1; gap <= min(maxEscape*len(w.before), len(text)); gap++ {
		if s.steps++; s.steps > maxSteps {
			return true
		}
		if c := rune(text[gap-1]); !isLetterOrDigit(c) && !strings.ContainsRune(`%&\+#;`, c) && strings.IndexByte(w.before, byte(c)) < 0 {
			return false // it is neither the value's nor an escape's
		}
		if bytes.HasPrefix(text[gap:], w.text) && mayEscape(text[:gap], w.before) && s.follows(text[gap+len(w.text):], words[1:]) {
			return true
		}
	}
	return false
}

// A word is a run of ASCII letters and digits.
type word struct {
	before string // what lies between it and the last
	text   []byte
}

func splitWords(value string) (words []word, letters int) {
	for {
		start := strings.IndexFunc(value, isLetterOrDigit)
		if start < 0 {
			return words, letters
		}
		end := len(value) - len(strings.TrimLeftFunc(value[start:], isLetterOrDigit))
		words = append(words, word{value[:start], []byte(value[start:end])})
		letters, value = letters+end-start, value[end:]
	}
}

func isLetterOrDigit(r rune) bool {
	return '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// mayEscape reports whether text is plain, or holds the start of an escape.
func mayEscape(text []byte, plain string) bool {
	return string(text) == plain || bytes.ContainsAny(text, `%&\+`)
}
