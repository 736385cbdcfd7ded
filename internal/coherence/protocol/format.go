package protocol

import (
	"fmt"
	"strings"
)

const version = "2"

// A Format is the settings on which the nodes of a namespace must agree. The control hash records it.
type Format struct {
	HiddenID  bool   // Redis hides its replication id, so rules 20 to 24 apply
	WitnessID string // identifies the witness; empty without one
}

// EncodeFormat returns the format as the control hash has it.
func (f Format) EncodeFormat() string {
	text := version
	if f.HiddenID {
		text += ",hidden"
	}
	if f.WitnessID != "" {
		text += ",witness=" + f.WitnessID
	}
	return text
}

// ParseFormat is the inverse of EncodeFormat. It also returns the protocol version.
func ParseFormat(text string) (f Format, protocolVersion string) {
	text, f.WitnessID, _ = strings.Cut(text, ",witness=")
	protocolVersion, f.HiddenID = strings.CutSuffix(text, ",hidden")
	return f, protocolVersion
}

// explainConflict returns the error for live nodes of another format.
func (f Format) explainConflict(otherFormat string) error {
	var difference string
	switch other, otherVersion := ParseFormat(otherFormat); {
	case otherVersion != version:
		difference = fmt.Sprintf("they use protocol version %s, and this release uses version %s", otherVersion, version)
	case other.HiddenID != f.HiddenID:
		difference = "only some have replication_id=hidden in their Redis URL"
	case f.WitnessID == "":
		difference = "they use a witness, and this process has none (Config.Witness, or --witness)"
	case other.WitnessID == "":
		difference = "this process has a witness, and they use none"
	default:
		difference = "their witness is another database"
	}
	return fmt.Errorf("%w: %s; configure all alike, stop them first, or use another namespace", ErrIncompatible, difference)
}
