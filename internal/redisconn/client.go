package redisconn

import (
	"context"
	"net"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// generalTimeout bounds the general client's wait for a reply. Blocking commands get their own time on top.
const generalTimeout = 3 * time.Second

// clientOptions returns what every client of one data server has in common. life is its handle's.
func (d *Deployment) clientOptions(life context.Context, addr string) *redis.Options {
	return &redis.Options{
		Network: d.network,
		Addr:    addr,
		Dialer:  d.dialer(life, 0),
		DB:      d.db,

		Username:                   d.login.user,
		Password:                   d.login.password,
		AuthEmptyPassword:          d.login.user != "" && d.options.Credentials == nil,
		CredentialsProviderContext: heeding(d.options.Credentials),

		// A command whose reply was lost may have run. Only its caller knows if it can run twice.
		MaxRetries:            -1,
		DialerRetries:         1,
		DialTimeout:           timeout,
		ReadTimeout:           timeout,
		PoolTimeout:           timeout,
		ContextTimeoutEnabled: true,

		PoolSize:         max(64, 10*runtime.GOMAXPROCS(0)),
		PipelinePoolSize: -1, // one pool for all

		Protocol:        2,
		DisableIdentity: true,
		// These would let a server hand a checked connection over to an unchecked one.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (d *Deployment) newGeneralClient(life context.Context) redis.UniversalClient {
	options := func(addr string) *redis.Options {
		o := d.clientOptions(life, addr)
		o.ReadTimeout, o.PoolTimeout = generalTimeout, generalTimeout
		return o
	}
	if d.kind == cluster {
		return d.newClusterClient(options, 0)
	}
	o := options(d.seeds[0])
	o.Dialer = d.dialPrimary
	if d.kind == sentinel {
		o.Addr = d.master
	}
	return redis.NewClient(o)
}

// dialPrimary connects to the one server, or to the primary that the sentinels last named.
func (d *Deployment) dialPrimary(ctx context.Context, _, _ string) (net.Conn, error) {
	address := d.seeds[0]
	if d.kind == sentinel {
		l, err := d.known(ctx)
		if err != nil {
			return failedDial{err}, nil //nolint:nilerr // see failedDial
		}
		address = l.primary
	}
	c, err := d.dial(ctx, d.general.life, address)
	if err != nil {
		return failedDial{err}, nil //nolint:nilerr // see failedDial
	}
	d.followers.Store(c, true)
	context.AfterFunc(c.open, func() { d.followers.Delete(c) })
	return c, nil
}

// newClusterClient returns a client that takes its slots from surveys, and so knows only primaries.
// limit, unless zero, bounds a call whose context has no deadline.
func (d *Deployment) newClusterClient(options func(addr string) *redis.Options, limit time.Duration) *redis.ClusterClient {
	base := options("")
	c := redis.NewClusterClient(&redis.ClusterOptions{
		ClusterSlots: func(ctx context.Context) ([]redis.ClusterSlot, error) {
			l, err := d.known(ctx)
			if err != nil {
				return nil, err
			}
			return l.slots, nil
		},
		NewClient: func(o *redis.Options) *redis.Client { return redis.NewClient(options(o.Addr)) },
		// Pipelines and subscriptions read these here, not from the node's client.
		Protocol:              base.Protocol,
		ReadTimeout:           base.ReadTimeout,
		ContextTimeoutEnabled: true,

		MaxRedirects:           4,
		MinRetryBackoff:        -1,
		MaxRetryBackoff:        -1,
		DisableRoutingPolicies: true, // one command goes to one server
	})
	c.AddHook(atMostOnce{limit})
	return c
}

// closeGeneralConnections closes the general client's connections that do not lead to keptAddress.
func (d *Deployment) closeGeneralConnections(keptAddress string) {
	for key := range d.followers.Range {
		if c := key.(*conn); c.addr != keptAddress {
			_ = c.Close()
		}
	}
}

// follow points the clients at a layout that has just been found.
func (d *Deployment) follow(last, found *layout) {
	// A deposed primary may go on taking writes for as long as it is cut off from the sentinels.
	d.closeGeneralConnections(found.primary)
	if last != nil && !sameSlots(last.slots, found.slots) {
		d.general.client.(*redis.ClusterClient).ReloadState(d.life)
		if d.link != nil {
			d.link.Redis.(*redis.ClusterClient).ReloadState(d.life)
		}
	}
}

type credentials = func(context.Context) (user, password string, err error)

// heeding makes ask return when its context ends, whether or not it would: a read's time limit covers it.
func heeding(ask credentials) credentials {
	if ask == nil {
		return nil
	}
	return func(ctx context.Context) (string, string, error) {
		var user, password string
		answered := make(chan error, 1)
		go func() {
			var err error
			user, password, err = ask(ctx)
			answered <- err
		}()
		select {
		case err := <-answered:
			return user, password, err
		case <-ctx.Done():
			return "", "", ctx.Err()
		}
	}
}
