package redisconn

import (
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	miniserver "github.com/alicebob/miniredis/v2/server"

	"github.com/larder-go/larder/internal/testing/assert"
)

func TestInfoFields(t *testing.T) {
	info := Info("role:master\r\n# Memory\r\nmaxmemory_policy:noeviction\r\nmaxmemory:1024\nexecutable:C:\\redis")
	assert.Equal(t, info.Field("role"), "master")
	assert.Equal(t, info.Number("maxmemory"), 1024)
	assert.Equal(t, info.Field("executable"), `C:\redis`)
	assert.Equal(t, info.Field("policy"), "")
}

func TestInfoReplicas(t *testing.T) {
	for line, expected := range map[string]Replica{
		"slave0:ip=::1,port=1,state=online,offset=7,lag=12":               {Addr: "[::1]:1", State: "online", LagSeconds: 12},
		"slave0:ip=a,port=1,state=online,offset=7,lag=1,type=replica":     {Addr: "a:1", State: "online", LagSeconds: 1},
		"slave0:ip=a,port=1,state=wait_bgsave,offset=0,lag=0":             {Addr: "a:1", State: "wait_bgsave", Syncing: true},
		"slave0:ip=a,port=1,state=online,lag=500":                         {Addr: "a:1", State: "online"},
		"slave0:ip=a,port=1,state=stable_sync,lag=0":                      {Addr: "a:1", State: "stable_sync"},
		"slave0:ip=a,port=1,offset=9,lag=500":                             {Addr: "a:1"},
		"replica12:lag=3,offset=1,state=send_bulk_and_stream,port=1,ip=a": {Addr: "a:1", State: "send_bulk_and_stream", Syncing: true, LagSeconds: 3},
	} {
		actual := Info("connected_slaves:1\r\nslave_priority:100\r\n" + line + "\r\n").Replicas()
		if !slices.Equal(actual, []Replica{expected}) {
			t.Errorf("%s: got %+v, expected %+v", line, actual, expected)
		}
	}
}

func TestSurveyRefusesHiddenReplicationID(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{"", "role:master\r\n", "role:master\r\nmaster_replid:" + strings.Repeat("0", 40) + "\r\n"} {
		mock := miniredis.RunT(t)
		mock.Server().SetPreHook(func(peer *miniserver.Peer, command string, _ ...string) bool {
			if command == "INFO" {
				peer.WriteBulk(reply)
			}
			return command == "INFO"
		})
		for _, neverRollsBack := range []bool{false, true} {
			d := assert.Must(Parse(Options{URL: "redis://" + mock.Addr(), NeverRollsBack: neverRollsBack}))
			_, _, err := d.Survey(t.Context())
			assert.NoError(t, d.Close())
			if neverRollsBack {
				assert.NoError(t, err)
				continue
			}
			assert.ErrorContains(t, err, "master_replid", "NeverRollsBack only for a durable service")
			assert.Equal(t, Misconfigured(err), true)
		}
	}
}

func FuzzInfo(f *testing.F) {
	f.Add("role:master\r\nslave0:ip=::1,port=1,state=online,offset=7,lag=0\r\nmaster_replid:00a\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		info := Info(text)
		if id := info.ReplicationID(); id != "" && (!strings.Contains(text, id) || strings.Contains(id, "\n")) {
			t.Fatalf("replication ID %q from %q", id, text)
		}
		const line = "\nslave99:ip=a,port=1,state=online,lag=0\r\n"
		assert.Equal(t, len((info + line).Replicas()), len(info.Replicas())+1)
	})
}
