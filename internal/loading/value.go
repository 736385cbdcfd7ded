package loading

import (
	"context"
	"reflect"
	"sync/atomic"
)

// GinContextKey is gin.ContextKey, for which a *gin.Context returns itself.
const GinContextKey = "_gin-gonic/gin/contextkey"

// GetValue returns ctx.Value(key), or else the value in the context of the HTTP request that ctx wraps.
// A *gin.Context does not consult its request's context by default, so it would hide Larder's values.
func GetValue(ctx context.Context, key any) any {
	if value := ctx.Value(key); value != nil {
		return value
	}
	if wrapper := ctx.Value(GinContextKey); wrapper != nil {
		return getRequestValue(reflect.ValueOf(wrapper), key)
	}
	return nil
}

// A requestField locates the field Request in a struct type. It is cached because FieldByName allocates.
type requestField struct {
	owner reflect.Type
	index []int
}

var cachedRequestField atomic.Pointer[requestField]

// getRequestValue returns wrapper.Request.Context().Value(key), or nil if wrapper has no request.
func getRequestValue(wrapper reflect.Value, key any) any {
	wrapper = reflect.Indirect(wrapper)
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	field := cachedRequestField.Load()
	if field == nil || field.owner != wrapper.Type() {
		found, ok := wrapper.Type().FieldByName("Request")
		if !ok {
			return nil
		}
		field = &requestField{wrapper.Type(), found.Index}
		cachedRequestField.Store(field)
	}
	value := wrapper.FieldByIndex(field.index)
	request, ok := reflect.TypeAssert[interface{ Context() context.Context }](value)
	if !ok || value.IsZero() {
		return nil
	}
	return request.Context().Value(key)
}
