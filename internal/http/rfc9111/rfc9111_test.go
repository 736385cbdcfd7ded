package rfc9111

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var noon = time.Date(2030, 6, 3, 12, 0, 0, 0, time.UTC)

func at(d time.Duration) string { return noon.Add(d).Format(http.TimeFormat) }

// header reads "Name: value" lines separated by "|". CC stands for Cache-Control.
func header(text string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(text, "|") {
		if name, value, ok := strings.Cut(line, ":"); ok {
			h.Add(strings.Replace(name, "CC", "Cache-Control", 1), strings.TrimSpace(value))
		}
	}
	return h
}

func exchange(text string) Exchange {
	return Exchange{Status: 200, Header: header(text), Sent: noon, Received: noon}
}

func TestLifetime(t *testing.T) {
	for text, want := range map[string]int{
		"CC: max-age=60":                             60,
		"CC: MaX-aGe=0060, other":                    60,
		`CC: max-age="60"`:                           60,
		`CC: x="max-age=9, no-store", max-age=60`:    60,
		"CC: max-age=60|CC: max-age=5":               5,
		"CC: max-age=60, s-maxage=5":                 5,
		"CC: max-age=99999999999999999999999":        1 << 31,
		"CC: max-age=60|Expires: 0":                  60,
		"CC: max-age=60|Age: 20, 500":                40,
		"CC: max-age=60|Age: -20":                    60,
		"CC: max-age=60|Date: " + at(-9*time.Second): 51,
		"CC: max-age=60|Date: " + at(time.Hour):      60,
		"CC: max-age=60, no-store, must-understand":  60,
		`CC: max-age=60, no-cache|ETag: "a"`:         0,
		`CC: max-age=-60|ETag: "a"`:                  0,
		"Expires: " + at(time.Minute):                60,
		"Last-Modified: " + at(-100*time.Second):     10,
		"Last-Modified: " + at(-1000*time.Hour):      600,
		"CC: no-store|CDN-CC: max-age=60":            60,
		"CC: max-age=5|CDN-CC: other, max-age=60":    60,
		`CC: max-age=5|CDN-CC: max-age="60"`:         5,
		"CC: max-age=5|CDN-CC: max-age=60, &":        5,
		"CC: max-age=5|Surrogate-Control: max-age=7": 7,

		"CC: max-age=5|Surrogate-Control: max-age=7;larder":          7,
		"CC: max-age=5|Surrogate-Control: max-age=7;other":           5,
		"Date: " + at(time.Hour) + "|Expires: " + at(61*time.Minute): 60,
	} {
		p, refusal := Judge(exchange(text))
		if got := p.Fresh - p.Age; refusal != "" || got != time.Duration(want)*time.Second {
			t.Errorf("%s: fresh for %v, refusal %q; want %d s", text, got, refusal, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"CC: private, max-age=60":                "private",
		"CC: max-age=60; PRIVATE":                "private",
		`CC: public, private="X-User"`:           "private",
		"CC: private|CDN-CC: max-age=60":         "private",
		"CC: public|CDN-CC: Private":             "private",
		"CC: public|CC: no-store":                "no-store",
		`CC: max-age=60, x="oops, private`:       "no-store",
		"CC: public|Surrogate-Control: no-store": "no-store",
		"CC: public|Set-Cookie: a=b":             "set-cookie",
		"CC: public|Vary: Accept|Vary: , *":      "vary",
		"CC: no-cache":                           "expired",
		"CC: max-age=60|Age: 60":                 "expired",
		"CC: max-age='60'":                       "expired",
		"Expires: 0":                             "expired",
		"Pragma: no-cache":                       "no-lifetime",

		"CDN-CC: no-store|Surrogate-Control: max-age=60": "no-store",
	} {
		x := exchange(text)
		x.TTL = time.Hour // lifts none of them
		if _, got := Judge(x); got != want {
			t.Errorf("%s: refusal %q, want %q", text, got, want)
		}
	}
}

func TestStatuses(t *testing.T) {
	for status, want := range map[int][2]string{ // with max-age, and with only a default lifetime
		200: {"", ""}, 404: {"", ""}, 301: {"", ""},
		302: {"", "no-lifetime"}, 409: {"", "no-lifetime"}, 299: {"", "no-lifetime"},
		206: {"status", "status"}, 304: {"status", "status"}, 401: {"status", "status"}, 429: {"status", "status"},
		400: {"status", "status"}, 403: {"status", "status"}, 500: {"error", "error"}, 501: {"error", "error"},
	} {
		for i, text := range []string{"CC: max-age=60", ""} {
			x := exchange(text)
			x.Status, x.TTL = status, time.Minute
			if _, got := Judge(x); got != want[i] {
				t.Errorf("%d with %q: refusal %q, want %q", status, text, got, want[i])
			}
		}
	}
}

func TestWhoMayShare(t *testing.T) {
	for text, want := range map[string]Credentials{
		"":                                0,
		"CC: max-age=60":                  0,
		"CC: must-revalidate":             0,
		"CC: no-store|CDN-CC: max-age=60": 0,
		"CC: max-age=60, must-revalidate": Authorization,
		"CC: public":                      Cookie | Authorization,
		"CC: s-maxage=60":                 Cookie | Authorization,
		"CDN-CC: max-age=60":              Cookie | Authorization,
	} {
		for c := range Cookie | Authorization + 1 {
			x := exchange(text)
			x.Credentials, x.TTL = c, time.Minute
			if p, refusal := Judge(x); p.Allows != want || (refusal == "") != (c&want == c) {
				t.Errorf("%q, credentials %d: allows %d, refusal %q; want %d", text, c, p.Allows, refusal, want)
			}
		}
	}
}

func TestStaleLimits(t *testing.T) {
	for text, want := range map[string][3]time.Duration{ // while revalidating, after a 500, after a 502
		"CC: max-age=10":                             {10, 10, 70},
		"CC: s-maxage=10":                            {10, 10, 10},
		"CC: max-age=10, stale-if-error=0":           {10, 10, 10},
		"CC: max-age=10, stale-if-error=5":           {10, 15, 15},
		"CC: s-maxage=10, stale-while-revalidate=20": {30, 10, 10},

		"CC: max-age=10, must-revalidate, stale-while-revalidate=20, stale-if-error=5": {10, 10, 10},
	} {
		p, _ := Judge(exchange(text))
		got := [3]time.Duration{p.WhileRevalidating / time.Second, p.OnFailure(500) / time.Second, p.OnFailure(502) / time.Second}
		if got != want || p.OnFailure(404) != 0 {
			t.Errorf("%s: limits %d, want %d", text, got, want)
		}
	}
}

func TestDate(t *testing.T) {
	for text, want := range map[string]bool{
		"Mon, 03 Jun 2030 12:00:00 GMT":   true,
		"MON, 03 jun 2030 12:00:00 gmt":   true,
		"Monday, 03-Jun-30 12:00:00 GMT":  true,
		"Mon Jun  3 12:00:00 2030":        true,
		"Mon, 03 Jun 2030 12:00:00 UTC":   false,
		"Mon, 03  Jun 2030 12:00:00 GMT":  false,
		"Mon, 03 Jun 2030 2:00:00 GMT":    false,
		"Mon, 03 Jun 2030 12:00:00.5 GMT": false,
		"0":                               false,
	} {
		if got, ok := Date([]string{text}); ok != want || ok && !got.Equal(noon) {
			t.Errorf("%s: got %v, %v", text, got, ok)
		}
	}
}

func TestNotModified(t *testing.T) {
	response := header(`ETag: "a,b"|Last-Modified: ` + at(0))
	for text, want := range map[string]bool{
		`If-None-Match: "x", W/"a,b"`:            true,
		`If-None-Match: *`:                       true,
		`If-None-Match: "a"`:                     false,
		"If-Modified-Since: " + at(0):            true,
		"If-Modified-Since: " + at(-time.Second): false,
		"If-Modified-Since: yesterday":           false,

		`If-None-Match: "x"|If-Modified-Since: ` + at(0): false,
	} {
		if got := NotModified(header(text), response); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestRenewKeepsWhatDescribesTheBody(t *testing.T) {
	got := Renew(header(`ETag: "a"|Content-Length: 5|Age: 9|Kept: 1|Changed: 1`), header(`ETag: "b"|Content-Length: 0|Changed: 2`))
	if want := header(`ETag: "a"|Content-Length: 5|Kept: 1|Changed: 2`); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAcceptsGzip(t *testing.T) {
	for text, want := range map[string]bool{
		"gzip": true, "br, GZIP;q=0.1": true, "*": true,
		"": false, "br": false, "gzip;q=0": false, "gzip; q=0.000, *": false, "*;q=0": false,
	} {
		if got := AcceptsGzip([]string{text}); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func echoed(request, response, body string) string {
	r := httptest.NewRequest("GET", "https://site.invalid/page?a=1", nil)
	r.Header = header(request)
	return strings.Join(Echoed(r, header(response), []byte(body)), " ")
}

func TestTraces(t *testing.T) {
	for name, want := range map[string]bool{"Ray-Id": true, "Ray_id": true, "X-Ray-Id": true, "Cf-Ray": true, "X-Array-Id": false} {
		if Traces(name) != want {
			t.Errorf("Traces(%q) is %v", name, !want)
		}
	}
}

func TestACookieMayHoldThePagesOwnURLWithItsEscapes(t *testing.T) {
	const page = "http://site.invalid/find?q=green%20tea"
	if r := httptest.NewRequest(http.MethodGet, page, nil); !coincides(r, "Cookie", page) || coincides(r, "Cookie", page+"s") {
		t.Error("the page's own URL is not told from another")
	}
}

func TestEchoed(t *testing.T) {
	for _, c := range []struct{ request, response, body, want string }{
		{"X-Assets: cdn.invalid", "", `<script src="//cdn.invalid/a.js">`, "X-Assets"},
		{"X-Assets: cdn.invalid", "", "cdn, invalid; cdn-invalid", ""},
		{"X-Next: /elsewhere", "Location: /elsewhere", "", "X-Next"},
		{"X-Tenant: acme-corp", "X-Served-For: acme-corp", "", "X-Tenant"},
		{"X-Request-Id: 12345678", "X-Request-Id: 12345678", "", ""},
		{"X-Request-Id: 12345678", "", "12345678", "X-Request-Id"},
		{"X-Real-Ip: 192.0.2.1", "X-Request-Ip: 192.0.2.1", "", "X-Real-Ip"},
		{"Cookie: language=english; id=3f9a0c1e5b7d2468", "", "in english", ""},
		{"Cookie: landing=https://site.invalid/page?a=1; home=https://site.invalid/", "", "https://site.invalid/page?a=1", ""},
		{"Cookie: landing=https%3A%2F%2Fsite.invalid%2Fpage%3Fa%3D1", "", "?share=https%3A%2F%2Fsite.invalid%2Fpage%3Fa%3D1", ""},
		{"Cookie: landing=%2Fpage%3Fa%3D1; last=https://site.invalid/orders/17", "", "https://site.invalid/orders/17", "Cookie"},
		{"Cookie: landing=%2Fpage%3Fa%3D%31", "", "%2Fpage%3Fa%3D%31", ""},
		{"Cookie: " + strings.Repeat("tracker=3f9a0c1e5b7d2468; ", 80), "", "for everyone", ""},
		{"B3: 80f198ee-e457b5a2|X-Request-Uuid: 12345678", "B3: 80f198ee-e457b5a2|X-Request-Uuid: 12345678", "", ""},
		{"X-Request-Start: t=1700000000|X_request_id: 87654321", "X-Request-Start: t=1700000000|X_request_id: 87654321", "", ""},
		{"X-Short: a|Sec-Fetch-Dest: script|Priority: u=0, i", "", "<script>a you%20like%20it", ""},
		{"", "Access-Control-Allow-Origin: https://site.invalid", "", "Origin"},
		{"Referer: https://site.invalid/", "", "https://site.invalid/", ""},
		{"Referer: https://site.invalid/page?a=1", "", "https://site.invalid/page?a=1", ""},
		{"Referer: https://site.invalid/", "Location: https://site.invalid/", "", "Referer"},
		{"Referer: https://site.invalid/orders/17", "", "https://site.invalid/orders/17", "Referer"},
		{"Referer: https://site.invalid/orders/17", "", "https://site.invalid/orders/18", ""},
		{"Referer: https://other.invalid/", "", `https:\/\/other.invalid\/`, "Referer"},
		{"X-Forwarded-For: 192.0.2.1, 10.0.0.1", "", "You are 192.0.2.1", "X-Forwarded-For"},
		{`Forwarded: for="[2001:db8::1]:4711";proto=https`, "", "You are 2001:db8::1", "Forwarded"},
		{"Forwarded: for=192.0.2.1;host=site.invalid", "", "https://site.invalid/", ""},
	} {
		if got := echoed(c.request, c.response, c.body); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestEchoedSeesThroughEscapes(t *testing.T) {
	inJSON := func(s string) string { b, _ := json.Marshal(s); return string(b) }
	escapes := []func(string) string{html.EscapeString, url.QueryEscape, url.PathEscape, inJSON, strconv.QuoteToASCII}
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune(`a20 /%&<"'\+é茶`)), 0, 12, -1)
		value := "x" + text.Draw(t, "start") + "secret" + text.Draw(t, "end") + "x"
		first, second := rapid.IntRange(0, len(escapes)-1).Draw(t, "first"), rapid.IntRange(0, len(escapes)-1).Draw(t, "second")
		once := escapes[first](value)
		for _, body := range []string{once, escapes[second](once)} {
			if echoed("X-A: "+value, "", "<p>x"+body+"</p>") == "" {
				t.Fatalf("%q is not found in %q", value, body)
			}
		}
	})
}

func TestIdentifies(t *testing.T) {
	for name, want := range map[string]bool{
		"X-Api-Key": true, "Private-Token": true, "Proxy-Authorization": true, "X_session_id": true, "X-Amzn-Oidc-Data": true,
		"Accesstoken": true, "X-Sessionkey": true, "X-Userguid": true, "X-Account-Id": true,
		"User-Agent": false, "Sec-Fetch-User": false, "Keep-Alive": false, "X-Amzn-Trace-Id": false,
	} {
		if Identifies(name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

// Two requests select the same variant exactly when each field has the same members in the same order.
func TestAppendFieldIsInjective(t *testing.T) {
	lines := rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("1:, B\n")), 0, 4, -1), 0, 2)
	members := func(lines []string) (all []string) {
		for _, line := range lines {
			for item := range strings.SplitSeq(line, ",") {
				all = append(all, strings.Trim(item, " "))
			}
		}
		return all
	}
	rapid.Check(t, func(t *rapid.T) {
		a1, b1, a2, b2 := lines.Draw(t, "a1"), lines.Draw(t, "b1"), lines.Draw(t, "a2"), lines.Draw(t, "b2")
		same := bytes.Equal(AppendField(AppendField(nil, "A", a1), "B", b1), AppendField(AppendField(nil, "A", a2), "B", b2))
		if want := slices.Equal(members(a1), members(a2)) && slices.Equal(members(b1), members(b2)); same != want {
			t.Fatalf("same = %v, want %v", same, want)
		}
	})
}

// Whatever else the headers say, the limits are in order, and adding "private" forbids storing.
func FuzzJudge(f *testing.F) {
	f.Add(`max-age=60, x="a\"b"`, "max-age=99999999999, stale-if-error=99999999999", "7;a", at(time.Hour))
	f.Add(`public, "`, `no-cache="`, "99999999999", "Mon Jun  3 12:00:00 0000")
	f.Fuzz(func(t *testing.T, cc, cdn, age, date string) {
		x := Exchange{Status: 200, Sent: noon, Received: noon, TTL: 1<<63 - 1, Header: http.Header{
			"Cache-Control": {cc}, "Cdn-Cache-Control": {cdn}, "Surrogate-Control": {age}, "Age": {age}, "Date": {date},
			"Last-Modified": {date}, "Vary": {cdn},
		}}
		if p, _ := Judge(x); p.Age < 0 || p.Fresh < 0 || p.WhileRevalidating < p.Fresh || p.IfError < p.Fresh || p.IfUnreachable < p.IfError {
			t.Fatalf("limits out of order: %+v", p)
		}
		x.Header.Add("Cache-Control", "private")
		if _, refusal := Judge(x); refusal == "" {
			t.Fatal("stored a private response")
		}
		if d := ParseDirectives([]string{cc + ", private"}); !d.Private && !d.NoStore {
			t.Fatal("private was hidden by what came before it")
		}
	})
}

// Whatever a header holds, a page that repeats it varies on it.
func FuzzEchoed(f *testing.F) {
	f.Add("a-a-a-a-a-a", "a%a-a&a-", "\xff")
	f.Add("茶 & <tea>", "", "")
	f.Fuzz(func(t *testing.T, value, before, after string) {
		r := httptest.NewRequest("GET", "/", nil)
		r.Header = http.Header{"X-A": {value}, "Forwarded": {before}, "Cookie": {after}}
		if got := Echoed(r, nil, []byte(before+value+after)); len(value) >= minEcho && !slices.Contains(got, "X-A") {
			t.Errorf("got %v", got)
		}
	})
}
