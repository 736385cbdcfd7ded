package shop

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/larder-go/larder"
	"github.com/larder-go/larder/pubsub"
)

const maxListeners = 1000

// Notice is a line of text for whoever has the shop open, on any instance.
type Notice struct {
	Channel string `json:"channel"`
	Text    string `json:"text"`
}

type notices struct {
	client    *larder.Client
	topic     *pubsub.Topic[string]
	listeners chan struct{} // a place for each
	ended     context.Context
	end       context.CancelFunc
}

func newNotices(client *larder.Client) (*notices, error) {
	n := &notices{client: client, listeners: make(chan struct{}, maxListeners)}
	n.ended, n.end = context.WithCancel(context.Background())
	var err error
	n.topic, err = pubsub.New[string](client, "notices")
	return n, err
}

func (n *notices) publish(ctx context.Context, channel, text string) error {
	return n.topic.Publish(ctx, channel, text)
}

// stream sends the notices of every channel as server-sent events, until the browser leaves.
func (n *notices) stream(w http.ResponseWriter, r *http.Request) {
	select {
	case n.listeners <- struct{}{}:
		defer func() { <-n.listeners }()
	default:
		respond(w, http.StatusServiceUnavailable, fmt.Sprintf("this instance already has %d listeners", maxListeners), nil)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(n.ended, cancel)()

	subscription, err := n.topic.SubscribePattern(ctx, "*")
	if err != nil {
		reply{Code: http.StatusServiceUnavailable, Message: "notices are unavailable until Redis is back", Detail: err.Error()}.send(w)
		return
	}
	defer subscription.Close()

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	out := http.NewResponseController(w)
	defer out.SetWriteDeadline(time.Time{}) //nolint:errcheck // as below
	for event := ": listening\n\n"; event != ""; event = n.nextEvent(ctx, subscription) {
		_ = out.SetWriteDeadline(time.Now().Add(5 * time.Second)) // a writer without deadlines is used without
		if _, err := fmt.Fprint(w, event); err != nil || out.Flush() != nil {
			return
		}
	}
}

// nextEvent waits for something to send, and returns "" at the end. After an idle second it reports whether
// Redis is reachable, so that a browser can tell an outage from a time without notices.
func (n *notices) nextEvent(ctx context.Context, subscription *pubsub.Subscription[string]) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	message, err := subscription.Receive(ctx)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("event: reachable\ndata: %t\n\n", n.client.Health().Redis == nil)
	case errors.Is(err, pubsub.ErrMissed), errors.Is(err, pubsub.ErrUnreadable):
		return "event: missed\ndata: {}\n\n"
	case err != nil:
		return ""
	}
	line, _ := json.Marshal(Notice{message.Channel, message.Value}) // one line, whatever the text holds
	return "data: " + string(line) + "\n\n"
}

var channelPattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,40}$`)

type noticeRequest struct {
	Text string `json:"text"`
}

func (n noticeRequest) check() error { return checkName("text", &n.Text, 500) }

func (n *notices) route(anyone *router) {
	anyone.mount("GET /notices", http.HandlerFunc(n.stream))
	anyone.handle("POST /publish/{channel}", http.StatusOK, func(r *http.Request) (any, error) {
		channel := r.PathValue("channel")
		body, err := readChecked[noticeRequest](r)
		if err != nil || !channelPattern.MatchString(channel) {
			return nil, cmp.Or(err, invalid("the channel must be 1 to 40 letters, digits, dots, hyphens and underscores"))
		}
		if err := n.publish(r.Context(), channel, body.Text); err != nil {
			return nil, unavailable("Redis is unreachable, so the notice may not have been sent", err)
		}
		return Notice{channel, body.Text}, nil
	})
}
