// Package password checks a password that comes with HTTP requests, and limits how fast it can be guessed.
package password

import (
	"crypto/sha256"
	"crypto/subtle"
	"hash/crc32"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// An address may give burst wrong passwords, and then one in each interval.
const (
	burst    = 10
	interval = 6 * time.Second
)

// A Gate is safe for concurrent use.
type Gate struct {
	digest          [sha256.Size]byte // so that no length shows in the time taken
	name, challenge string

	mu sync.Mutex
	// Addresses share these by hash. That bounds the memory, and the rate of a guesser who has many addresses.
	guesses [1024]*rate.Limiter
}

// NewGate returns a gate for a password. name stands for it in messages, and challenge is the WWW-Authenticate header.
func NewGate(password, name, challenge string) *Gate {
	return &Gate{digest: sha256.Sum256([]byte(password)), name: name, challenge: challenge}
}

// Admit reports whether given is the password, and answers r if not. An address that has used up its guesses is
// refused even the right one, or it could go on guessing. An empty one is no guess.
func (g *Gate) Admit(w http.ResponseWriter, r *http.Request, given string) bool {
	digest := sha256.Sum256([]byte(given))
	right := subtle.ConstantTimeCompare(digest[:], g.digest[:]) == 1
	switch {
	case given != "" && !g.mayTry(r.RemoteAddr, right):
		w.Header().Set("Retry-After", strconv.Itoa(int(interval/time.Second)))
		http.Error(w, g.name+" has been wrong too often; try again in "+interval.String(), http.StatusTooManyRequests)
	case right:
		return true
	default:
		w.Header().Set("WWW-Authenticate", g.challenge)
		http.Error(w, g.name+" is missing or wrong", http.StatusUnauthorized)
	}
	return false
}

// mayTry reports whether the sender has a guess left, and takes it unless it was right.
func (g *Gate) mayTry(sender string, right bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	limiter := &g.guesses[crc32.ChecksumIEEE(ParseNetwork(sender))%uint32(len(g.guesses))]
	if *limiter == nil {
		*limiter = rate.NewLimiter(rate.Every(interval), burst)
	}
	if right {
		return (*limiter).Tokens() >= 1
	}
	return (*limiter).Allow()
}

// ParseNetwork returns an IPv4 address, or the half of an IPv6 one that its user cannot choose.
func ParseNetwork(sender string) []byte {
	addrPort, err := netip.ParseAddrPort(sender)
	addr := addrPort.Addr()
	if err != nil {
		addr, _ = netip.ParseAddr(sender) // middleware may have dropped the port; senders with no address count as one
	}
	b := addr.Unmap().AsSlice()
	return b[:min(len(b), 8)]
}
