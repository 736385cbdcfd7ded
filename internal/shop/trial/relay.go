package trial

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
)

// A relay carries a run's own connections to Redis, so that it can cut them and leave the server,
// and everyone else who uses it, alone.
type relay struct {
	listener net.Listener
	target   string
	carriers sync.WaitGroup

	mu     sync.Mutex
	silent bool
	era    context.Context // its end closes the connections made so far
	endEra context.CancelFunc
}

// startRelay returns a relay to the server at a redis:// URL, and the URL that goes through it.
func startRelay(redisURL string) (*relay, string, error) {
	u, err := url.Parse(strings.TrimSpace(redisURL))
	if err != nil || u.Scheme != "redis" {
		return nil, "", errors.New("the outage needs one server at a redis:// URL")
	}
	r := &relay{target: net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "6379"))}
	if r.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, "", err
	}
	r.era, r.endEra = context.WithCancel(context.Background())
	r.carriers.Go(func() {
		for {
			client, err := r.listener.Accept()
			if err != nil {
				return
			}
			r.carriers.Go(func() { r.carry(client) })
		}
	})
	u.Host = r.listener.Addr().String()
	return r, u.String(), nil
}

func (r *relay) carry(client net.Conn) {
	defer client.Close()
	r.mu.Lock()
	era, silent := r.era, r.silent
	r.mu.Unlock()
	defer context.AfterFunc(era, func() { client.Close() })()
	if silent { // the server never hears of this connection
		_, _ = io.Copy(io.Discard, client)
		return
	}
	server, err := new(net.Dialer).DialContext(era, "tcp", r.target)
	if err != nil {
		return
	}
	r.carriers.Go(func() { r.copy(era, client, server) })
	r.copy(era, server, client)
}

// copy passes bytes on, or drops them during an outage, until either end closes.
func (r *relay) copy(era context.Context, to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		r.mu.Lock()
		broken := r.silent || era.Err() != nil // once bytes are dropped, no later ones may pass
		r.mu.Unlock()
		if err == nil && !broken {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// cut makes Redis fall silent, as a pulled cable does.
func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.silent = true
}

// mend ends the outage, and closes the connections that have lost bytes to it.
func (r *relay) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endEra()
	r.era, r.endEra = context.WithCancel(context.Background())
	r.silent = false
}

func (r *relay) close() {
	r.listener.Close()
	r.mu.Lock()
	r.endEra()
	r.mu.Unlock()
	r.carriers.Wait()
}
