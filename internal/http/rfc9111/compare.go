package rfc9111

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// clockTolerance is how far a time in a response may be from its Date and count as the time of rendering.
	clockTolerance = 5 * time.Second
	// zoneUnit divides the offset of every time zone.
	zoneUnit = 15 * time.Minute
	// A number is a counter only if it increases by at most maxCounterStep and stays below maxCounter. Hashes seldom do.
	maxCounterStep = 16
	maxCounter     = 1_000_000
	// maxCounters bounds the counters in one response.
	maxCounters = 16
	// numberBytes are the bytes of an integer, a decimal fraction or a time of day.
	numberBytes = "0123456789:."
)

var (
	// numberPattern matches a number and, if it is a duration, its unit.
	numberPattern = regexp.MustCompile(`^(\d+(?:[:.]\d+)*)( ?(?:[nµum]?s|secs?|(?:milli)?seconds?)\b)?`)
	timeOfDay     = regexp.MustCompile(`^\d\d?:(\d\d)(?::(\d\d)(?:\.\d+)?)?$`)
)

// A Render is a response, prepared for comparison with another response for its URL.
type Render struct {
	text string // the status, the compared header fields and the body
	etag string
	date time.Time
}

// NewRender takes a header that has Date, and a body without content coding.
func NewRender(status int, header http.Header, body string) Render {
	text := strconv.AppendInt(nil, int64(status), 10)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if !slices.Contains([]string{"Date", "Expires", "Age", "Vary", "Etag", "Content-Length"}, name) && !describesDelivery(name) {
			text = append(text, "\n"+name+": "+strings.Join(header[name], "\n")...)
		}
	}
	date, _ := Date(header["Date"]) // without one, no number is near it
	return Render{text: string(text) + "\n\n" + body, etag: strings.TrimPrefix(header.Get("Etag"), "W/"), date: date}
}

// describesDelivery reports whether a response header says how long one request took, or which server handled it.
func describesDelivery(name string) bool {
	return containsAny(name, "runtime", "response-time", "request-time", "process-time", "processing-time", "service-time", "render-time",
		"execution-time", "x-timer", "elapsed", "latency", "served-by", "x-cache", "x-varnish", "x-amz-cf-", "x-amz-id-", "x-vercel-id")
}

// A Counter is an integer that is slightly greater in the later of two renders.
type Counter struct {
	// Offset is the number of bytes before it that are not numberBytes, so the width of other numbers does not change it.
	Offset int
	Value  int // in the later render
}

// Compare reports whether r and later are equal apart from the time of rendering, durations, and the counters that it returns.
func (r Render) Compare(later Render) (counters []Counter, isEqual bool) {
	if r.text == later.text {
		return nil, r.etag == later.etag // otherwise the ETag may be a digest of text that is allowed to differ
	}
	for a, b, offset := r.text, later.text, 0; ; {
		mismatch := 0
		for mismatch < min(len(a), len(b)) && a[mismatch] == b[mismatch] {
			mismatch++
		}
		if mismatch == len(a) && mismatch == len(b) {
			return counters, true
		}
		// Go back to the first digit of the number that holds the mismatch.
		common := a[:mismatch]
		start := mismatch - len(strings.TrimLeft(common[len(strings.TrimRight(common, numberBytes)):], ":."))
		before := a[:start]
		numberA, numberB := numberPattern.FindStringSubmatch(a[start:]), numberPattern.FindStringSubmatch(b[start:])
		if numberA == nil || numberB == nil || numberA[0] == numberB[0] {
			return nil, false
		}
		a, b = a[start+len(numberA[0]):], b[start+len(numberB[0]):]
		for i := range len(before) {
			if strings.IndexByte(numberBytes, before[i]) < 0 {
				offset++
			}
		}

		valueA, errA := strconv.Atoi(numberA[1])
		valueB, errB := strconv.Atoi(numberB[1])
		switch step := valueB - valueA; {
		case r.isRenderTime(numberA[1]) && later.isRenderTime(numberB[1]):
		case !isWholeWord(before, b): // a digit in base64, for example
			return nil, false
		case numberA[2] != "" && numberB[2] != "", strings.HasSuffix(before, " m=+"): // time.Time prints its monotonic clock so
		case errA == nil && errB == nil && numberA[2] == numberB[2] && 0 < step && step <= maxCounterStep && valueB < maxCounter && len(counters) < maxCounters:
			counters = append(counters, Counter{offset, valueB})
		default:
			return nil, false
		}
	}
}

// isRenderTime reports whether number is r's Date, as a time of day in any zone or as a Unix time in any unit.
func (r Render) isRenderTime(number string) bool {
	const unixDigits = 10
	if match := timeOfDay.FindStringSubmatch(number); match != nil {
		minutes, _ := strconv.Atoi(match[1])
		seconds, err := strconv.Atoi(match[2])
		tolerance := clockTolerance
		if err != nil { // the time is somewhere in that minute
			seconds, tolerance = 30, tolerance+30*time.Second
		}
		difference := r.date.Sub(r.date.Truncate(time.Hour).Add(time.Duration(minutes*60+seconds) * time.Second))
		return (difference - difference.Round(zoneUnit)).Abs() <= tolerance
	}
	seconds, err := strconv.ParseInt(number[:min(len(number), unixDigits)], 10, 64)
	return err == nil && r.date.Sub(time.Unix(seconds, 0)).Abs() <= clockTolerance
}

// ContainsNumber reports whether r has n in decimal, with no letter or digit next to it.
func (r Render) ContainsNumber(n int) bool {
	digits := strconv.Itoa(n)
	for start := 0; ; start += len(digits) {
		i := strings.Index(r.text[start:], digits)
		if i < 0 {
			return false
		}
		if start += i; isWholeWord(r.text[:start], r.text[start+len(digits):]) {
			return true
		}
	}
}

// isWholeWord reports whether the text between before and after has no letter or digit next to it.
func isWholeWord(before, after string) bool {
	return (before == "" || !isLetterOrDigit(rune(before[len(before)-1]))) && (after == "" || !isLetterOrDigit(rune(after[0])))
}
