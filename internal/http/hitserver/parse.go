package hitserver

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// parser reads request heads into one http.Request, which it reuses.
type parser struct {
	blank   *http.Request // the fields that every request on the connection has
	request http.Request
	url     url.URL
	header  http.Header
	values  []string
}

// charSet tells which bytes may stand in a part of a request.
type charSet [256]bool

func newCharSet(punctuation string) (set charSet) {
	for _, c := range []byte("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" + punctuation) {
		set[c] = true
	}
	return set
}

// spans reports whether s is one or more bytes of the set.
func (set *charSet) spans(s string) bool {
	for i := range len(s) {
		if !set[s[i]] {
			return false
		}
	}
	return s != ""
}

var (
	tokenChars = newCharSet("!#$%&'*+-.^_`|~")
	hostChars  = newCharSet("-._:[]")
	pathChars  = newCharSet("-._~/$&+,:;=@") // those that net/url leaves as they are
)

func hasControl(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' && c != '\t' || c == 0x7f {
			return true
		}
	}
	return false
}

// parse returns the request that net/http would make of head, or nil unless it is of the plainest form: HTTP/1.1,
// a path, one Host, no folded lines, no upgrade, and a body, if any, of a stated length. Every line of head ends in
// CRLF, and the last is blank.
func (p *parser) parse(head []byte) *http.Request {
	line, rest, _ := strings.Cut(string(head), "\r\n")
	method, line, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(line, " ")
	if version != "HTTP/1.1" || !tokenChars.spans(method) || !p.parseTarget(target) {
		return nil
	}
	if p.header == nil {
		p.header = http.Header{}
	}
	clear(p.header)
	p.values = p.values[:0]
	r := &p.request
	*r = *p.blank
	r.Method, r.RequestURI, r.URL, r.Header = method, target, &p.url, p.header

	for {
		if line, rest, _ = strings.Cut(rest, "\r\n"); line == "" {
			break
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !tokenChars.spans(name) || hasControl(value) || !p.addField(http.CanonicalHeaderKey(name), strings.Trim(value, " \t")) {
			return nil
		}
	}
	if r.Host == "" {
		return nil
	}
	return r
}

func (p *parser) parseTarget(target string) bool {
	if !strings.HasPrefix(target, "/") || hasControl(target) || strings.Contains(target, "\t") {
		return false
	}
	if path, query, asked := strings.Cut(target, "?"); pathChars.spans(path) {
		p.url = url.URL{Path: path, RawQuery: query, ForceQuery: asked && query == ""}
		return true
	}
	u, err := url.ParseRequestURI(target)
	if err == nil {
		p.url = *u
	}
	return err == nil
}

func (p *parser) addField(name, value string) bool {
	r := &p.request
	earlier := p.header[name]
	switch name {
	case "Host":
		first := r.Host == ""
		r.Host = value
		return first && hostChars.spans(value)
	case "Transfer-Encoding", "Upgrade", "Expect", "Trailer":
		return false
	case "Content-Length":
		n, err := strconv.ParseUint(value, 10, 62)
		if r.ContentLength = int64(n); err != nil || earlier != nil {
			return false
		}
	case "Connection":
		if strings.EqualFold(value, "close") {
			r.Close = true
		} else if !strings.EqualFold(value, "keep-alive") && !strings.EqualFold(value, "upgrade") { // nginx sends that without Upgrade
			return false
		}
	}
	if earlier != nil {
		p.header[name] = append(earlier, value)
		return true
	}
	p.values = append(p.values, value)
	n := len(p.values)
	p.header[name] = p.values[n-1 : n : n]
	return true
}
