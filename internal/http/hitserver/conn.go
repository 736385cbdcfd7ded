package hitserver

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// bufferSize is the longest request head that is read here. net/http takes longer ones.
const bufferSize = 8 << 10

type conn struct {
	net.Conn
	server *Server
	// idleSince is nonzero between requests; see Server.elapsed. Whoever sets it to zero, the reader or the server,
	// has the connection.
	idleSince atomic.Int64

	buf        []byte
	start, end int // of the bytes that are read and not yet used
	parser     parser
	response   response

	// The deadlines as last set here; zero if they must be set again.
	readDeadline, writeDeadline time.Time
}

func newConn(s *Server, nc net.Conn) *conn {
	c := &conn{Conn: nc, server: s, buf: make([]byte, bufferSize)}
	c.parser.blank = (&http.Request{
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody, RemoteAddr: nc.RemoteAddr().String(),
	}).WithContext(s.aborted)
	c.response.conn, c.response.header = c, http.Header{}
	return c
}

// serve returns when the connection is to be closed.
func (c *conn) serve() {
	if n := c.serveHits(c.server.HeaderTimeout); n > 0 {
		c.lend(n)
	}
}

// serveHits answers requests until one is no hit. It returns how many bytes net/http is then to get, or 0 if the
// connection is to be closed. wait bounds the time to the first request.
func (c *conn) serveHits(wait time.Duration) int64 {
	defer func() {
		if v := recover(); v != nil {
			c.server.Logger.Error("panic while serving a hit", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	c.readDeadline = time.Time{} // net/http may have moved it
	for ; ; wait = c.server.IdleTimeout {
		head, err := c.readHead(wait)
		if err != nil {
			return 0
		}
		r := c.parser.parse(head)
		switch {
		case string(head) == "\r\n": // some clients send one after a body
			c.start += len(head)
		case r == nil:
			return forGood
		case mayHit(r) && c.server.Hit(c.response.reset(r.Close || c.server.closing.Load()), r):
			c.start += len(head)
			if c.response.send(nil) != nil {
				return 0
			}
			if c.response.last {
				c.linger()
				return 0
			}
		default:
			return int64(len(head)) + r.ContentLength
		}
	}
}

// linger gives the client time to close first. If it sent anything after a close here, the reset that answers
// could destroy the part of the response that it has yet to read (RFC 9112, section 9.6).
func (c *conn) linger() {
	_ = c.CloseWrite()
	_ = c.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
	_, _ = io.Copy(io.Discard, c.Conn)
}

// CloseWrite also lets net/http deliver a last response to a client that is still sending.
func (c *conn) CloseWrite() error {
	if c, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return c.CloseWrite()
	}
	return nil
}

func mayHit(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength == 0 && r.Header["Range"] == nil
}

// readHead returns the next request's head, blank line included, without using it up. It returns nothing if the
// head is too long or its lines do not end in CRLF. wait bounds the time to its first byte.
func (c *conn) readHead(wait time.Duration) ([]byte, error) {
	if c.start == c.end {
		c.start, c.end = 0, 0
		now := time.Now()
		if deadline := now.Add(wait); moved(c.readDeadline, deadline, wait) {
			c.readDeadline = deadline
			_ = c.SetReadDeadline(deadline) // if this fails, so does the read
		}
		c.idleSince.Store(c.server.elapsed(now))
		n, err := c.Read(c.buf)
		if c.idleSince.Swap(0) == 0 {
			return nil, net.ErrClosed
		}
		if c.end = n; err != nil {
			return nil, err
		}
	}
	for scanned, timed := 0, false; ; {
		have := c.buf[c.start:c.end]
		for {
			n := bytes.IndexByte(have[scanned:], '\n')
			if n < 0 {
				break
			}
			scanned += n + 1
			if n == 0 || have[scanned-2] != '\r' {
				return nil, nil
			}
			if n == 1 {
				return have[:scanned], nil
			}
		}
		if len(have) == len(c.buf) {
			return nil, nil
		}
		if !timed {
			timed, c.readDeadline = true, time.Time{}
			_ = c.SetReadDeadline(time.Now().Add(c.server.HeaderTimeout))
		}
		c.start, c.end = 0, copy(c.buf, have)
		n, err := c.Read(c.buf[c.end:])
		if c.end += n; err != nil {
			return nil, err
		}
	}
}

// moved reports whether a deadline is far enough from the one in force to be worth the cost of setting.
func moved(old, deadline time.Time, timeout time.Duration) bool {
	return deadline.Sub(old).Abs() > timeout/16
}

// write sends all of parts. It gives up on a client that has taken nothing for a whole WriteTimeout.
func (c *conn) write(parts *net.Buffers) (total int64, err error) {
	for timeout := c.server.WriteTimeout; ; {
		if deadline := time.Now().Add(timeout); moved(c.writeDeadline, deadline, timeout) {
			c.writeDeadline = deadline
			_ = c.SetWriteDeadline(deadline)
		}
		n, err := parts.WriteTo(c.Conn)
		if total += n; n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return total, err
		}
	}
}
