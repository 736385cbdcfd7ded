// Package assert holds the assertions that the tests of all packages share.
package assert

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// waitTimeout bounds WaitUntil. It is long because the test machine may be busy.
const waitTimeout = 30 * time.Second

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NoError ends the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ErrorIs ends the test unless err matches expected.
func ErrorIs(t testing.TB, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got error %v, expected %v", err, expected)
	}
}

// ErrorContains ends the test unless err's message contains every substring.
func ErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, expected one that contains %q", substrings)
	}
	for _, substring := range substrings {
		if !strings.Contains(err.Error(), substring) {
			t.Fatalf("got error %q, expected it to contain %q", err, substring)
		}
	}
}

// Equal ends the test unless actual equals expected.
func Equal[T comparable](t testing.TB, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("got %v, expected %v", actual, expected)
	}
}

// WaitUntil polls condition until it is true, and ends the test if that takes over 30 seconds.
// description completes the sentence "timed out waiting until".
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting until %s", waitTimeout, description)
		}
	}
}
