package redisconn_test

import (
	"net"
	"testing"

	"github.com/larder-go/larder/internal/redisconn"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
)

func TestADemotedServerLosesTheGeneralClientsConnections(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	d := assert.Must(redisconn.Parse(redisconn.Options{URL: server.URL()}))
	defer d.Close()
	_, _, err := d.Survey(t.Context())
	assert.NoError(t, err)
	connectionID := assert.Must(d.Client().ClientID(t.Context()).Result())

	host, port, _ := net.SplitHostPort(testserver.FreeAddr(t))
	server.Must("REPLICAOF", host, port)
	_, _, err = d.Survey(t.Context())
	assert.ErrorContains(t, err, "replica")
	assert.WaitUntil(t, "the connection is closed", func() bool { return server.Must("CLIENT", "LIST", "ID", connectionID) == "" })
}

func TestSkipVerifyAcceptsAnUnknownCertificate(t *testing.T) {
	t.Parallel()
	certificates := testserver.NewCertificates(t)
	url := "rediss://" + testserver.StartRedis(t, testserver.RedisOptions{TLS: certificates}).Addr +
		"?tls_cert=" + certificates.CertFile + "&tls_key=" + certificates.KeyFile
	for suffix, isAccepted := range map[string]bool{"": false, "&skip_verify=true": true} {
		d := assert.Must(redisconn.Parse(redisconn.Options{URL: url + suffix}))
		assert.Equal(t, d.Client().Ping(t.Context()).Err() == nil, isAccepted)
		assert.NoError(t, d.Close())
	}
}
