package stock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/internal/data"
	"github.com/larder-go/larder/queue"
)

// The states of an order in Redis. One that Redis does not have is in state "".
const (
	reserved  = "reserved"
	released  = "released"
	expired   = "expired"
	confirmed = "confirmed"
	final     = "final"
	refused   = "refused"
)

// read returns an order's state, and the rest of its record.
func (s *Sale) read(ctx context.Context, id string) (state, rest string, err error) {
	record, err := s.server.Do(ctx, "hget", s.keys[1], id).Text()
	if err != nil && !errors.Is(err, redis.Nil) {
		return "", "", s.wrap(err)
	}
	state, rest, _ = strings.Cut(record, " ")
	return state, rest, nil
}

// move runs order.lua, and returns the order's state afterwards.
func (s *Sale) move(ctx context.Context, verb, id string, args ...any) (string, error) {
	state, err := s.server.Run(ctx, orderScript, s.keys, append([]any{s.channel, verb, id}, args...)...).Text()
	if err != nil || state == released || state == expired || state == refused {
		s.watcher.restocked() // this node need not wait for the notice
	}
	if err != nil {
		return "", s.wrap(err)
	}
	return state, nil
}

// outcome is the error for a state in which an order is not going ahead.
func outcome(state string) error {
	switch state {
	case confirmed, final:
		return nil
	case released, expired:
		return ErrExpired
	case refused:
		return ErrRefused
	}
	return ErrUnknown
}

// Confirm queues a reserved order for the database, and from then on it does
// not expire. It is not final yet: see Wait. The error is ErrExpired, ErrUnknown,
// or for a repeated call ErrRefused.
func (s *Sale) Confirm(ctx context.Context, id string) error {
	state, rest, err := s.read(ctx, id)
	if err != nil {
		return err
	}
	if state != reserved {
		return outcome(state)
	}
	count, buyer, _ := strings.Cut(rest, " ")
	quantity, err := strconv.Atoi(count)
	if err != nil {
		return s.wrap(fmt.Errorf("order %q is unreadable: %w", id, err))
	}
	body, err := data.Marshal(Order{ID: id, Buyer: buyer, Quantity: quantity})
	if err != nil {
		return s.wrap(err)
	}
	envelope := data.Envelope{ID: rand.Text(), Body: body}
	if state, err = s.move(ctx, "confirm", id, rest, s.server.QueueChannel(s.queueName), envelope.String()); err != nil {
		return err
	}
	return outcome(state)
}

// Release puts a reserved order's units back on sale. It returns nil if they are
// not held any more, ErrConfirmed if it is too late, or ErrUnknown.
func (s *Sale) Release(ctx context.Context, id string) error {
	switch state, err := s.move(ctx, "release", id); {
	case err != nil:
		return err
	case state == confirmed || state == final:
		return ErrConfirmed
	case state == "":
		return ErrUnknown
	}
	return nil
}

// Wait waits, through any outage of Redis, for the database's word on a
// confirmed order. nil means that the order is final, and ErrRefused that it
// will not be.
//
// ErrUnknown and ErrExpired, for an order that was confirmed, mean that a
// failover has lost that step or that its dead letter was discarded, perhaps
// after the database took the order. Look there, and if it has not, order again.
func (s *Sale) Wait(ctx context.Context, id string) error {
	settled, forget := s.watcher.expect(id)
	defer forget()
	for {
		state, _, err := s.read(ctx, id)
		switch {
		case err == nil && state != confirmed:
			return outcome(state)
		case err != nil && !data.Transient(err):
			return err
		}
		select {
		case <-settled:
		case <-time.After(lookEvery):
		case <-s.watcher.ctx.Done():
			return s.wrap(larder.ErrClosed)
		case <-ctx.Done():
			return s.wrap(errors.Join(ctx.Err(), err))
		}
	}
}

// Settle hands confirmed orders to record until ctx ends, as [queue.Queue.Consume]
// does. Run it in one process or in many.
//
// record has the last word. In one transaction it must return nil if the
// database already has the order's ID, and otherwise store the order and take
// its units from the database's own count, if that and the buyer's limit allow.
// It returns:
//
//   - nil once that has committed: the order is final.
//   - ErrSoldOut if the database has too few units: the order is refused, and all
//     its units but one go back on sale.
//   - ErrLimit or ErrRefused: the order is refused, and its units go back on sale.
//   - any other error: the order is tried again, and in the end becomes a dead
//     letter of the queue, still confirmed. Discarding that releases the order.
func (s *Sale) Settle(ctx context.Context, record func(context.Context, Order) error, o queue.ConsumeOptions) error {
	if record == nil {
		return s.wrap(errors.New("the function that records orders is nil"))
	}
	return s.queue.Consume(ctx, func(ctx context.Context, m queue.Message[Order]) error {
		// Its buyer may have been told of a refusal, which must then stand.
		state, _, err := s.read(ctx, m.Body.ID)
		if err != nil || state == final || state == refused {
			return err
		}
		verdict := final
		switch err := record(ctx, m.Body); {
		case errors.Is(err, ErrSoldOut):
			verdict = "soldout"
		case errors.Is(err, ErrLimit), errors.Is(err, ErrRefused):
			verdict = refused
		case err != nil:
			return err
		}
		_, err = s.move(ctx, "settle", m.Body.ID, m.Body.Quantity, m.Body.Buyer, verdict)
		return err
	}, o)
}
