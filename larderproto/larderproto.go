// Package larderproto caches protocol buffer messages, including those with a oneof or extensions.
package larderproto

import (
	"google.golang.org/protobuf/proto"

	"github.com/larder-go/larder"
)

// NewCodec returns a codec for larder.Options.Codec that uses the protobuf wire format. M is a pointer to a
// generated message. A hit is equal to the loader's message by proto.Equal, unknown fields included, and nil stays nil.
func NewCodec[M proto.Message]() larder.Codec[M] { return codec[M]{} }

// codec encodes a nil message as no bytes, and any other as presenceByte followed by its wire format.
type codec[M proto.Message] struct{}

const presenceByte = 1

func (codec[M]) Name() string { return "protobuf" }

func (codec[M]) Equal(a, b M) bool { return proto.Equal(a, b) }

func (codec[M]) Marshal(message M) ([]byte, error) {
	if !message.ProtoReflect().IsValid() {
		return nil, nil
	}
	return proto.MarshalOptions{AllowPartial: true, Deterministic: true}.MarshalAppend([]byte{presenceByte}, message)
}

func (codec[M]) Unmarshal(data []byte) (message M, err error) {
	if len(data) == 0 {
		return message, nil
	}
	message = message.ProtoReflect().Type().New().Interface().(M)
	return message, proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(data[1:], message)
}
