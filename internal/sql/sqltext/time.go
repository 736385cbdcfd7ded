package sqltext

import "strings"

// MaxTimeLength is the length in bytes of the longest string that NamesTime examines.
const MaxTimeLength = 128

// dateNoiseWords may stand beside any other field of a PostgreSQL timestamp.
var dateNoiseWords = WordSet(`ad allballs am at bc dst on pm t sun sunday mon monday tue tues tuesday wed weds wednesday
	thu thur thurs thursday fri friday sat saturday`)

// NamesTime reports whether the engine may read the string s as a time that depends on the present, such as 'now'.
func NamesTime(s string, engine Engine) bool {
	if engine == MySQL || len(s) < len("now") || len(s) > MaxTimeLength || !strings.ContainsAny(s, "wWyYbB") {
		return false
	}
	if engine == SQLite {
		return strings.EqualFold(s, "now") || strings.EqualFold(s, "subsec") || strings.EqualFold(s, "subsecond")
	}
	s = strings.ToLower(s)
	if !strings.ContainsAny(s, "{[(") {
		return isRelativeTimestamp(s)
	}
	for element := range strings.SplitSeq(s, ",") { // of an array, a range or a row
		if isRelativeTimestamp(element) {
			return true
		}
	}
	return false
}

// isRelativeTimestamp reports whether PostgreSQL may parse the lower-case s as a timestamp relative to the present.
func isRelativeTimestamp(s string) bool {
	hasNow, hasRelativeDay, otherWordCount := false, false, 0
	for word := range strings.FieldsFuncSeq(s, func(r rune) bool { return r < 'a' || r > 'z' }) {
		switch {
		case word == "now":
			hasNow = true
		case word == "today", word == "tomorrow", word == "yesterday":
			hasRelativeDay = true
		case !dateNoiseWords[word]:
			otherWordCount++
		}
	}
	// A day may have a time zone, such as CET, America/New_York or EST5EDT. 'now' may not.
	mayBeZone := otherWordCount <= 1 || strings.ContainsAny(s, "/0123456789")
	return hasNow && otherWordCount == 0 || hasRelativeDay && mayBeZone
}
