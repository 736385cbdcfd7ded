package redisconn

import (
	"fmt"
	"net"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseURL(t *testing.T) {
	hosts := func(addrs ...string) []string { return addrs }
	for text, want := range map[string]target{
		"redis://cache":                   {kind: single, seeds: hosts("cache:6379")},
		"\ufeff Redis://Cache:7000/\r\n":  {kind: single, seeds: hosts("cache:7000")},
		"redis://:pw@[::1]/3":             {kind: single, seeds: hosts("[::1]:6379"), db: 3, login: login{"", "pw"}},
		"redis://[fe80::1%25eth0]:1?DB=2": {kind: single, seeds: hosts("[fe80::1%eth0]:1"), db: 2},
		"redis://app:a+b:c@d,e%2F@cache":  {kind: single, seeds: hosts("cache:6379"), login: login{"app", "a+b:c@d,e/"}},
		"redis://app:@cache":              {kind: single, seeds: hosts("cache:6379"), login: login{"app", ""}},
		"unix://:pw@/run/r.sock?db=1":     {kind: single, network: "unix", seeds: hosts("/run/r.sock"), db: 1, login: login{"", "pw"}},
		"redis+cluster://a, b:1,a:6379/0": {kind: cluster, seeds: hosts("a:6379", "b:1")},
		"valkey://a?family=0&dial_timeout=3s&protocol=3&max_retries=2&read_only=true": {kind: single, seeds: hosts("a:6379")},
		"valkeys://a?skip_verify=true&family=6":                                       {kind: single, network: "tcp6", seeds: hosts("a:6379"), tls: true, skipVerify: true},
		"rediss://a?ssl_cert_reqs=CERT_NONE":                                          {kind: single, seeds: hosts("a:6379"), tls: true, skipVerify: true},
		"rediss://a?ssl_cert_reqs=required&username=u&password=p":                     {kind: single, seeds: hosts("a:6379"), tls: true, login: login{"u", "p"}},
		"valkey+cluster://a?maxmemory_policy=volatile-lru":                            {kind: cluster, seeds: hosts("a:6379"), evictionPolicy: "volatile-lru"},
		"redis://a:1?addr=b:2&addr=c:3":                                               {kind: cluster, seeds: hosts("a:1", "b:2", "c:3")},
		"redis://s:x@a/2?master_name=m%2F&addr=b:2&username=u&password=p": {
			kind: sentinel, seeds: hosts("a:26379", "b:2"), master: "m/", db: 2, login: login{"u", "p"}, sentinelLogin: login{"s", "x"}},
		"rediss+cluster://a?tls_ca=/ca.pem&tls_cert=c&tls_key=k&tls_server_name=n": {
			kind: cluster, seeds: hosts("a:6379"), tls: true, caFile: "/ca.pem", certFile: "c", keyFile: "k", name: "n"},
		"rediss+sentinel://u:p@a,[::1]:2/My%2FMaster/4?sentinel_username=s&sentinel_password=x+y%26": {
			kind: sentinel, seeds: hosts("a:26379", "[::1]:2"), tls: true, master: "My/Master", db: 4,
			login: login{"u", "p"}, sentinelLogin: login{"s", "x+y&"}},
	} {
		if want.network == "" {
			want.network = "tcp"
		}
		if got, err := parseURL(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\n got %+v, %v\nwant %+v", text, got, err, want)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"localhost:6379":                         "must begin with",
		"http://cache":                           "must begin with",
		"redis://":                               "host 1",
		"redis://cache:0":                        "host 1",
		"redis://cache:65536":                    "host 1",
		"redis://::1":                            "[IPv6]",
		"redis+cluster://a,,b":                   "host 2",
		"redis://a,b":                            "several hosts",
		"redis://secret@cache":                   ":password@",
		"redis://:a/secret@cache":                "%2F",
		"redis://u:1?secret=x@cache":             "%3F",
		"redis://:a#secret@cache":                "%23",
		"redis://:%secret@cache":                 "%25",
		"redis://cache/one":                      "must be a number",
		"redis://cache/-1":                       "must be a number",
		"redis://cache/1?db=2":                   "db is given twice",
		"redis://cache?db=":                      "db is empty",
		"redis://cache?poolsize=3":               `"poolsize" is unknown`,
		"redis://cache?dial_timeout=secret":      `"dial_timeout" is unknown or has an invalid value`,
		"redis://cache?password=x&secret=y":      "a parameter is unknown",
		"redis://cache?password=x&%secret":       "a parameter is unknown",
		"redis://:secret@cache?password=secret":  "password is given twice",
		"redis://cache?family=5":                 "family must be",
		"rediss://cache?skip_verify=secret":      "skip_verify must be",
		"redis://cache?maxmemory_policy=lru":     "maxmemory_policy must be",
		"redis+cluster://a?master_name=m":        "master_name needs",
		"unix:///run/r.sock?addr=b":              "unix socket",
		"redis://cache?tls_ca=ca.pem":            "needs rediss://",
		"redis://cache?sentinel_password=secret": "needs redis+sentinel://",
		"rediss://cache?tls_cert=c":              "together",
		"redis+cluster://a/1":                    "only database 0",
		"redis+sentinel://a,b,c":                 "master's name is missing",
		"unix://run/redis.sock":                  "absolute path",

		"redis+sentinel://a/m?sentinel_password=x&secret=y": "a parameter is unknown",
	} {
		_, err := Parse(Options{URL: text})
		if !Misconfigured(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v; want it to mention %q and no password", text, err, want)
		}
	}
}

func TestAnyEscapedLoginSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := login{rapid.String().Draw(t, "user"), rapid.StringN(1, -1, -1).Draw(t, "password")}
		escaped := strings.ReplaceAll(url.QueryEscape(want.password), "+", "%20")
		got, err := parseURL(fmt.Sprintf("redis+sentinel://%s@a,b/m?sentinel_password=%s", url.UserPassword(want.user, want.password), escaped))
		if err != nil || got.login != want || got.sentinelLogin.password != want.password {
			t.Fatalf("got %+v, %v", got, err)
		}
	})
}

func TestUnescapedPasswordNeverReachesAnError(t *testing.T) {
	piece := rapid.SampledFrom([]string{"secret", "secret", "1", ":", "/", "?", "#", "@", "&", "=", "%", ",", "[", "]", " "})
	rapid.Check(t, func(t *rapid.T) {
		password := strings.Join(rapid.SliceOfN(piece, 1, 8).Draw(t, "password"), "")
		form := rapid.SampledFrom([]string{"redis://u:%s@h", "redis+cluster://:%s@h,i", "redis+sentinel://h/m?sentinel_password=%s", "redis://h?password=%s"}).Draw(t, "form")
		got, err := parseURL(fmt.Sprintf(form, password))
		if shown := fmt.Sprint(err, got.seeds, got.master); strings.Contains(shown, "secret") {
			t.Fatal(shown)
		}
	})
}

func FuzzParseURL(f *testing.F) {
	f.Add("rediss+sentinel://u:p@a,[::1]:2/m/4?sentinel_password=x&tls_ca=ca")
	f.Add("redis+cluster://a:1,[fe80::1%25eth0]")
	f.Add("valkeys://a?master_name=m&addr=b:2&family=4&skip_verify=1&dial_timeout=1s")
	f.Add("unix:///run/redis.sock?db=1")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseURL(text)
		if err != nil {
			return
		}
		if len(got.seeds) == 0 || got.db < 0 || (got.kind == sentinel) != (got.master != "") {
			t.Fatalf("accepted as %+v", got)
		}
		for _, addr := range got.seeds {
			if host, _, err := net.SplitHostPort(addr); got.network != "unix" && (err != nil || host == "") {
				t.Fatalf("accepted the address %q: %v", addr, err)
			}
		}
	})
}
