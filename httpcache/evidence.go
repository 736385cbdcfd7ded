package httpcache

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/http/rfc9111"
)

const (
	// defaultValueCount is how many values of a name, with absence as one, must give equal renders to show that it is unused.
	defaultValueCount = 2
	// strictValueCount replaces it for a page that has varied, and so may be equal by chance, as in an A/B test.
	strictValueCount = 8
	// counterRenderCount is how many successive renders a number must increase in to be a counter.
	counterRenderCount = 5
	// maxRenderCount is the number of bits in nameEvidence.Renders.
	maxRenderCount = 64
	// variationRetention is how long it is remembered, across a page's lifetimes, that its renders differed.
	variationRetention = time.Hour
	// minComparisonWindow is how long a page with a shorter lifetime counts as unchanged, for comparison only.
	minComparisonWindow = 10 * time.Second
)

// evidence describes the tracking values of the requests whose renders were equal to a page. Each render passes it on
// to the equal render that replaces it.
type evidence struct {
	RenderCount int
	Names       []nameEvidence
	// TracksReferer makes Referer a tracking value. A render repeated it, or it held an ignored parameter.
	TracksReferer bool
	// VariedAt is when two renders differed, in Unix nanoseconds, or 0.
	VariedAt int64
	// CounterOffsets locates the numbers that increased in every render. While they may still be derived from tracking
	// values, OnlyValues is the digest of the latest request's values, and the page admits no others.
	CounterOffsets []int
	OnlyValues     string
}

type nameEvidence struct {
	Name    trackingName
	Renders uint64 // bit i is set if render i had the name
	Samples []valueSample
	// IsUnused admits any value, or if Length is not 0, any value of that decoded length.
	IsUnused bool
	Length   int
}

// valueSample describes a value that a render received.
type valueSample struct {
	Digest string
	// FoldedDigest is the same for values that differ only in case or escaping. It is "" if the value decodes to nothing.
	FoldedDigest string
	Length       int  // decoded
	IsRepeated   bool // the page contains the value or an identifier in it, perhaps by chance
}

// admits reports whether the page may be given to q.
func (e *evidence) admits(q *request) bool {
	values := q.listTrackingValues(e.TracksReferer)
	if e.OnlyValues != "" {
		return e.OnlyValues == digestValues(values)
	}
	// Some render must have lacked all the names that q lacks. Renders with gclid and with fbclid say nothing of a
	// request with neither.
	candidates, admittedCount := e.getAllRenders(), 0
	for i := range e.Names {
		name := &e.Names[i]
		switch j, found := slices.BinarySearchFunc(values, name.Name, trackingValue.compareName); {
		case found && name.admits(values[j]):
			admittedCount++
		case name.Name != refererName || e.TracksReferer:
			candidates &^= name.Renders
		}
	}
	return admittedCount == len(values) && candidates != 0
}

func (e *evidence) getAllRenders() uint64 { return 1<<e.RenderCount - 1 }

func (n *nameEvidence) admits(v trackingValue) bool {
	if n.IsUnused && (n.Length == 0 || n.Length == len(v.decode())) {
		return true
	}
	digest := digestText([]byte(v.text))
	return slices.ContainsFunc(n.Samples, func(s valueSample) bool { return s.Digest == digest })
}

// isClosed reports whether requests that are not admitted get variants, in place of adding to the evidence.
func (e *evidence) isClosed() bool { return e.VariedAt != 0 || e.isFull() }

func (e *evidence) isFull() bool {
	return e.RenderCount == maxRenderCount || len(e.Names) > maxTrackingValues
}

// isComparable reports whether a render that differs from p at this time is taken to differ for its tracking values.
func (p *page) isComparable(now time.Time) bool {
	return p.age(now) < max(p.Policy.Fresh, min(p.Policy.Age+minComparisonWindow, p.Policy.WhileRevalidating))
}

// decodeBody returns p's body without the gzip coding that no-transform preserves.
func (p *page) decodeBody() string {
	if p.Header.Get("Content-Encoding") == "gzip" {
		if plain, err := decompress([]byte(p.Body), largestMaxBody); err == nil {
			return string(plain)
		}
	}
	return p.Body
}

// collectEvidence sets p.Evidence, from this render and the page that p replaces. It may add to p.Tags.
func (rec *recorder) collectEvidence(p *page) {
	x, e := rec.x, &p.Evidence
	values, body := x.q.listTrackingValues(true), p.decodeBody()
	render := rfc9111.NewRender(p.Status, p.Header, body)
	counters := rec.inheritEvidence(p, render)
	e.TracksReferer = e.TracksReferer || rec.repeatsReferer || x.q.hasTrackedReferer(&x.cache.rules) || strings.Contains(x.key, refererMarker)

	if len(values) > 0 {
		text := rfc9111.NewResponseText(x.q.key, p.Header, []byte(body))
		for _, v := range values {
			e.addValue(v, text)
		}
	}
	e.RenderCount++
	requiredCount := defaultValueCount
	if e.VariedAt != 0 || strings.Contains(x.key, namesMarker) {
		requiredCount = strictValueCount
	}
	e.evaluateNames(requiredCount, render)
	e.OnlyValues = ""
	if len(counters) > 0 && (e.RenderCount < counterRenderCount || containsCounter(values, counters)) {
		e.OnlyValues = digestValues(x.q.listTrackingValues(e.TracksReferer))
	}
}

// inheritEvidence compares render with the page that p replaces. If they are equal, it copies that page's evidence to p,
// and returns the numbers that have increased.
func (rec *recorder) inheritEvidence(p *page, render rfc9111.Render) []rfc9111.Counter {
	x, now := rec.x, rec.sent // a render may take longer than the lifetime of the previous page
	previous, _ := x.cache.pages.Peek(x.q.Context(), x.key)
	if previous == nil || previous.isNote() || previous.Variant != p.Variant || !slices.Equal(previous.Vary, p.Vary) {
		return nil
	}
	old := previous.Evidence
	// A variant tries again in each lifetime, since its renders may have differed for another reason.
	if now.Sub(time.Unix(0, old.VariedAt)) >= variationRetention || strings.Contains(x.key, namesMarker) {
		old.VariedAt = 0
	}
	p.Evidence = evidence{VariedAt: old.VariedAt, TracksReferer: old.TracksReferer}
	if previous.age(now) >= previous.Policy.WhileRevalidating || old.isFull() {
		return nil // the handler may have changed since
	}

	counters, isEqual := rfc9111.NewRender(previous.Status, previous.Header, previous.decodeBody()).Compare(render)
	var offsets []int
	for _, counter := range counters {
		offsets = append(offsets, counter.Offset)
	}
	if !isEqual || old.RenderCount > 1 && !slices.Equal(offsets, old.CounterOffsets) {
		if previous.isComparable(now) && !old.admits(&x.q) {
			p.Evidence.VariedAt = now.UnixNano()
		}
		return nil
	}
	// p stands for the earlier renders too, so it takes their dependencies, by reading under the loader's context.
	if again, _ := x.cache.pages.Peek(rec.fill.ctx, x.key); again == nil || again.ID != previous.ID {
		return nil
	}
	p.Tags = sortedSet(slices.Concat(p.Tags, previous.Tags))
	old.Names, old.CounterOffsets = slices.Clone(old.Names), offsets
	p.Evidence = old
	return counters
}

// addValue records that the render with index e.RenderCount received v.
func (e *evidence) addValue(v trackingValue, text *rfc9111.ResponseText) {
	i := slices.IndexFunc(e.Names, func(n nameEvidence) bool { return n.Name == v.name })
	if i < 0 {
		i, e.Names = len(e.Names), append(e.Names, nameEvidence{Name: v.name})
	}
	name := &e.Names[i]
	if name.Renders |= 1 << e.RenderCount; name.admits(v) {
		return
	}
	sample := valueSample{Digest: digestText([]byte(v.text))}
	if decoded := v.decode(); decoded != "" {
		sample.FoldedDigest = digestText([]byte(strings.ToLower(strings.TrimSpace(decoded))))
		sample.Length, sample.IsRepeated = len(decoded), text.Repeats(v.text)
	}
	name.Samples = append(slices.Clip(name.Samples), sample)
}

// evaluateNames finds the names that requiredCount values have shown to be unused.
func (e *evidence) evaluateNames(requiredCount int, render rfc9111.Render) {
	nameCounts := map[string]int{} // by FoldedDigest
	for _, name := range e.Names {
		for _, s := range name.Samples {
			nameCounts[s.FoldedDigest]++
		}
	}
	for i := range e.Names {
		name := &e.Names[i]
		// A handler may fall back from one name to another, so a render that had the value elsewhere did not lack it.
		hasOwnValue := slices.ContainsFunc(name.Samples, func(s valueSample) bool { return s.FoldedDigest != "" && nameCounts[s.FoldedDigest] == 1 })
		name.evaluateSamples(hasOwnValue && name.Renders != e.getAllRenders(), requiredCount, render)
	}
}

// evaluateSamples sets IsUnused and Length. wasAbsent is true if a render lacked the name.
func (n *nameEvidence) evaluateSamples(wasAbsent bool, requiredCount int, render rfc9111.Render) {
	samples := slices.DeleteFunc(slices.Clone(n.Samples), func(s valueSample) bool { return s.FoldedDigest == "" })
	distinct := map[string]bool{}
	for _, s := range samples {
		distinct[s.FoldedDigest] = true
	}
	// A page that repeats every sample may print a part that they have in common, or a default that equals the only one.
	isStatic := wasAbsent && len(distinct) > 1 || slices.ContainsFunc(samples, func(s valueSample) bool { return !s.IsRepeated })
	if wasAbsent {
		requiredCount--
	}
	if !isStatic || len(distinct) < requiredCount {
		return
	}
	n.IsUnused, n.Length = true, samples[0].Length
	if slices.ContainsFunc(samples, func(s valueSample) bool { return s.Length != n.Length }) || !render.ContainsNumber(n.Length) {
		n.Length, n.Samples = 0, nil
	}
}

var digitRun = regexp.MustCompile(`\d+`)

// containsCounter reports whether one of the counters is a number in one of the values, or its length.
func containsCounter(values []trackingValue, counters []rfc9111.Counter) bool {
	for _, v := range values {
		decoded := v.decode()
		for _, digits := range append(digitRun.FindAllString(decoded, -1), strconv.Itoa(len(decoded))) {
			number, err := strconv.Atoi(digits)
			if err == nil && slices.ContainsFunc(counters, func(c rfc9111.Counter) bool { return c.Value == number }) {
				return true
			}
		}
	}
	return false
}
