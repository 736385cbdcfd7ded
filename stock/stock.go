package stock

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/queue"
)

// The answers that a buyer can get. They are returned as they are, not wrapped.
var (
	ErrSoldOut   = errors.New("stock: sold out")
	ErrLimit     = errors.New("stock: over the limit for one buyer")
	ErrConflict  = errors.New("stock: the id was used for a different request")
	ErrExpired   = errors.New("stock: the reservation has expired or was released")
	ErrConfirmed = errors.New("stock: the order has been confirmed")
	ErrRefused   = errors.New("stock: the database refused the order")
	// ErrUnknown means that Redis has no such order, or none that was confirmed.
	// After a failover, the database may have it all the same.
	ErrUnknown = errors.New("stock: the order is unknown, or was not confirmed")
)

const (
	maxText     = 256
	maxQuantity = 1_000_000_000
	// perCall bounds a batch of reservations, within what Lua can unpack.
	perCall = 512
)

var (
	//go:embed common.lua
	commonSource string
	//go:embed reserve.lua
	reserveSource string
	//go:embed order.lua
	orderSource string
	//go:embed level.lua
	levelSource string

	reserveScript = data.NewScript(commonSource, reserveSource)
	orderScript   = data.NewScript(commonSource, orderSource)
	levelScript   = data.NewScript(commonSource, levelSource)
)

// Options configures a sale. Give every process the same.
type Options struct {
	// PerBuyer is the most units that one buyer may have reserved or bought. The
	// default, 0, is no limit.
	PerBuyer int
	// Hold is how long a reservation lasts unless confirmed: 5 minutes by default.
	Hold time.Duration
}

// An Order is a buyer's request for units.
type Order struct {
	// ID makes a retry count once. It is unique in the sale, and whoever knows it
	// can confirm or release the order. Like Buyer, it is 1 to 256 bytes of UTF-8.
	ID       string `json:"id"`
	Buyer    string `json:"buyer"`
	Quantity int    `json:"quantity"` // 0 means 1
}

// A Sale is the stock of one item. It is safe for concurrent use.
type Sale struct {
	server  *data.Server
	name    string
	options Options
	keys    []string // in the order of common.lua
	channel string

	queueName string
	queue     *queue.Queue[Order]
	batcher   *data.Batcher[*reservation]
	watcher   *watcher
}

// New joins the named sale, which has no units until Add is called. It must be
// closed before c is. Its orders go through the queue "stock.<name>". New
// refuses a Redis whose maxmemory-policy may evict any key.
func New(ctx context.Context, c *larder.Client, name string, o Options) (*Sale, error) {
	o.Hold = cmp.Or(o.Hold, 5*time.Minute)
	if o.PerBuyer < 0 || o.Hold < time.Millisecond {
		return nil, fmt.Errorf("stock: Options.PerBuyer is %d and Hold is %v: they must be at least 0 and 1ms", o.PerBuyer, o.Hold)
	}
	server, err := data.Connect(c)
	if err = errors.Join(err, data.CheckName(name)); err != nil {
		return nil, fmt.Errorf("stock: %w", err)
	}
	s := &Sale{server: server, name: name, options: o, queueName: "stock." + name}
	// With its queue's hash tag, one script can confirm an order and queue it.
	prefix := "stock:{" + s.queueName + "}"
	for _, part := range []string{":level", ":orders", ":buyers", ":holds", ":ids"} {
		s.keys = append(s.keys, server.Key(prefix+part))
	}
	s.keys = append(s.keys, server.QueueKey(s.queueName, "ready"), server.QueueKey(s.queueName, "discarded"))
	s.channel = server.Channel(prefix)
	if err := server.CheckFormat(ctx, s.keys[0]); err != nil {
		return nil, s.wrap(err)
	}
	if s.queue, err = queue.New[Order](ctx, c, s.queueName, queue.Options{}); err != nil {
		return nil, s.wrap(err)
	}
	s.watcher = watch(s)
	s.batcher = data.NewBatcher(server, perCall, s.reserve)
	return s, nil
}

// Close waits for the reservations under way, and fails later ones, and Wait,
// with larder.ErrClosed. Settle is stopped by its context.
func (s *Sale) Close() error {
	s.batcher.Close()
	s.watcher.close()
	return s.queue.Close()
}

func (s *Sale) wrap(err error) error { return fmt.Errorf("stock %s: %w", s.name, err) }

func checkText(field, text string) error {
	if text == "" || len(text) > maxText || !utf8.ValidString(text) {
		return fmt.Errorf("stock: %s must be 1 to %d bytes of UTF-8, not %.64q", field, maxText, text)
	}
	return nil
}

func checkQuantity(n int) error {
	if n < 1 || n > maxQuantity {
		return fmt.Errorf("stock: the quantity is %d, and must be 1 to %d", n, maxQuantity)
	}
	return nil
}

// Add puts units on sale, once for each id: every process may call it as it
// starts. The same id with another quantity is ErrConflict.
func (s *Sale) Add(ctx context.Context, id string, quantity int) error {
	if err := errors.Join(checkText("the id", id), checkQuantity(quantity)); err != nil {
		return err
	}
	defer s.watcher.restocked()
	added, err := s.server.Run(ctx, levelScript, s.keys, s.channel, "add", id, quantity).Int()
	if err == nil {
		err = s.server.ListQueue(ctx, s.queueName) // it may have been deleted
	}
	if err != nil {
		return s.wrap(err)
	}
	if added != quantity {
		return ErrConflict
	}
	return nil
}

// A Level is how a sale's units stood at one moment, as far as Redis knows.
type Level struct {
	Left      int64 // on sale
	Reserved  int64
	Confirmed int64 // on their way to the database
	Final     int64
}

// Level counts the sale's units.
func (s *Sale) Level(ctx context.Context) (Level, error) {
	for {
		v, err := s.look(ctx, 0, 0)
		if err != nil {
			return Level{}, s.wrap(err)
		}
		if v.nextExpiry != 0 {
			return v.Level, nil
		}
	}
}

// Delete removes a sale that is over from Redis, which until then remembers
// every order that it admitted. It fails while confirmed orders await the
// database, as dead letters do until they are resent or discarded.
func (s *Sale) Delete(ctx context.Context) error {
	if _, err := s.Level(ctx); err != nil { // which releases the orders that were discarded
		return err
	}
	defer s.watcher.restocked()
	confirmed, err := s.server.Run(ctx, levelScript, s.keys, s.channel, "delete").Int64()
	if err == nil && confirmed != 0 {
		err = fmt.Errorf("%d confirmed units have not been settled: run Settle, and resend or discard the dead letters of the queue %s", confirmed, s.queueName)
	}
	if err == nil {
		err = s.server.Do(ctx, "srem", s.server.QueueNames(), s.queueName).Err()
	}
	if err != nil {
		return s.wrap(err)
	}
	return nil
}

type reservation struct {
	order  Order
	answer error
}

// Reserve sets the order's units aside for Options.Hold, all or none. It
// returns ErrSoldOut if too few are left, or ErrLimit. Concurrent calls share a
// round trip, and once no unit is left they are refused from memory.
//
// Repeating an admitted order changes nothing. It returns nil while the order
// stands, and ErrExpired or ErrRefused afterwards; with another buyer or
// quantity, ErrConflict. An order that was not admitted is decided afresh.
func (s *Sale) Reserve(ctx context.Context, o Order) error {
	o.Quantity = cmp.Or(o.Quantity, 1)
	if err := cmp.Or(checkText("Order.ID", o.ID), checkText("Order.Buyer", o.Buyer), checkQuantity(o.Quantity)); err != nil {
		return err
	}
	if s.watcher.refuses(o.ID) {
		return ErrSoldOut
	}
	r := &reservation{order: o}
	if err := s.batcher.Do(ctx, r, 1); err != nil {
		return s.wrap(err)
	}
	return r.answer
}

var answers = map[byte]error{'k': nil, 's': ErrSoldOut, 'l': ErrLimit, 'x': ErrConflict, 'e': ErrExpired, 'r': ErrRefused}

func (s *Sale) reserve(ctx context.Context, wanted []*reservation) error {
	n := len(wanted)
	args := make([]any, 4+3*n)
	args[0], args[1], args[2], args[3] = s.channel, s.options.Hold.Milliseconds(), s.options.PerBuyer, n
	for i, r := range wanted {
		args[4+i], args[4+n+i], args[4+2*n+i] = &r.order.ID, &r.order.Buyer, r.order.Quantity
	}
	reply, err := s.server.Run(ctx, reserveScript, s.keys[:5], args...).Slice()
	if err != nil {
		return err
	}
	letters := reply[1].(string)
	for i, r := range wanted {
		r.answer = answers[letters[i]]
	}
	if reply[0].(int64) == 0 {
		s.watcher.sawSoldOut()
	}
	return nil
}
