package hitserver

import (
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// forGood stands for all the bytes that a connection will ever bring.
const forGood = math.MaxInt64

// loan is a connection as net/http sees it: one on which only the requests that are no hits arrive.
type loan struct {
	*conn
	remaining int64       // of the request that net/http is reading
	kept      bool        // net/http has the connection for good
	between   atomic.Bool // net/http has finished a request, and its next Read is for another
	hijacked  atomic.Bool
	end       func()

	inputEnded atomic.Bool // a read has returned io.EOF
	writeCount atomic.Int64

	gathering bool   // a gatherer's Write is running
	held      []byte // what net/http has written meanwhile, and is yet to be sent
}

// lend gives net/http the connection, starting with the next n bytes, and returns when that has done with it.
func (c *conn) lend(n int64) {
	ended := make(chan struct{})
	l := &loan{conn: c, remaining: n, kept: n == forGood, end: sync.OnceFunc(func() { close(ended) })}
	select {
	case c.server.loans.loans <- l:
		<-ended
	case <-c.server.loans.closed:
	}
}

func (l *loan) setState(state http.ConnState) {
	switch {
	case state == http.StateClosed:
		l.end()
	case state == http.StateHijacked:
		l.hijacked.Store(true)
	case l.kept && state == http.StateIdle:
		l.idleSince.Store(l.server.elapsed(time.Now()))
	case l.kept:
		l.idleSince.Store(0)
	case state == http.StateIdle:
		l.between.Store(true)
	}
}

// Read serves any hits that come before net/http's next request. net/http starts that request's clocks only once
// this has returned its first bytes.
func (l *loan) Read(b []byte) (int, error) {
	c := l.conn
	if l.between.Swap(false) {
		if l.remaining > 0 { // what is left of a body is no request
			return 0, io.EOF
		}
		if l.remaining = c.serveHits(c.server.IdleTimeout); l.remaining == 0 {
			return 0, io.EOF
		}
		l.kept = l.remaining == forGood
	}
	if l.remaining == 0 {
		// While a handler runs, net/http reads to learn whether the client has left. Whatever comes belongs to the
		// next request, so it is kept here.
		if c.start < c.end {
			return 0, nil
		}
		n, err := l.readClient(c.buf)
		c.start, c.end = 0, n
		return 0, err
	}
	b = b[:min(int64(len(b)), l.remaining)]
	n := copy(b, c.buf[c.start:c.end])
	c.start += n
	var err error
	if n == 0 {
		n, err = l.readClient(b)
	}
	l.remaining -= int64(n)
	return n, err
}

func (l *loan) readClient(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	if errors.Is(err, io.EOF) {
		l.inputEnded.Store(true)
	}
	return n, err
}

func (l *loan) Write(b []byte) (int, error) {
	if l.gathering && len(l.held)+len(b) <= bufferSize/2 {
		l.held = append(l.held, b...)
		return len(b), nil
	}
	if err := l.send(b); err != nil {
		return 0, err
	}
	return len(b), nil
}

// send sends what is held, and b. Nothing can follow a failure, which leaves a gap.
func (l *loan) send(b []byte) error {
	_, err := l.write(&net.Buffers{l.held, b})
	l.writeCount.Add(1)
	if l.held = l.held[:0]; err != nil {
		_ = l.Conn.Close()
	}
	return err
}

// gatherer makes one system call of a handler's large write, which net/http makes in two: one to fill its 4 KB
// buffer, and one for the rest. Nothing is held once Write has returned.
type gatherer struct {
	http.ResponseWriter
	loan *loan
}

func (w gatherer) Write(b []byte) (int, error) {
	w.loan.gathering = true
	n, err := w.ResponseWriter.Write(b)
	if w.loan.gathering = false; err == nil && len(w.loan.held) > 0 {
		err = w.loan.send(nil)
	}
	return n, err
}

func (w gatherer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// SetWriteDeadline does nothing: Write keeps the deadline, and net/http would clear it after each response.
func (l *loan) SetWriteDeadline(time.Time) error { return nil }

func (l *loan) SetDeadline(t time.Time) error { return l.SetReadDeadline(t) }

// Close ends only a loan that was hijacked; the others end with StateClosed. At a shutdown net/http also closes
// the connections that it takes for idle, on which a hit may be under way.
func (l *loan) Close() error {
	if l.hijacked.Load() {
		l.end()
	}
	return nil
}

// loanListener is where net/http accepts loans.
type loanListener struct {
	addr   net.Addr
	loans  chan *loan
	closed chan struct{}
	closer sync.Once
}

func (l *loanListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.loans:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *loanListener) Close() error {
	l.closer.Do(func() { close(l.closed) })
	return nil
}

func (l *loanListener) Addr() net.Addr { return l.addr }
