package redisconn

import (
	"context"
	"errors"
	"testing"
)

func TestCredentialsThatIgnoreTheirContextHoldNobodyUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	hang := make(chan struct{})
	defer close(hang)
	_, _, err := heeding(func(context.Context) (string, string, error) {
		cancel()
		<-hang
		return "user", "password", nil
	})(ctx)
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
