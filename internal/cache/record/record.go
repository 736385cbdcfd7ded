// Package record is the format of what a cache keeps under a key in Redis: a
// fill token, or an entry. All numbers are little-endian.
//
//	token  0xF1, 8 random bytes
//	entry  0xE2, XXH64 of the rest; epoch, shape, position, loaded, due, expires (8 bytes each);
//	       size of the tags' names (2); flags (1); number of dependencies (4);
//	       their IDs (8 each); the names, each after its length (1); the value
//
// The first nine bytes of either are its ID, by which a fill compares and sets.
// Anything else, a later format included, is a miss and is overwritten.
package record

import (
	"encoding/binary"
	"math/rand/v2"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// MaxValue is the size of the largest value, before compression.
const MaxValue = 8 << 20

// CompressFrom is the size of the smallest value that is compressed. Below it, that takes longer than sending the bytes.
const CompressFrom = 16 << 10

const (
	tokenMark = 0xF1
	entryMark = 0xE2
	idSize    = 9
	fixedSize = idSize + 6*8 + 2 + 1 + 4

	absent     = 1 << 0
	compressed = 1 << 1
)

// Header is all of an entry but its value.
type Header struct {
	Epoch    uint64
	Shape    uint64 // fingerprint of the value's type, the codec and the kinds of tags
	Position uint64 // of the last log record that the node had applied before the load
	Loaded   int64  // Unix nanoseconds; makes each entry's ID differ from the last
	Due      int64  // from when a hit has it refreshed
	Expires  int64
	Absent   bool
	Deps     []watermark.ID
	Tags     Names
}

// Names are some of an entry's tags, for an operator to read. Only Deps count.
type Names string

// With adds tags, cut to 255 bytes each, as far as they fit in 1 KiB.
func (n Names) With(tags []string) Names {
	if len(tags) == 0 {
		return n
	}
	b := append(make([]byte, 0, 1024), n...)
	for _, tag := range tags {
		if tag = tag[:min(len(tag), 255)]; len(b)+len(tag) < 1024 {
			b = append(append(b, byte(len(tag))), tag...)
		}
	}
	return Names(b)
}

// List returns the names.
func (n Names) List() (tags []string) {
	for len(n) > 0 {
		end := min(1+int(n[0]), len(n))
		tags, n = append(tags, string(n[1:end])), n[end:]
	}
	return tags
}

// NewToken returns a random fill token.
func NewToken() string {
	return string(binary.LittleEndian.AppendUint64([]byte{tokenMark}, rand.Uint64()))
}

// IsToken reports whether s is a fill token.
func IsToken(s string) bool { return len(s) == idSize && s[0] == tokenMark }

// ID returns the bytes that tell s from whatever may replace it.
func ID(s string) string { return s[:min(len(s), idSize)] }

// isWorthCompressing reports whether a sample from the middle of a large value shrinks to a third.
// Less compressible data takes longer to decompress than its saved bytes take on a fast network.
func isWorthCompressing(value []byte) bool {
	if len(value) < CompressFrom {
		return false
	}
	sample := value[(len(value)-CompressFrom)/2:][:CompressFrom]
	size := s2.EstimateBlockSize(sample) // -1 if it does not shrink
	return size >= 0 && size <= len(sample)/3
}

// Encode returns an entry. It compresses the value if that pays.
func Encode(h *Header, value []byte) []byte {
	var flags byte
	if h.Absent {
		flags |= absent
	}
	le, room, shouldCompress := binary.LittleEndian, len(value), isWorthCompressing(value)
	if shouldCompress {
		room = s2.MaxEncodedLen(len(value))
	}
	b := make([]byte, idSize, fixedSize+8*len(h.Deps)+len(h.Tags)+room)
	for _, n := range [...]uint64{h.Epoch, h.Shape, h.Position, uint64(h.Loaded), uint64(h.Due), uint64(h.Expires)} {
		b = le.AppendUint64(b, n)
	}
	b = le.AppendUint32(append(le.AppendUint16(b, uint16(len(h.Tags))), flags), uint32(len(h.Deps)))
	for _, id := range h.Deps {
		b = le.AppendUint64(b, uint64(id))
	}
	if b = append(b, h.Tags...); shouldCompress {
		if small := s2.Encode(b[len(b):cap(b)], value); len(small) <= len(value)-len(value)/8 { //nolint:staticcheck // its successor is a further module
			value = small // in its place already
			b[fixedSize-5] |= compressed
		}
	}
	b = append(b, value...)
	b[0] = entryMark
	le.PutUint64(b[1:], xxhash.Sum64(b[idSize:]))
	return b
}

// PrefixSize is the number of bytes that DecodePrefix reads.
const PrefixSize = idSize + 3*8

// DecodePrefix returns the Epoch, Shape and Position of an entry, without verifying its checksum.
func DecodePrefix(s string) (h Header, ok bool) {
	if len(s) < PrefixSize || s[0] != entryMark {
		return h, false
	}
	getField := func(index int) uint64 { return binary.LittleEndian.Uint64([]byte(s[idSize+8*index:][:8])) }
	return Header{Epoch: getField(0), Shape: getField(1), Position: getField(2)}, true
}

// DecodeDeps returns the Deps that lie within a prefix of an entry, and whether they are all of them.
// It does not verify the checksum. What is not an entry has none.
func DecodeDeps(prefix string) (deps []watermark.ID, isComplete bool) {
	if len(prefix) < fixedSize || prefix[0] != entryMark {
		return nil, true
	}
	b := []byte(prefix)
	count := uint64(binary.LittleEndian.Uint32(b[fixedSize-4:]))
	for b = b[fixedSize:]; uint64(len(deps)) < count && len(b) >= 8; b = b[8:] {
		deps = append(deps, watermark.ID(binary.LittleEndian.Uint64(b)))
	}
	return deps, uint64(len(deps)) == count
}

// Decode reads an entry into h and returns its value, which may share memory with s.
func Decode(s string, h *Header) (value string, ok bool) {
	le := binary.LittleEndian
	b := unsafe.Slice(unsafe.StringData(s), len(s)) // only read
	if len(b) < fixedSize || b[0] != entryMark || le.Uint64(b[1:]) != xxhash.Sum64(b[idSize:]) {
		return "", false
	}
	field := func(i int) uint64 { return le.Uint64(b[idSize+8*i:]) }
	flags, deps := b[fixedSize-5], uint64(le.Uint32(b[fixedSize-4:]))
	names := int(le.Uint16(b[fixedSize-7:]))
	if flags > absent|compressed || 8*deps+uint64(names) > uint64(len(b)-fixedSize) {
		return "", false
	}
	*h = Header{
		Epoch: field(0), Shape: field(1), Position: field(2), Loaded: int64(field(3)),
		Due: int64(field(4)), Expires: int64(field(5)),
		Absent: flags&absent != 0,
	}
	if deps > 0 {
		h.Deps = make([]watermark.ID, deps)
		for i := range h.Deps {
			h.Deps[i] = watermark.ID(le.Uint64(b[fixedSize+8*i:]))
		}
	}
	start := fixedSize + 8*len(h.Deps) + names
	h.Tags = Names(s[start-names : start])
	if flags&compressed == 0 {
		return s[start:], true
	}
	if n, err := s2.DecodedLen(b[start:]); err != nil || n > MaxValue {
		return "", false
	}
	whole, err := s2.Decode(nil, b[start:])
	return unsafe.String(unsafe.SliceData(whole), len(whole)), err == nil
}
