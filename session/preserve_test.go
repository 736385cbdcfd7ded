package session_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/larder-go/larder/internal/embedded"
	"github.com/larder-go/larder/internal/testing/assert"
	dt "github.com/larder-go/larder/internal/testing/datatest"
	"github.com/larder-go/larder/session"
)

func (n node) addItem(ctx context.Context) error { return n.Update(ctx, add(1)) }

func TestUpdateWithCookieFromBeforeLogin(t *testing.T) {
	dt.Each(t, func(t *testing.T, site dt.Site) {
		a, b := open(t, site, session.Options{}), open(t, site, session.Options{})
		guest, ended := a.do(nil, a.addItem), a.login(nil)
		a.do(ended, a.Logout)
		for earlier, expected := range map[*http.Cookie]string{guest: "{u1 [1]}", ended: "{u1 []}"} {
			user := a.login(earlier)
			for _, n := range []node{a, b} {
				set, err := n.try(earlier, n.addItem)
				assert.ErrorIs(t, err, session.ErrEnded)
				assert.Equal(t, set, nil)
				n.sees(earlier, nobody)
				n.sees(user, expected)
			}
			// The browser may have dropped the first response, as after a double click.
			b.sees(b.login(earlier), "{u1 []}")
		}
	})
}

func TestBrowserThatMissedLoginStartsNewSession(t *testing.T) {
	t.Parallel()
	server := assert.Must(embedded.Start())
	t.Cleanup(server.Close)
	n := open(t, dt.Site{URL: server.URL(), Embedded: true}, session.Options{})
	guest := n.do(nil, n.addItem)
	n.login(guest)
	server.Advance(61 * time.Second)
	n.sees(n.do(guest, n.addItem), "{ [1]}")
}

func TestOlderReleasePreservesNewerField(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	n, rdb := open(t, site, session.Options{}), site.Open(t).Redis()
	user := n.login(nil)
	key := site.Namespace + ":session:__Host-session:" + user.Value[:26]
	assert.NoError(t, rdb.HSet(t.Context(), key, "value", `{"user":"u0","MFAPending":true,"cart":[7]}`).Err())
	n.do(user, n.addItem)
	assert.Equal(t, rdb.HGet(t.Context(), key, "value").Val(), `{"user":"u0","cart":[7,1],"MFAPending":true}`)

	assert.NoError(t, rdb.HSet(t.Context(), key, "value", `{"MFAPending":true,"cart":[7]}`).Err())
	user = n.login(user)
	assert.Equal(t, rdb.HGet(t.Context(), key, "value").Val(), `{"user":"u1","cart":[7],"MFAPending":true}`)

	_, err := n.try(user, func(ctx context.Context) error { return n.Login(ctx, as("another user")) })
	assert.ErrorIs(t, err, session.ErrEnded)
	assert.Equal(t, n.read(user).User, "")
	assert.Equal(t, n.read(n.login(user)).User, "u1")
}

func TestLogoutWaitsForReplicaInAnyFormat(t *testing.T) {
	t.Parallel()
	c := dt.Single(t).Open(t)
	// The server has no replica, so WAIT times out if it is sent.
	dt.RewriteInfo(c, "replication", func(reply string) string { return reply + "slave0:ip=::1,port=1,state=online,lag=0\r\n" })
	n := node{assert.Must(session.New[visitor](t.Context(), c, session.Options{})), t}
	defer n.Close()
	_, err := n.try(n.login(nil), n.Logout)
	assert.ErrorIs(t, err, session.ErrNotReplicated)
	assert.ErrorContains(t, err, "0 of 1")
}

func TestSameSite(t *testing.T) {
	t.Parallel()
	site := dt.Single(t)
	for _, mode := range []http.SameSite{http.SameSiteStrictMode, http.SameSiteNoneMode} {
		n := open(t, site, session.Options{SameSite: mode})
		user := n.login(nil)
		assert.Equal(t, user.SameSite, mode)
		assert.Equal(t, n.do(user, n.Logout).SameSite, mode)
	}
	for _, o := range []session.Options{{SameSite: http.SameSiteDefaultMode}, {SameSite: http.SameSiteNoneMode, Insecure: true}} {
		_, err := session.New[visitor](t.Context(), site.Open(t), o)
		assert.ErrorContains(t, err, "SameSite")
	}
}
