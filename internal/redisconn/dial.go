package redisconn

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/larder-go/larder/internal/backoff"
)

// slowHandshake is how long a TLS handshake may take before we suspect that the port is a plain one.
const slowHandshake = 100 * time.Millisecond

var netDialer = net.Dialer{
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3},
}

// dialer returns go-redis's Dialer option. It never fails: see failedDial.
func (d *Deployment) dialer(life context.Context, trustFor time.Duration) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, addr string) (net.Conn, error) {
		c, err := d.dial(ctx, life, addr)
		if err != nil {
			return failedDial{err}, nil //nolint:nilerr // see failedDial
		}
		c.trustFor = trustFor
		return c, nil
	}
}

// dial makes a connection that lasts no longer than life.
func (d *Deployment) dial(ctx, life context.Context, addr string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(life, cancel)()

	socket, err := netDialer.DialContext(ctx, d.network, addr)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, socket: socket.(syscall.Conn), addr: addr}
	if d.tls {
		if c.Conn, err = d.handshake(ctx, socket, addr); err != nil {
			_ = socket.Close()
			return nil, err
		}
	}
	c.open, c.end = context.WithCancel(life)
	context.AfterFunc(c.open, func() { _ = socket.Close() })
	return c, nil
}

func (d *Deployment) handshake(ctx context.Context, socket net.Conn, addr string) (net.Conn, error) {
	config, err := d.tlsConfig(addr)
	if err != nil {
		return nil, err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if d.layout.Load() == nil {
		// A plain Redis meets a handshake with silence, just as a hung one does.
		wg.Go(func() {
			if backoff.Sleep(ctx, slowHandshake) == nil && speaksPlain(ctx, addr) {
				cancel(misconfigured("this port does not speak TLS: use redis:// in place of rediss://, or the server's tls-port"))
			}
		})
	}
	secure := tls.Client(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, worst(err, context.Cause(ctx))
	}
	return secure, nil
}

// tlsConfig reads the URL's files for each connection, so that renewed certificates take effect.
func (d *Deployment) tlsConfig(addr string) (*tls.Config, error) {
	config := &tls.Config{}
	if d.options.TLS != nil {
		config = d.options.TLS.Clone()
	}
	config.InsecureSkipVerify = config.InsecureSkipVerify || d.skipVerify
	if d.name != "" {
		config.ServerName = d.name
	} else if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	ca, caErr := readPEM(d.caFile)
	cert, certErr := readPEM(d.certFile)
	key, keyErr := readPEM(d.keyFile)
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, misconfigured("reading the URL's TLS files: %v", err)
	}
	if d.caFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(ca) {
			return nil, misconfigured("tls_ca: %s holds no PEM certificate", d.caFile)
		}
	}
	if d.certFile != "" {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			return nil, misconfigured("tls_cert and tls_key: %v", err)
		}
		config.Certificates, config.GetClientCertificate = []tls.Certificate{pair}, nil
	}
	return config, nil
}

func readPEM(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// speaksPlain reports whether addr answers a PING without TLS. It sends no credentials.
func speaksPlain(ctx context.Context, addr string) bool {
	c, err := netDialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return false
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	var reply [1]byte
	if _, err = io.WriteString(c, "PING\r\n"); err == nil {
		_, err = c.Read(reply[:])
	}
	return err == nil && (reply[0] == '+' || reply[0] == '-')
}

// speaksTLS reports whether addr answers a TLS handshake, if only to refuse it.
func speaksTLS(ctx context.Context, addr string) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout/4)
	defer cancel()
	c, err := (&tls.Dialer{}).DialContext(ctx, "tcp", addr)
	if err == nil {
		_ = c.Close()
		return true
	}
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || isAlert(err)
}
