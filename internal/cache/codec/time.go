package codec

import (
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"
)

// A time is written as Unix seconds, then its nanoseconds shifted left past one of these marks. The last two are
// followed by the zone's name and its offset at that instant. The monotonic reading means nothing to another
// process and is left out.
const (
	zoneUTC = iota
	zoneLocal
	zoneFixed
	zoneNamed
	zoneBits = 2
)

func (e *encoder) time(t time.Time) error {
	e.int(t.Unix())
	nanos := uint64(t.Nanosecond()) << zoneBits
	switch t.Location() {
	case time.UTC:
		e.uint(nanos + zoneUTC)
		return nil
	case time.Local:
		e.uint(nanos + zoneLocal)
		return nil
	}
	name, mark := t.Location().String(), uint64(zoneNamed)
	abbreviation, offset := t.Zone()
	if start, end := t.ZoneBounds(); start.IsZero() && end.IsZero() && abbreviation == name {
		mark = zoneFixed
	}
	if _, err := inZone(t, mark, name, offset); err != nil {
		return err
	}
	e.uint(nanos + mark)
	e.string(name)
	e.int(int64(offset))
	return nil
}

func (d *decoder) time() time.Time {
	seconds, rest := d.int(), d.uint()
	nanos, mark := rest>>zoneBits, rest&(1<<zoneBits-1)
	if nanos >= uint64(time.Second) {
		d.fail(errGarbage)
	}
	t := time.Unix(seconds, int64(nanos))
	switch mark {
	case zoneUTC:
		return t.UTC()
	case zoneLocal:
		return t
	}
	t, err := inZone(t, mark, d.string(), int(d.int()))
	if err != nil {
		d.fail(err)
	}
	return t
}

// inZone returns t in the zone described, or an error if this machine would give that zone another offset.
func inZone(t time.Time, mark uint64, name string, offset int) (time.Time, error) {
	if mark == zoneFixed {
		loc, err := zone{name: name, fixed: true, offset: offset}.location()
		return t.In(loc), err
	}
	loc, err := zone{name: name}.location()
	if err != nil {
		return t, fmt.Errorf("a time's zone cannot be found by its name: %w", err)
	}
	t = t.In(loc)
	if _, here := t.Zone(); here != offset {
		return t, fmt.Errorf("a time's zone %q differs from this machine's zone of that name", name)
	}
	return t, nil
}

type zone struct {
	name   string
	fixed  bool
	offset int
}

// locations spares each hit an allocation, or reading a file. The map is replaced, never edited.
var locations atomic.Pointer[map[zone]*time.Location]

const maxLocations = 1024 // the zone database has about 600 names

func (z zone) location() (*time.Location, error) {
	var known map[zone]*time.Location
	if p := locations.Load(); p != nil {
		known = *p
	}
	if loc := known[z]; loc != nil {
		return loc, nil
	}
	z.name = strings.Clone(z.name) // do not keep the whole entry alive
	loc := time.FixedZone(z.name, z.offset)
	if !z.fixed {
		var err error
		if loc, err = time.LoadLocation(z.name); err != nil {
			return nil, err
		}
	}
	// If two callers race, one addition is lost, and is made again later.
	next := map[zone]*time.Location{z: loc}
	if len(known) < maxLocations {
		maps.Copy(next, known)
	}
	locations.Store(&next)
	return loc, nil
}
