package codec

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/larder-go/larder/internal/testing/assert"
)

func TestProtocolBuffersSurvive(t *testing.T) {
	expected := &fieldmaskpb.FieldMask{Paths: []string{"a", "b"}}
	expected.ProtoReflect().SetUnknown([]byte{0x78, 1}) // field 15, from a newer schema
	wire := string(assert.Must(proto.Marshal(expected)))
	for how, got := range makeCopies(t, expected) {
		if !proto.Equal(got, expected) || string(assert.Must(proto.Marshal(got))) != wire {
			t.Errorf("%s: %v became %v", how, expected, got)
		}
		got.Paths[0] = "longer"
		got.ProtoReflect().GetUnknown()[1] = 2
		if string(assert.Must(proto.Marshal(expected))) != wire || proto.Size(got) != len(wire)+5 {
			t.Errorf("%s: an edit left %v and %v", how, expected, got)
		}
	}
}

// A structpb.Value is a oneof that marshals itself. Having been sent is no difference.
func TestAProtobufStructSurvives(t *testing.T) {
	expected := assert.Must(structpb.NewStruct(map[string]any{"n": 1, "list": []any{"a", nil, map[string]any{}}}))
	assert.Must(proto.Marshal(expected))
	for how, got := range makeCopies(t, expected) {
		if !proto.Equal(got, expected) {
			t.Errorf("%s: %v became %v", how, expected, got)
		}
	}
}
