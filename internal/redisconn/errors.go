package redisconn

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

// configError is a failure that waiting will not cure. It wraps nothing, because go-redis strips
// one layer from the errors of a connection's set-up.
type configError string

func (e configError) Error() string { return string(e) }

func misconfigured(format string, args ...any) error {
	return configError(fmt.Sprintf(format, args...))
}

// Misconfigured reports whether err, from Parse, Survey or a command, comes from a wrong URL,
// password, ACL, TLS setting, database number, master name or kind of server. It is false for a
// server that is unreachable, loading or failing over.
func Misconfigured(err error) bool {
	_, ok := errors.AsType[configError](err)
	return ok || advice(err) != ""
}

// refusals are the replies with which Redis refuses a configuration, and what to do about each.
var refusals = []struct{ reply, advice string }{
	{"NOAUTH", "give the password in the URL, as in redis://:password@host"},
	{"WRONGPASS", "check the user and password"},
	{"without any password configured", "remove the password from the URL"},
	{"NOPERM", "extend the user's ACL"},
	{"The user executing the script can't", "extend the user's ACL"},
	{"ACL failure in script", "extend the user's ACL"},
	{"DENIED", "give the server a password, or turn off protected-mode"},
	{"DB index is out of range", "check the database number in the URL"},
	{"No such master with that name", "check the master's name in the URL"},
}

// advice says how to cure err, or nothing if it does not come from the configuration.
func advice(err error) string {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		for _, r := range refusals {
			if strings.Contains(reply.Error(), r.reply) {
				return r.advice
			}
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "check tls_ca and tls_server_name in the URL"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "this port does not speak TLS"
	}
	if isAlert(err) {
		return "check tls_cert and tls_key in the URL"
	}
	return ""
}

// isAlert reports whether the other side refused a TLS handshake. crypto/tls exports no type for it.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// explain puts the server's address and, where there is any, advice around an error.
func explain(k kind, addr string, err error) error {
	who, hint := "Redis", advice(err)
	if k == sentinel {
		who = "sentinel"
		if redis.IsAuthError(err) {
			hint = "sentinels have their own login: check sentinel_username and sentinel_password in the URL"
		}
	}
	// A server without AUTH repeats the password in its reply.
	if text, _, cut := strings.Cut(err.Error(), ", with args beginning with"); cut {
		err = errors.New(text)
	}
	if hint != "" {
		return misconfigured("%s at %s: %v; %s", who, addr, err, hint)
	}
	return fmt.Errorf("%s at %s: %w", who, addr, err)
}

// worst returns the error that says most: a misconfiguration, or else the first.
func worst(first, next error) error {
	if first == nil || !Misconfigured(first) && Misconfigured(next) {
		return next
	}
	return first
}
