package httpcache

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// These cookies and query parameters are set and read by third parties' scripts. A final * matches any suffix.
var (
	analyticsCookies = []string{
		"_ga", "_ga_*", "_gid", "_gat", "_gat_*", "_gac_*", "_gcl_*", "_dc_gtm_*", "__utm*", "__gads", "__gpi", "__eoi", "FPID", "FPLC", "FPAU",
		"_fbp", "_fbc", "_uetsid", "_uetvid", "_uetmsclkid", "_clck", "_clsk", "_ttp", "_tt_enable_cookie", "ttcsid*", "_twclid",
		"_pin_unauth", "_epik", "_scid", "_scid_r", "_rdt_uuid", "_rdt_cid", "li_fat_id", "_hj*", "_pk_*", "_ym_*", "Hm_lvt_*", "Hm_lpvt_*",
		"__hstc", "__hssc", "__hssrc", "hubspotutk", "_mkto_trk", "__kla_id", "ajs_anonymous_id", "amplitude_id*", "AMP_*", "_hp2_*",
		"_sp_id.*", "_sp_ses.*", "AMCV_*", "AMCVS_*", "s_cc", "s_sq", "s_vi", "s_fid", "__qca", "sbjs_*", "_dd_s", "__cf_bm", "_cfuvid",
	}
	trackingParams = []string{
		"utm_*", "gclid", "gclsrc", "gbraid", "wbraid", "dclid", "gad_source", "gad_campaignid", "srsltid", "_ga", "_gl", "fbclid", "igshid",
		"msclkid", "ttclid", "twclid", "li_fat_id", "yclid", "ysclid", "epik", "ScCid", "rdt_cid", "irclickid", "mc_cid", "mc_eid",
		"_hsenc", "_hsmi", "__hstc", "__hssc", "__hsfp", "hsa_*", "mkt_tok", "_kx", "mtm_*", "pk_campaign", "pk_kwd", "pk_source",
		"pk_medium", "s_kwcid", "ef_id",
	}
)

// loginCookies are the default cookies of package session, and WordPress's.
var loginCookies = []string{"session", "__Secure-session", "__Host-session", "wordpress_logged_in_*"}

// requestRules says which parts of a request select a page.
type requestRules struct {
	ignoredHeaders, ignoredCookies, ignoredParams, bypassCookies nameSet
}

func newRequestRules(o Options) (rules requestRules, err error) {
	var headers []string
	for _, name := range o.IgnoreHeaders {
		headers = append(headers, http.CanonicalHeaderKey(name))
	}
	err = errors.Join(
		rules.ignoredHeaders.add("IgnoreHeaders", headers),
		rules.ignoredCookies.add("IgnoreCookies", slices.Concat(analyticsCookies, o.IgnoreCookies)),
		rules.ignoredParams.add("IgnoreParams", slices.Concat(trackingParams, o.IgnoreParams)),
		rules.bypassCookies.add("BypassCookies", slices.Concat(loginCookies, o.BypassCookies)),
	)
	if rules.ignoredHeaders.has("Cookie") || rules.ignoredHeaders.has("Authorization") {
		err = errors.Join(err, errors.New("IgnoreHeaders cannot match Cookie or Authorization"))
	}
	return rules, err
}

// nameSet matches names exactly or by prefix.
type nameSet struct {
	exact    map[string]bool
	prefixes []string
}

// add takes the patterns of the named option.
func (s *nameSet) add(option string, patterns []string) error {
	s.exact = map[string]bool{}
	for _, pattern := range patterns {
		switch name, isPrefix := strings.CutSuffix(pattern, "*"); {
		case name == "" || strings.ContainsAny(name, " \t\r\n\",;=&?*"):
			return fmt.Errorf("%s has %q; expected one name, or a prefix followed by *", option, pattern)
		case isPrefix:
			s.prefixes = append(s.prefixes, name)
		default:
			s.exact[name] = true
		}
	}
	return nil
}

func (s *nameSet) has(name string) bool {
	return s.exact[name] || slices.ContainsFunc(s.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// splitTarget returns target without its ignored query parameters, and those parameters as "name=value".
func (rules *requestRules) splitTarget(target string) (page string, ignored []string) {
	path, query, _ := strings.Cut(target, "?")
	if query == "" {
		return target, nil
	}
	var kept []string
	for pair := range strings.SplitSeq(query, "&") {
		// Some frameworks also split at a semicolon, so the pair could hide another parameter.
		if name, _, _ := strings.Cut(pair, "="); rules.ignoredParams.has(name) && !strings.Contains(pair, ";") {
			ignored = append(ignored, pair)
		} else {
			kept = append(kept, pair)
		}
	}
	switch {
	case ignored == nil:
		return target, nil
	case kept == nil:
		return path, ignored
	}
	return path + "?" + strings.Join(kept, "&"), ignored
}
