package redisconn

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// kind is a kind of deployment, under the name that HELLO gives to its servers' mode.
type kind string

const (
	single   kind = "standalone"
	sentinel kind = "sentinel"
	cluster  kind = "cluster"
)

// target is a parsed URL.
type target struct {
	kind    kind
	network string   // "tcp", "tcp4", "tcp6" or "unix"
	seeds   []string // host:port, or a socket's path
	db      int
	master  string // the name under which sentinels know the primary

	login, sentinelLogin login

	tls, skipVerify                 bool
	caFile, certFile, keyFile, name string

	evictionPolicy string
	hasHiddenID    bool
}

// HasHiddenID reports whether the URL has replication_id=hidden.
func (t *target) HasHiddenID() bool { return t.hasHiddenID }

// DeclaredEvictionPolicy returns the URL's maxmemory_policy, for a server that does not report its own, or "".
func (t *target) DeclaredEvictionPolicy() string { return t.evictionPolicy }

type login struct{ user, password string }

var schemes = map[string]target{
	"redis":           {kind: single, network: "tcp"},
	"rediss":          {kind: single, network: "tcp", tls: true},
	"redis+sentinel":  {kind: sentinel, network: "tcp"},
	"rediss+sentinel": {kind: sentinel, network: "tcp", tls: true},
	"redis+cluster":   {kind: cluster, network: "tcp"},
	"rediss+cluster":  {kind: cluster, network: "tcp", tls: true},
	"unix":            {kind: single, network: "unix"},
}

var errEscape = errors.New("a password, path or parameter must write % / ? # & @ as %25 %2F %3F %23 %26 %40")

// parseURL does not use url.Parse, which takes no list of hosts and quotes the URL in its errors.
// A password that is badly escaped spills into the parts that follow it, so errors quote those
// only where that cannot have happened.
func parseURL(raw string) (target, error) {
	scheme, rest, found := strings.Cut(strings.Trim(raw, " \t\r\n\ufeff"), "://")
	t, known := schemes[strings.Replace(strings.ToLower(scheme), "valkey", "redis", 1)]
	if !found || !known {
		return target{}, fmt.Errorf("it must begin with one of %s://, or the same with valkey for redis",
			strings.Join(slices.Sorted(maps.Keys(schemes)), "://, "))
	}
	before, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(before, "/")
	if strings.Contains(rest, "#") || strings.Contains(path+query, "@") {
		return target{}, errEscape
	}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		if err := t.parseLogin(authority[:at]); err != nil {
			return target{}, err
		}
		authority = authority[at+1:]
	}
	parameters, addrs, err := parseQuery(query)
	if err != nil {
		return target{}, err
	}
	// go-redis has no schemes for Sentinel and Cluster: it selects them by parameters.
	switch master, named := parameters["master_name"]; {
	case t.network == "unix" && (named || len(addrs) > 0):
		return target{}, errors.New("addr and master_name cannot be used with a unix socket")
	case named && t.kind != single:
		return target{}, errors.New("master_name needs redis:// or rediss://")
	case named:
		// In this form, the login before the hosts is the sentinels'.
		t.kind, t.login, t.sentinelLogin, path = sentinel, login{}, t.login, url.PathEscape(master)+"/"+path
	case t.kind == single && len(addrs) > 0:
		t.kind = cluster
	}
	var db string
	if t.network == "unix" {
		err = t.parseSocket(authority, path)
	} else if err = t.parseHosts(strings.Join(append([]string{authority}, addrs...), ",")); err == nil {
		db, err = t.parsePath(path)
	}
	if err == nil {
		err = t.applyParameters(parameters, db)
	}
	if err != nil {
		return target{}, err
	}
	return t, nil
}

func (t *target) parseLogin(text string) error {
	user, password, found := strings.Cut(text, ":")
	if !found && text != "" {
		// Clients differ on whether this is a user or a password.
		return errors.New("write user:password@ before the host, or :password@ for the default user")
	}
	var userErr, passwordErr error
	t.login.user, userErr = url.PathUnescape(user)
	t.login.password, passwordErr = url.PathUnescape(password)
	if userErr != nil || passwordErr != nil {
		return errEscape
	}
	return nil
}

func (t *target) parseSocket(host, path string) error {
	if host != "" || path == "" {
		return errors.New("a socket is named by its absolute path, as in unix:///run/redis.sock")
	}
	path, err := url.PathUnescape(path)
	if err != nil {
		return errEscape
	}
	t.seeds = []string{"/" + path}
	return nil
}

var hostPattern = regexp.MustCompile(`^(?:([\w.-]+)|\[([^\]]+)\])(?::(\d{1,5}))?$`)

func (t *target) parseHosts(list string) error {
	for i, text := range strings.Split(list, ",") {
		addr, ok := t.parseHost(strings.TrimSpace(text))
		if !ok {
			return fmt.Errorf("host %d is not of the form name, name:port or [IPv6]:port, with a port from 1 to 65535", i+1)
		}
		if !slices.Contains(t.seeds, addr) {
			t.seeds = append(t.seeds, addr)
		}
	}
	if t.kind == single && len(t.seeds) > 1 {
		return errors.New("several hosts need redis+sentinel:// or redis+cluster://")
	}
	return nil
}

func (t *target) parseHost(text string) (addr string, ok bool) {
	m := hostPattern.FindStringSubmatch(text)
	if m == nil {
		return "", false
	}
	host, port := strings.ToLower(m[1]), 6379
	if m[2] != "" {
		ip, err := netip.ParseAddr(strings.Replace(m[2], "%25", "%", 1))
		if err != nil || !ip.Is6() || strings.Contains(m[2], "[") {
			return "", false
		}
		host = ip.String()
	}
	if t.kind == sentinel {
		port = 26379
	}
	if m[3] != "" {
		port, _ = strconv.Atoi(m[3]) // at most five digits
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), port >= 1 && port <= 65535
}

// parsePath takes the master's name from the path, and returns the database number as written.
func (t *target) parsePath(path string) (db string, err error) {
	path = strings.TrimSuffix(path, "/")
	if t.kind != sentinel {
		return path, nil
	}
	master, db, _ := strings.Cut(path, "/")
	if master == "" {
		return "", errors.New("the master's name is missing, as in redis+sentinel://host1,host2,host3/mymaster")
	}
	if t.master, err = url.PathUnescape(master); err != nil {
		return "", errEscape
	}
	return db, nil
}

// parameterNames lists the parameters that have an effect.
var parameterNames = []string{
	"addr", "db", "family", "master_name", "maxmemory_policy", "password", "replication_id", "sentinel_password", "sentinel_username",
	"skip_verify", "ssl_cert_reqs", "tls_ca", "tls_cert", "tls_key", "tls_server_name", "username",
}

// parseQuery returns the values of the parameters in parameterNames. addr, which can be repeated, is returned apart.
func parseQuery(query string) (parameters map[string]string, addrs []string, err error) {
	parameters = map[string]string{}
	quotable := true // until a parameter that might have been a password has gone by
	for pair := range strings.SplitSeq(query, "&") {
		name, value, assigned := strings.Cut(pair, "=")
		name = strings.ToLower(name)
		if !slices.Contains(parameterNames, name) {
			if pair == "" || isClientTuning(pair) {
				continue
			}
			which := "a parameter"
			if quotable && assigned {
				which = fmt.Sprintf("parameter %.40q", name)
			}
			return nil, nil, fmt.Errorf("%s is unknown or has an invalid value; the parameters are those of go-redis, and %s", which, strings.Join(parameterNames, ", "))
		}
		quotable = quotable && !strings.HasSuffix(name, "password")
		value, err := url.PathUnescape(value) // "+" stands for itself, as in the password before the host
		switch {
		case err != nil:
			return nil, nil, errEscape
		case value == "":
			return nil, nil, fmt.Errorf("%s is empty", name)
		case parameters[name] != "":
			return nil, nil, fmt.Errorf("%s is given twice", name)
		case name == "addr":
			addrs = append(addrs, value)
		default:
			parameters[name] = value
		}
	}
	return parameters, addrs, nil
}

// isClientTuning reports whether go-redis accepts the parameter "name=value". Those not in parameterNames set
// timeouts, pools, retries, routing and the protocol. They are ignored: Larder's guarantees rest on its own settings.
func isClientTuning(pair string) bool {
	if _, err := url.ParseQuery(pair); err != nil { // go-redis would skip it
		return false
	}
	raw := "redis://host?" + pair
	_, singleErr := redis.ParseURL(raw)
	_, clusterErr := redis.ParseClusterURL(raw)
	_, sentinelErr := redis.ParseFailoverURL(raw)
	return singleErr == nil || clusterErr == nil || sentinelErr == nil
}

var (
	networkByFamily = map[string]string{"0": "tcp", "4": "tcp4", "ipv4": "tcp4", "6": "tcp6", "ipv6": "tcp6"}
	// skipVerifyByValue has the values of go-redis's skip_verify and of redis-py's ssl_cert_reqs.
	skipVerifyByValue = map[string]map[string]bool{
		"skip_verify":   {"true": true, "1": true, "false": false, "0": false},
		"ssl_cert_reqs": {"none": true, "cert_none": true, "required": false, "cert_required": false},
	}
	evictionPolicyPattern = regexp.MustCompile(`^(?:noeviction|(?:volatile|allkeys)-[a-z]+)$`)
)

// applyParameters sets t's fields from the result of parseQuery. db is the database number in the path.
func (t *target) applyParameters(parameters map[string]string, db string) error {
	fields := map[string]*string{
		"db":                &db,
		"username":          &t.login.user,
		"password":          &t.login.password,
		"sentinel_username": &t.sentinelLogin.user,
		"sentinel_password": &t.sentinelLogin.password,
		"tls_ca":            &t.caFile,
		"tls_cert":          &t.certFile,
		"tls_key":           &t.keyFile,
		"tls_server_name":   &t.name,
		"maxmemory_policy":  &t.evictionPolicy,
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		value, field := parameters[name], fields[name]
		switch {
		case strings.HasPrefix(name, "sentinel_") && t.kind != sentinel:
			return fmt.Errorf("%s needs redis+sentinel:// or rediss+sentinel://", name)
		case strings.HasPrefix(name, "tls_") && !t.tls:
			return fmt.Errorf("%s needs rediss://, rediss+sentinel:// or rediss+cluster://", name)
		case name == "maxmemory_policy" && !evictionPolicyPattern.MatchString(value):
			return errors.New("maxmemory_policy must be noeviction, or a policy such as volatile-lru")
		case field != nil && *field != "":
			return fmt.Errorf("%s is given twice", name)
		case field != nil:
			*field = value
		case name == "replication_id":
			if t.hasHiddenID = strings.EqualFold(value, "hidden"); !t.hasHiddenID || t.kind == sentinel {
				return errors.New("replication_id can only be hidden, and cannot be used with Sentinel, where two primaries may overlap")
			}
		case name == "family":
			network, valid := networkByFamily[strings.ToLower(value)]
			if !valid || t.network == "unix" {
				return errors.New("family must be 0, 4 or 6, and cannot be used with a unix socket")
			}
			t.network = network
		case skipVerifyByValue[name] != nil:
			var valid bool
			if t.skipVerify, valid = skipVerifyByValue[name][strings.ToLower(value)]; !valid {
				return fmt.Errorf("%s must be one of %s", name, strings.Join(slices.Sorted(maps.Keys(skipVerifyByValue[name])), ", "))
			}
		}
	}
	if (t.certFile == "") != (t.keyFile == "") {
		return errors.New("tls_cert and tls_key must be given together")
	}
	return t.parseDB(db)
}

func (t *target) parseDB(text string) error {
	if text == "" {
		return nil
	}
	db, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("the database must be a number, 0 or more")
	}
	if t.kind == cluster && db != 0 {
		return errors.New("a cluster has only database 0")
	}
	t.db = int(db)
	return nil
}
