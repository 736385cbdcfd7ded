package codec

import (
	"bytes"
	"context"
	"database/sql"
	"net/http"
	"os"
	"reflect"
	"sync"
	"testing"
	"time"
	"unique"

	"github.com/larder-go/larder/internal/testing/assert"
)

type payment interface{ isPayment() }

type card struct{ digits []byte }

type splitPayment struct{ parts []payment }

type voucher struct{} // not registered

func (card) isPayment()          {}
func (*splitPayment) isPayment() {}
func (voucher) isPayment()       {}

type namedMap map[string]any

type callback interface{ isCallback() }

type funcCallback struct{ Run func() }

func (funcCallback) isCallback() {}

func init() {
	Register[card]()
	Register[*splitPayment]()
	Register[namedMap]()
	Register[funcCallback]()
}

type domainOrder struct {
	mutex   sync.RWMutex
	created time.Time
	payment payment
	extra   any
}

func newDomainOrder() *domainOrder {
	return &domainOrder{
		created: time.Unix(5, 0).UTC(),
		payment: &splitPayment{[]payment{card{[]byte{1}}, nil, (*splitPayment)(nil)}},
		extra:   []any{namedMap{"n": 1}},
	}
}

func TestUnexportedAndInterfaceFieldsRoundTrip(t *testing.T) {
	assertRoundTrip(t, &domainOrder{}, newDomainOrder())
	assertRoundTrip(t, bytes.NewBufferString("text"))
	original := newDomainOrder()
	original.mutex.Lock()
	copies := makeCopies(t, original)
	original.mutex.Unlock()
	for source, copied := range copies {
		if !copied.mutex.TryLock() {
			t.Errorf("%s: the mutex is locked", source)
		}
		copied.payment.(*splitPayment).parts[0].(card).digits[0] = 9
	}
	assert.Equal(t, reflect.DeepEqual(original, newDomainOrder()), true)
}

func TestUnregisteredTypesFail(t *testing.T) {
	assertEncodingFails(t, &domainOrder{payment: voucher{}})
	encoded := assert.Must(assert.Must(For[any]()).Append(nil, new(any(namedMap{}))))
	assert.ErrorIs(t, assert.Must(For[payment]()).Decode(string(encoded), new(payment)), errGarbage)
}

func TestHandlesAreRefused(t *testing.T) {
	assert.ErrorContains(t, getCompileError[callback](), "(codec.funcCallback).Run is a func")
	assert.ErrorContains(t, getCompileError[context.Context](), "larder.Register")
	assert.ErrorContains(t, getCompileError[unique.Handle[string]](), "is a handle")
	assert.ErrorContains(t, getCompileError[*os.File](), "is a handle")
	for _, err := range []error{
		getCompileError[*sql.DB](), getCompileError[*http.Client](), getCompileError[*time.Timer](),
		getCompileError[*sync.Map](), getCompileError[reflect.Value](),
	} {
		assert.ErrorContains(t, err, "Options.Codec")
	}
}
