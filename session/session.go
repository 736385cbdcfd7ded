package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/backoff"
	"github.com/larder-go/larder/internal/data"
)

// ErrEnded means that the session ended, or got a new id, after the browser sent
// the request. Nothing was written.
var ErrEnded = errors.New("session: ended")

// Keeping the fields could give one user another's privileges, and dropping them could lift a restriction.
var errUnknownFields = fmt.Errorf("%w: Login changed a value that has fields from another release; log in again", ErrEnded)

const (
	maxValue = 1 << 20
	maxTries = 100
)

var contended = backoff.Policy{Min: 200 * time.Microsecond, Max: 50 * time.Millisecond}

// Options configures sessions. The cookie is always HttpOnly, with the path "/".
type Options struct {
	// Idle ends a session after this long without a request: 30 minutes by default.
	Idle time.Duration
	// Lifetime ends a session this long after it began or last logged in, however
	// busy: by default 24 hours, or Idle if that is longer.
	Lifetime time.Duration
	// Cookie is the cookie's name. Managers with different names do not share
	// sessions. The default is "__Host-session", which browsers let no other host
	// set; with Domain, "__Secure-session"; with Insecure, "session".
	Cookie string
	// Domain shares the cookie with that domain's subdomains.
	Domain string
	// Insecure lets the cookie travel over plain HTTP, for development.
	Insecure bool
	// SameSite is the cookie's attribute: http.SameSiteLaxMode by default. With
	// http.SameSiteNoneMode, other sites' requests carry the cookie too.
	SameSite http.SameSite
	// AllowEviction accepts a Redis with a volatile-* maxmemory-policy, the default
	// of many hosted services, which ends sessions early when it is full. It also
	// accepts one that hides its policy: check that this is not allkeys-*.
	AllowEviction bool
}

// A Manager keeps sessions that each hold a T, as JSON of at most 1 MiB. It is
// safe for concurrent use. Its methods take the context of a request that came
// through Handler.
type Manager[T any] struct {
	server  *data.Server
	options Options
	prefix  string
	reads   *data.Batcher[*lookup]
	witness *witness
	waits   chan struct{} // a place for each WAIT under way
}

// New returns a Manager, which must be closed before c is. It refuses a type
// that JSON cannot hold, and a Redis whose maxmemory-policy may evict keys that expire.
//
// If Redis has restarted or failed over since a Manager last saw it, New takes
// up to two seconds, and may end all sessions: none can tell which were logged out.
func New[T any](ctx context.Context, c *larder.Client, o Options) (*Manager[T], error) {
	o, err := o.settled()
	if err = errors.Join(err, data.CheckType[T]()); err != nil {
		return nil, fmt.Errorf("session: %w", err)
	}
	server, err := data.Open(ctx, c, data.ExpiringKeys(o.AllowEviction))
	if err != nil {
		return nil, fmt.Errorf("session: %w", err)
	}
	witness, err := startWitness(ctx, server, o)
	if err != nil {
		return nil, fmt.Errorf("session: %w", err)
	}
	m := &Manager[T]{
		server: server, options: o, prefix: server.Key("session:" + o.Cookie + ":"),
		witness: witness, waits: make(chan struct{}, maxWaits),
	}
	m.reads = data.NewBatcher(server, readsPerCall, func(ctx context.Context, lookups []*lookup) error { return m.run(ctx, lookups) })
	return m, nil
}

// Close stops following Redis. Sessions stay, and using one through this Manager
// fails with larder.ErrClosed.
func (m *Manager[T]) Close() error {
	m.reads.Close()
	m.witness.close()
	return nil
}

func (o Options) settled() (Options, error) {
	o.Idle = cmp.Or(o.Idle, 30*time.Minute)
	o.SameSite = cmp.Or(o.SameSite, http.SameSiteLaxMode)
	o.Lifetime = cmp.Or(o.Lifetime, max(24*time.Hour, o.Idle))
	switch {
	case o.Cookie != "":
	case o.Insecure:
		o.Cookie = "session"
	case o.Domain != "":
		o.Cookie = "__Secure-session"
	default:
		o.Cookie = "__Host-session"
	}
	name := strings.ToLower(o.Cookie)
	host := strings.HasPrefix(name, "__host-")
	switch {
	case o.Idle < time.Second || o.Lifetime < time.Second:
		return o, fmt.Errorf("Options.Idle is %v and Lifetime is %v: each must be at least 1s", o.Idle, o.Lifetime)
	case o.SameSite < http.SameSiteLaxMode || o.SameSite > http.SameSiteNoneMode:
		return o, fmt.Errorf("Options.SameSite is %d, and must be http.SameSiteLaxMode, SameSiteStrictMode or SameSiteNoneMode", o.SameSite)
	case o.SameSite == http.SameSiteNoneMode && o.Insecure:
		return o, errors.New("browsers would drop a cookie with Options.SameSite None and Insecure")
	case host && o.Domain != "", o.Insecure && (host || strings.HasPrefix(name, "__secure-")):
		return o, fmt.Errorf("browsers would drop a cookie named %q with these Options.Domain and Insecure", o.Cookie)
	}
	if err := o.cookie("x").Valid(); err != nil {
		return o, fmt.Errorf("Options.Cookie or Domain: %w", err)
	}
	return o, nil
}

// cookie returns the cookie that holds value, or for "" removes it.
func (o Options) cookie(value string) *http.Cookie {
	c := &http.Cookie{
		Name: o.Cookie, Value: value, Path: "/", Domain: o.Domain, MaxAge: int(o.Lifetime / time.Second),
		Secure: !o.Insecure, HttpOnly: true, SameSite: o.SameSite,
	}
	if value == "" {
		c.MaxAge = -1
	}
	return c
}

// Get returns a copy of the session's value as this request last saw it, or the
// zero T if there is no session. It fails if Redis could not be asked: an outage
// never looks like being logged out.
func (m *Manager[T]) Get(ctx context.Context) (T, error) {
	v, err := m.begin(ctx)
	if err != nil {
		var zero T
		return zero, err
	}
	defer v.mu.Unlock()
	if v.ended {
		return decode[T](state{})
	}
	return decode[T](v.state)
}

// Update changes the session's value, and starts a session if the request has
// none, which must be before the response is begun. If another request wrote
// first, change is called again on the newer value, so it should do nothing
// else, and must not call the Manager. Its error is returned, with nothing written.
// Stored fields that T lacks, such as those of a newer release, are preserved.
func (m *Manager[T]) Update(ctx context.Context, change func(*T) error) error {
	return m.write(ctx, change, false)
}

// Login is Update that also gives the session a new id, so that whoever knew
// the old one gains nothing, and restarts its lifetime. Call it whenever
// privileges change, before the response is begun. If the stored value is not a
// T, as after a deploy that changed the type, change starts from the zero T.
//
// If it replaces an id, it waits for Redis's replicas as Logout does. With
// ErrNotReplicated the change has been made, and the new cookie is set.
func (m *Manager[T]) Login(ctx context.Context, change func(*T) error) error {
	return m.write(ctx, change, true)
}

func (m *Manager[T]) write(ctx context.Context, change func(*T) error, login bool) error {
	v, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer v.mu.Unlock()
	if v.ended {
		return ErrEnded
	}
	i, secret := v.state.id, ""
	if i.key == "" && !login {
		if err := m.checkNotReplaced(ctx, v.offered); err != nil {
			return err
		}
	}
	mustMark := login
	if i.key == "" {
		i.key, login = newHalf(), true // never the client's choice
	}
	if login {
		if v.response.begun() {
			return errTooLate
		}
		secret = newHalf()
	}
	for try := range maxTries {
		text, err := m.applyChange(v.state, change, login)
		if errors.Is(err, errUnknownFields) {
			v.ended = true
			return cmp.Or(m.end(ctx, i.key, ""), err)
		}
		if err == nil && mustMark {
			err, mustMark = m.markReplaced(ctx, v.offered), false
		}
		if err != nil {
			return err
		}
		s, written, err := m.call(ctx, i, cmp.Or(v.state.revision, "0"), text, digest(secret), m.options.Lifetime.Milliseconds())
		if err != nil {
			return err
		}
		if s == (state{}) {
			v.ended = true
			return ErrEnded
		}
		if v.state = s; written {
			v.state.value = text
		}
		switch {
		case written && login:
			v.state.id.secret = secret
			err := v.response.setCookie(m.options.cookie(v.state.id.String()))
			if i.secret == "" {
				return err
			}
			m.witness.add(digest(i.secret))
			return cmp.Or(m.end(ctx, i.key, i.secret), err)
		case written:
			return nil
		}
		if err := contended.Wait(ctx, try); err != nil {
			return err
		}
	}
	return fmt.Errorf("session: other requests wrote first %d times", maxTries)
}

// applyChange returns the JSON of the value of s after change.
func (m *Manager[T]) applyChange(s state, change func(*T) error, login bool) (string, error) {
	if change == nil {
		return "", errors.New("session: the function that changes the value is nil")
	}
	revision := &data.Revision[T]{}
	if s != (state{}) {
		switch stored, err := data.NewRevision[T](s.value); {
		case err == nil:
			revision = stored
		case !login:
			return "", wrapUnreadable(err)
		default: // failing would lock the user out until the session expires
			m.server.Log.Warn("larder: Login discards a session value of another type", "error", wrapUnreadable(err))
		}
	}
	if err := change(&revision.Value); err != nil {
		return "", err
	}
	text, err := revision.Marshal()
	if err != nil {
		return "", fmt.Errorf("session: %w", err)
	}
	if login && revision.OverwritesBesideUnknown(text) {
		return "", errUnknownFields
	}
	if len(text) > maxValue {
		return "", fmt.Errorf("session: the value has %d bytes, and the limit is %d", len(text), maxValue)
	}
	return text, nil
}

// Logout ends the session on every node, waits until Redis's replicas know, and
// removes the cookie. After an error other nodes may still accept the session,
// and the cookie stays, so that the user can try again. A later Update in the
// same request starts a new session.
func (m *Manager[T]) Logout(ctx context.Context) error {
	v, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer v.mu.Unlock()
	switch {
	case v.state.id.key != "":
		m.witness.add(v.state.id.key)
		err = m.end(ctx, v.state.id.key, "")
	case v.offered.key != "": // it may have been ended on the primary alone
		err = m.end(ctx, v.offered.key, v.offered.secret)
	}
	if err != nil {
		v.ended = v.ended || v.state.id.key != ""
		return err
	}
	v.state, v.offered, v.ended = state{}, id{}, false
	_ = v.response.setCookie(m.options.cookie("")) // if too late, the browser keeps a cookie that opens nothing
	return nil
}
