package protocol

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/larder-go/larder/internal/coherence/watermark"
)

// Script is the Lua script that runs every operation. Its one key is the control hash.
//
//go:embed log.lua
var Script string

// Sizes of the fixed-width fields that log.lua shares with this package.
const (
	NodeIDSize   = 12
	MemberIDSize = NodeIDSize + 8
	markSize     = MemberIDSize + termIDSize
	linkSize     = NodeIDSize + 12
	intentIDSize = NodeIDSize + 12
	termIDSize   = 16
	positionSize = 16
	timeSize     = 13
	lengthSize   = 8
)

// The statuses that log.lua reports.
const (
	statusSettled    = "settled"
	statusSettling   = "settling"
	statusRecovering = "recovering"
	statusInstalled  = "installed" // in place of statusSettling with a hidden replication id; it grants nothing
	statusStarting   = "starting"  // the same for a new epoch
	statusMismatch   = "mismatch"  // the log records another primary than the caller's
	statusForeign    = "foreign"   // the control hash has another format
)

var errMalformed = errors.New("malformed data in the invalidation log")

// A decoder reads fields from a string. After an error, every read returns a zero value.
type decoder struct {
	rest string
	err  error

	// The slices that it returns are parts of these, so that a batch of records takes few allocations.
	texts   []string
	changes []Change
}

func (d *decoder) fail() { d.rest, d.err = "", errMalformed }

func (d *decoder) readBytes(size uint64) (field string) {
	if size > uint64(len(d.rest)) {
		d.fail()
		return ""
	}
	field, d.rest = d.rest[:size], d.rest[size:]
	return field
}

func (d *decoder) parseNumber(text string) uint64 {
	number, err := strconv.ParseUint(text, 10, 53)
	if err != nil {
		d.fail()
		return 0
	}
	return number
}

func (d *decoder) readDecimal(size uint64) uint64 { return d.parseNumber(d.readBytes(size)) }

// readCount reads the length of what follows, which therefore cannot exceed the remaining bytes.
func (d *decoder) readCount() uint64 {
	count, size := binary.Uvarint([]byte(d.rest[:min(len(d.rest), binary.MaxVarintLen64)]))
	if size <= 0 || count > uint64(len(d.rest)-size) {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return count
}

func formatNumber(number uint64) string { return strconv.FormatUint(number, 10) }

func appendText(encoded []byte, text string) []byte {
	return append(binary.AppendUvarint(encoded, uint64(len(text))), text...)
}

func appendTexts(encoded []byte, texts []string) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(texts)))
	for _, text := range texts {
		encoded = appendText(encoded, text)
	}
	return encoded
}

func (d *decoder) readTexts() []string {
	start := len(d.texts)
	for range d.readCount() {
		d.texts = append(d.texts, d.readBytes(d.readCount()))
	}
	return slices.Clip(d.texts[start:])
}

// encodeChanges writes each change's kind, cache and items.
func encodeChanges(changes []Change) string {
	var encoded []byte
	for _, c := range changes {
		encoded = appendTexts(appendText(append(encoded, byte(c.Kind)), c.Cache), c.Items)
	}
	return string(encoded)
}

// readChanges reads the next size bytes as changes.
func (d *decoder) readChanges(size uint64) []Change {
	encoded := d.readBytes(size)
	start, after := len(d.changes), d.rest
	for d.rest = encoded; d.rest != ""; {
		c := Change{Kind: Kind(d.readBytes(1)[0])}
		if c.Kind != Keys && c.Kind != Tags && c.Kind != finishIntents && !c.isWholeTable() {
			d.fail()
		}
		c.Cache, c.Items = d.readBytes(d.readCount()), d.readTexts()
		d.changes = append(d.changes, c)
	}
	if d.err != nil {
		return nil
	}
	d.rest = after
	return slices.Clip(d.changes[start:])
}

func decodeChanges(encoded string) ([]Change, error) {
	d := decoder{rest: encoded}
	changes := d.readChanges(uint64(len(encoded)))
	return changes, d.err
}

// A logRecord is encoded as its position, a time, the length of its changes, and the changes.
// With a hidden replication id, "l" and two links precede the changes.
type logRecord struct {
	encodedRecord
	previousLink, link string
	changes            []Change
}

type encodedRecord struct {
	position uint64
	encoded  string
}

func decodeRecords(encoded string) ([]logRecord, error) {
	const typicalRecordSize = 48
	capacity := min(len(encoded)/typicalRecordSize+1, 256)
	records := make([]logRecord, 0, capacity)
	for d := (decoder{rest: encoded, texts: make([]string, 0, capacity), changes: make([]Change, 0, capacity)}); d.rest != ""; {
		start := d.rest
		var record logRecord
		record.position = d.readDecimal(positionSize)
		d.readBytes(timeSize)
		size := d.readDecimal(lengthSize)
		if size > 2*linkSize && strings.HasPrefix(d.rest, "l") {
			d.readBytes(1)
			record.previousLink, record.link, size = d.readBytes(linkSize), d.readBytes(linkSize), size-1-2*linkSize
		}
		if record.changes = d.readChanges(size); d.err != nil {
			return nil, d.err
		}
		record.encoded = start[:len(start)-len(d.rest)]
		records = append(records, record)
	}
	return records, nil
}

// rowContent is what a pending row holds.
type rowContent struct {
	opened, finished []string // encoded intents, and the ids of those that changes close
	changes          []Change
}

func encodeRow(content rowContent) string {
	return string(appendTexts(appendTexts(nil, content.opened), content.finished)) + encodeChanges(content.changes)
}

func decodeRow(encoded string) (content rowContent, err error) {
	d := decoder{rest: encoded}
	content.opened, content.finished = d.readTexts(), d.readTexts()
	content.changes, err = decodeChanges(d.rest)
	isMalformed := slices.ContainsFunc(content.opened, func(intent string) bool { return len(intent) < intentIDSize }) ||
		slices.ContainsFunc(content.finished, func(id string) bool { return len(id) != intentIDSize })
	if err != nil || d.err != nil || isMalformed {
		return rowContent{}, errMalformed
	}
	return content, nil
}

// encodeIDs writes a count and ids, without their TableID. After a position, that is a group of a table's segment.
func encodeIDs(encoded []byte, ids []watermark.ID) []byte {
	encoded = binary.AppendUvarint(encoded, uint64(len(ids)))
	for _, id := range ids {
		encoded = binary.LittleEndian.AppendUint64(encoded, uint64(id))[:len(encoded)+watermark.ItemBytes]
	}
	return encoded
}

// decodeGroups calls visit for each group. visit must not keep ids.
func decodeGroups(table watermark.TableID, encoded string, visit func(ids []watermark.ID, position uint64)) error {
	d := decoder{rest: encoded}
	var ids []watermark.ID
	for d.rest != "" {
		position := d.readDecimal(positionSize)
		ids = ids[:0]
		for items := d.readBytes(d.readCount() * watermark.ItemBytes); items != ""; items = items[watermark.ItemBytes:] {
			var hash [8]byte
			copy(hash[:], items[:watermark.ItemBytes])
			ids = append(ids, table.Item(binary.LittleEndian.Uint64(hash[:])))
		}
		visit(ids, position)
	}
	return d.err
}

// A reply is what every operation returns.
type reply struct {
	status, term, marks        string
	confirmedLink              string
	head, published, confirmed uint64
	results                    []string

	route  Route
	sentAt time.Time
}

func (r *reply) isActive() bool { return r.status == statusSettled || r.status == statusSettling }

// decodeReply checks that an active log has returned at least resultCount results.
func decodeReply(fields []string, resultCount int) (*reply, error) {
	const headerSize = 7
	if len(fields) < headerSize {
		return nil, fmt.Errorf("%w: a reply has %d fields", errMalformed, len(fields))
	}
	var d decoder
	r := &reply{
		status: fields[0], term: fields[1], confirmedLink: fields[5], marks: fields[6], results: fields[headerSize:],
		head: d.parseNumber(fields[2]), published: d.parseNumber(fields[3]), confirmed: d.parseNumber(fields[4]),
	}
	if len(r.marks)%markSize != 0 || r.isActive() && len(r.results) < resultCount {
		d.fail()
	}
	return r, d.err
}
