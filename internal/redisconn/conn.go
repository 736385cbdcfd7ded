package redisconn

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// conn is a connection as go-redis sees it. Before go-redis reuses one, it peeks at the socket that
// SyscallConn returns to see whether the server has hung up. Since no command is sent twice, conn
// extends that check to TLS; and it spares a busy connection the system call.
type conn struct {
	net.Conn
	socket   syscall.Conn
	addr     string          // as dialled
	trustFor time.Duration   // how long after a reply the connection is taken to be open
	lastRead atomic.Int64    // time since start
	open     context.Context // ends when the connection, or its client, is closed
	end      context.CancelFunc
}

var start = time.Now()

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.lastRead.Store(int64(time.Since(start)))
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && c.lastRead.Load() == 0 {
		// In TLS 1.3 a server refuses our certificate after our handshake has ended. If it has hung
		// up already, its reason is waiting to be read.
		_ = c.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
		if _, reason := c.Conn.Read(make([]byte, 1)); isAlert(reason) {
			return n, fmt.Errorf("%w", reason) // go-redis strips one layer
		}
	}
	return n, err
}

func (c *conn) Close() error {
	defer c.end()
	return c.Conn.Close()
}

func (c *conn) SyscallConn() (syscall.RawConn, error) {
	last := time.Duration(c.lastRead.Load())
	// Before the first read, a TLS session ticket may be waiting, which would look like a stray reply.
	if last == 0 || time.Since(start)-last < c.trustFor {
		return unchecked{}, nil
	}
	return c.socket.SyscallConn()
}

// unchecked is a socket in which there is nothing to see.
type unchecked struct{}

func (unchecked) Control(func(uintptr)) error    { return nil }
func (unchecked) Read(func(uintptr) bool) error  { return nil }
func (unchecked) Write(func(uintptr) bool) error { return nil }

// failedDial is a connection that fails at first use with the error of its dial. When a dial itself
// fails, go-redis writes to its process-wide logger and, after some failures, stops dialling for a
// second at a time, from a goroutine that Close does not end.
type failedDial struct{ err error }

func (f failedDial) Read([]byte) (int, error) { return 0, f.err }
func (f failedDial) Write([]byte) (int, error) {
	return 0, fmt.Errorf("%w", f.err) // go-redis strips one layer
}
func (f failedDial) SyscallConn() (syscall.RawConn, error) { return nil, f.err } // never reused
func (failedDial) Close() error                            { return nil }
func (failedDial) LocalAddr() net.Addr                     { return &net.TCPAddr{} }
func (failedDial) RemoteAddr() net.Addr                    { return &net.TCPAddr{} }
func (failedDial) SetDeadline(time.Time) error             { return nil }
func (failedDial) SetReadDeadline(time.Time) error         { return nil }
func (failedDial) SetWriteDeadline(time.Time) error        { return nil }
