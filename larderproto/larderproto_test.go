package larderproto_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/testing/assert"
	"github.com/larder-go/larder/internal/testing/testserver"
	"github.com/larder-go/larder/larderproto"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestMessagesWithAOneofAreCached(t *testing.T) {
	withUnknownField := structpb.NewStringValue("a")
	withUnknownField.ProtoReflect().SetUnknown([]byte{0x78, 1})
	messages := []*structpb.Value{
		nil, {}, structpb.NewBoolValue(false), structpb.NewNumberValue(math.NaN()), withUnknownField,
		assert.Must(structpb.NewValue(map[string]any{"list": []any{1, nil, "a"}})),
	}
	client := assert.Must(larder.Open(t.Context(), larder.Config{Redis: testserver.RedisURL(t), Namespace: testserver.Namespace()}))
	defer client.Close()
	cache := assert.Must(larder.New(client, "messages", larder.Options[int, *structpb.Value]{
		Load:      func(_ context.Context, index int) (*structpb.Value, error) { return messages[index], nil },
		Codec:     larderproto.NewCodec[*structpb.Value](),
		LocalSize: -1,
	}))
	for index, expected := range messages {
		hitCount := cache.Stats().RedisHits
		assert.WaitUntil(t, "the message is a Redis hit", func() bool {
			actual := assert.Must(cache.Get(t.Context(), index))
			if !proto.Equal(actual, expected) || (actual == nil) != (expected == nil) {
				t.Fatalf("message %d: got %v, expected %v", index, actual, expected)
			}
			return cache.Stats().RedisHits > hitCount
		})
	}
}

func ExampleNewCodec() {
	ctx := context.Background()
	client, err := larder.Open(ctx, larder.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	settings, err := larder.New(client, "settings", larder.Options[int, *structpb.Value]{
		Load:  func(context.Context, int) (*structpb.Value, error) { return structpb.NewStringValue("dark"), nil },
		Codec: larderproto.NewCodec[*structpb.Value](), // a Value is a oneof
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		value, err := settings.Get(ctx, 1)
		fmt.Println(value.GetStringValue(), err)
	}
	fmt.Println(settings.Stats().Loads, "load")
	// Output:
	// dark <nil>
	// dark <nil>
	// 1 load
}
