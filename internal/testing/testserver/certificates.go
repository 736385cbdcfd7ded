package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificates is a private CA and one certificate from it, good for loopback servers and their clients.
type Certificates struct {
	CAFile, CertFile, KeyFile string // PEM

	roots *x509.CertPool
	leaf  tls.Certificate
}

// NewCertificates makes a new CA and certificate.
func NewCertificates(t T) *Certificates {
	t.Helper()
	dir := Dir(t)
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	ca, caKey := issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	leaf, key := issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.ParseIP(host)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca, caKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	c := &Certificates{
		CAFile:   write("ca.pem", "CERTIFICATE", ca.Raw),
		CertFile: write("cert.pem", "CERTIFICATE", leaf.Raw),
		KeyFile:  write("key.pem", "PRIVATE KEY", keyDER),
		roots:    x509.NewCertPool(),
		leaf:     tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key},
	}
	c.roots.AddCert(ca)
	return c
}

// ClientConfig returns a new configuration that trusts the CA and presents the certificate.
func (c *Certificates) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.leaf}, MinVersion: tls.VersionTLS12}
}

// issue signs a certificate for a new key. With no parent it signs itself.
func issue(t T, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	return cert, key
}
