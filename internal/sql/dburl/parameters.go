package dburl

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// translatePostgresParameters rewrites the parameters of a URL that was written for pgxpool or Prisma. pgx would
// send them to the server as settings. The server's error names any other that it does not know.
func translatePostgresParameters(rawQuery string) string {
	var kept []string
	for parameter := range strings.SplitSeq(rawQuery, "&") {
		switch name, value, _ := strings.Cut(parameter, "="); {
		case strings.HasPrefix(name, "pool_"), name == "connection_limit": // database/sql has its own pool
		case name == "schema":
			kept = append(kept, "search_path=%22"+strings.ReplaceAll(value, "%22", "%22%22")+"%22")
		default:
			kept = append(kept, parameter)
		}
	}
	return strings.Join(kept, "&")
}

// tlsBySSLMode maps the MySQL client's ssl-mode to a value of the driver's tls parameter that is at least as strict.
var tlsBySSLMode = map[string]string{
	"DISABLED": "false", "PREFERRED": "preferred", "REQUIRED": "skip-verify", "VERIFY_CA": "true", "VERIFY_IDENTITY": "true",
}

// translateSSLMode replaces ssl-mode, in any of its spellings, with tls.
func translateSSLMode(query url.Values) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name)) != "sslmode" {
			continue
		}
		tls, ok := tlsBySSLMode[strings.ToUpper(query.Get(name))]
		switch {
		case !ok:
			return fmt.Errorf("parameter %s must be one of %s", name, strings.Join(slices.Sorted(maps.Keys(tlsBySSLMode)), ", "))
		case query.Has("tls"):
			return fmt.Errorf("parameters %s and tls both configure TLS: remove one", name)
		}
		query.Del(name)
		query.Set("tls", tls)
	}
	return nil
}

var (
	variableName  = regexp.MustCompile(`^[\w.]+$`)
	variableValue = regexp.MustCompile(`^(-?[\w.@]+|'.*'|".*"|\w*\(.*\))$`)
)

// checkSessionVariables rejects a parameter for which the MySQL driver's "SET name = value" is a syntax error.
// The server's error names a well-formed variable that it does not know.
func checkSessionVariables(variables map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !variableName.MatchString(name) || !variableValue.MatchString(variables[name]) {
			return fmt.Errorf("parameter %q is neither an option of the MySQL driver nor a system variable with a valid value: "+
				"remove it, or quote a variable's text with %%27", name)
		}
	}
	return nil
}
