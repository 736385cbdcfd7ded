package rfc9111

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
)

func TestHasNonceAttribute(t *testing.T) {
	for body, expected := range map[string]bool{
		`<script nonce="a">`: true, "<style\nnonce='a'>": true, "<script nonce=a>": true, `<a data-nonce="a"><script nonce="b">`: true,
		`<script nonce="">`: false, `<a data-nonce="a" href="?_wpnonce=a">`: false, "announce= nonce=": false,
	} {
		if actual := HasNonceAttribute(header("Content-Type: text/html"), []byte(body)); actual != expected {
			t.Errorf("HasNonceAttribute(%q) = %v, expected %v", body, actual, expected)
		}
	}
}

// Every proper prefix of a JSON array is truncated, and the array is not.
func FuzzIsTruncated(f *testing.F) {
	f.Add(`a "nonce=" \`, uint(3))
	f.Fuzz(func(t *testing.T, text string, length uint) {
		h := http.Header{"Content-Type": {"application/json"}}
		body := assert.Must(json.Marshal([]string{text}))
		assert.Equal(t, IsTruncated(h, body), false)
		assert.Equal(t, IsTruncated(h, body[:1+length%uint(len(body)-1)]), true)
	})
}
