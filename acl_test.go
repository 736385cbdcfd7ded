package larder_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/lardertest"
	"github.com/larder-go/larder/lock"
	"github.com/larder-go/larder/pubsub"
	"github.com/larder-go/larder/queue"
	"github.com/larder-go/larder/session"
	"github.com/larder-go/larder/stock"
	"github.com/larder-go/larder/store"
)

// documentedACLs returns the rules in docs/redis.md: for all packages, for caches alone, and for sentinels.
func documentedACLs(t *testing.T) (all, caches, sentinels string) {
	page, err := os.ReadFile("docs/redis.md")
	noError(t, err)
	blocks := regexp.MustCompile("(?s)```acl(.*?)```").FindAllSubmatch(page, -1)
	rule := func(i int) string { return strings.Join(strings.Fields(string(blocks[i][1])), " ") }
	return rule(0), rule(1), rule(2)
}

// Each build runs each topology behind TLS with client certificates, as a user with the least rights documented.
func TestEveryBuildAndTopologyUnderTheMinimalACL(t *testing.T) {
	t.Parallel()
	_, rule, sentinelRule := documentedACLs(t)
	const login = "app:p%40ss%2Fword@"
	topologies := map[string]func(*testing.T, testserver.RedisOptions) (string, []*testserver.Redis){
		"single": func(t *testing.T, o testserver.RedisOptions) (string, []*testserver.Redis) {
			r := testserver.StartRedis(t, o)
			return "rediss://" + login + r.Addr + "/3?", []*testserver.Redis{r}
		},
		"sentinel": func(t *testing.T, o testserver.RedisOptions) (string, []*testserver.Redis) {
			s := testserver.StartSentinel(t, o)
			return "rediss+sentinel://" + login + addresses(s.Sentinels) + "/" + testserver.MasterName +
				"/3?sentinel_username=watcher&sentinel_password=other&", append(s.Servers, s.Sentinels...)
		},
		"cluster": func(t *testing.T, o testserver.RedisOptions) (string, []*testserver.Redis) {
			c := testserver.StartCluster(t, o)
			return "rediss+cluster://" + login + addresses(c.Nodes) + "?", c.Nodes
		},
	}
	for _, build := range testserver.Builds {
		for name, start := range topologies {
			t.Run(fmt.Sprint(build, "/", name), func(t *testing.T) {
				t.Parallel()
				certificates := testserver.NewCertificates(t)
				url, servers := start(t, testserver.RedisOptions{
					Build: build, TLS: certificates, Password: "admin", DownAfter: time.Minute,
					Config:         []string{"user app on >p@ss/word " + rule},
					SentinelConfig: []string{"user watcher on >other " + sentinelRule},
				})
				r := newRig(t, url+tlsQuery(certificates))
				r.cfg.Namespace = "" // the default, which the rule names
				newTwoNodes(r, 50).exercise()
				for _, s := range servers {
					if denied := s.Must("ACL", "LOG").([]any); len(denied) > 0 {
						t.Errorf("%s denied %v", s.Addr, denied)
					}
				}
			})
		}
	}
}

// useEveryPackage does one thing with each package that keeps data of its own in Redis.
func useEveryPackage(t *testing.T, client *larder.Client) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	locks, err := lock.New(ctx, client)
	noError(t, err)
	defer locks.Close()
	noError(t, locks.Do(ctx, "job", func(context.Context, int64) error { return nil }))

	topic, err := pubsub.New[string](client, "news")
	noError(t, err)
	subscription, err := topic.Subscribe(ctx, "today")
	noError(t, err)
	defer subscription.Close()
	noError(t, topic.Publish(ctx, "today", "hello"))
	_, err = subscription.Receive(ctx)
	noError(t, err)

	sale, err := stock.New(ctx, client, "tea", stock.Options{}) // whose orders go through a queue
	noError(t, err)
	defer sale.Close()
	noError(t, sale.Add(ctx, "delivery", 1))
	noError(t, sale.Reserve(ctx, stock.Order{ID: "order", Buyer: "buyer"}))
	noError(t, sale.Confirm(ctx, "order"))
	settling, settled := context.WithCancel(ctx)
	defer settled()
	_ = sale.Settle(settling, func(context.Context, stock.Order) error { settled(); return nil }, queue.ConsumeOptions{})
	noError(t, ctx.Err())

	values, err := store.New(ctx, client)
	noError(t, err)
	noError(t, values.Multi(ctx, func(tx *store.Tx) { store.NewCounter(values, "visits").In(tx).Add(1) }))

	sessions, err := session.New[string](ctx, client, session.Options{})
	noError(t, err)
	defer sessions.Close()
	sessions.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		err = sessions.Login(r.Context(), func(user *string) error { *user = "buyer"; return nil })
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/", nil))
	noError(t, err)
}

func TestEveryPackageWorksUnderTheGeneralACL(t *testing.T) {
	t.Parallel()
	rule, _, _ := documentedACLs(t)
	s := testserver.StartRedis(t, testserver.RedisOptions{Password: "secret"})
	s.Must(words("ACL SETUSER default resetkeys " + rule)...)
	r := newRig(t, "redis://:secret@"+s.Addr)
	r.cfg.Namespace = "larder"
	n := newTwoNodes(r, 3)
	n.exercise()
	useEveryPackage(t, n.writing)
}

func TestEveryPackageWorksOnLardertest(t *testing.T) {
	t.Parallel()
	client, _ := lardertest.New(t)
	useEveryPackage(t, client)
}

func TestOpenNamesAWrongConfiguration(t *testing.T) {
	t.Parallel()
	_, rule, _ := documentedACLs(t)
	var users []string
	lacking := []string{"+info", "~{larder}:*", "&{larder}:*", "~larder:c:*", "+evalsha", "+subscribe", "+publish",
		"+mget", "+getex", "+set", "+pexpire", "+del", "+unlink", "+hget", "+hmget", "+hset", "+hdel", "+eval", "+hincrby", "+hkeys"}
	for i, right := range lacking {
		users = append(users, fmt.Sprint("user lacks", i, " on >hunter2 ", strings.Replace(rule+" ", right+" ", "", 1)))
	}
	certificates, others := testserver.NewCertificates(t), testserver.NewCertificates(t)
	plain := testserver.StartRedis(t, testserver.RedisOptions{Password: "hunter2", Config: users}).Addr
	secure := testserver.StartRedis(t, testserver.RedisOptions{TLS: certificates}).Addr
	node := testserver.StartRedis(t, testserver.RedisOptions{Config: []string{"cluster-enabled yes"}}).Addr
	sentinels := testserver.StartSentinel(t, testserver.RedisOptions{Password: "hunter2", DownAfter: time.Minute}).Sentinels
	watched := addresses(sentinels) + "/" + testserver.MasterName
	foreign := *others
	foreign.CAFile = certificates.CAFile

	cases := map[string]string{
		"redis://:hunter2@" + plain + "?timeout=1":    `"timeout" is unknown`,
		"redis://" + plain:                            "give the password",
		"redis://:hunter3@" + plain:                   "check the user and password",
		"redis://nobody:hunter2@" + plain:             "check the user and password",
		"redis://:hunter2@" + plain + "/16":           "check the database number",
		"redis://lacks0:hunter2@" + plain:             "add +info",
		"redis+cluster://:hunter2@" + plain:           "this is a single server",
		"redis://" + node + "/1":                      "use redis+cluster://",
		"redis://:hunter2@" + sentinels[0].Addr:       "use redis+sentinel://",
		"redis+sentinel://" + node + "/m":             "use redis+cluster://",
		"redis+sentinel://:hunter2@" + watched:        "sentinel_password",
		"rediss://:hunter2@" + plain:                  "does not speak TLS",
		"redis://" + secure:                           "use rediss://",
		"rediss://" + secure + "?" + tlsQuery(others): "check tls_ca",
		"rediss://" + secure + "?tls_ca=missing.pem":  "missing.pem",
		"rediss://" + secure + "?tls_ca=go.mod":       "no PEM certificate",

		"rediss://" + secure + "?tls_ca=" + certificates.CAFile:                       "check tls_cert",
		"rediss://" + secure + "?" + tlsQuery(&foreign):                               "check tls_cert",
		"rediss://" + secure + "?tls_server_name=elsewhere&" + tlsQuery(certificates): "elsewhere",
		"redis+sentinel://:hunter3@" + watched + "?sentinel_password=hunter2":         "check the user and password",
		"redis+sentinel://:hunter2@" + watched + "x?sentinel_password=hunter2":        "check the master's name",
	}
	for i, right := range lacking {
		if right != "+info" {
			cases[fmt.Sprint("redis://lacks", i, ":hunter2@", plain)] = "permission|can't|ACL"
		}
	}
	for url, want := range cases {
		if !strings.Contains(want, "|") {
			want = regexp.QuoteMeta(want)
		}
		var err error
		for range 3 { // on a starved machine, the server may seem unreachable at first
			var client *larder.Client
			if client, err = larder.Open(t.Context(), larder.Config{Redis: url, Logger: newRig(t, "").cfg.Logger}); err != nil {
				break
			}
			_ = client.Close()
		}
		if text := fmt.Sprint(err); !regexp.MustCompile(want).MatchString(text) || strings.Contains(text, "hunter") {
			t.Errorf("%s: %v; want %q and no password", url, err, want)
		}
	}
}
