package pagetag

import (
	"testing"

	"github.com/larder-go/larder/internal/testing/assert"
)

func FuzzAnExtractedURLHasTheSameTag(f *testing.F) {
	for _, seed := range []string{"", "a%20b+c?x=%25", "a%3Fb", "caf%C3%A9?%ff", "%23top?", "50%", "%00?a?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		tag := Format("pages", "Example.com:443", "/"+target[:min(len(target), 1000)])
		address, ok := ExtractURL(tag)
		assert.Equal(t, ok, true)
		u, err := ParseURL("https://" + address)
		assert.NoError(t, err)
		assert.Equal(t, Format("pages", u.Host, u.RequestURI()), tag)
	})
}
