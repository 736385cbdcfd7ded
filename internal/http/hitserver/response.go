package hitserver

import (
	"net"
	"net/http"
	"strconv"
)

// response sends a hit in one system call.
type response struct {
	conn   *conn
	header http.Header
	status int
	last   bool // of the connection
	sent   bool
	err    error

	head  []byte
	array [2][]byte
	parts net.Buffers
}

func (w *response) reset(last bool) *response {
	clear(w.header)
	w.status, w.last, w.sent = http.StatusOK, last, false
	return w
}

func (w *response) Header() http.Header    { return w.header }
func (w *response) WriteHeader(status int) { w.status = status }

// Write blocks until the client has taken the body, so that the caller knows how long the body is in use.
func (w *response) Write(body []byte) (int, error) {
	if len(body) == 0 {
		return 0, nil
	}
	if err := w.send(body); err != nil {
		return 0, err
	}
	return len(body), nil
}

// send sends the response, unless that has been done, and returns the outcome.
func (w *response) send(body []byte) error {
	if !w.sent {
		w.sent = true
		_, w.err = w.conn.write(w.encode(body))
	}
	return w.err
}

// encode returns the bytes to send. Sending them lets go of the body.
func (w *response) encode(body []byte) *net.Buffers {
	b := strconv.AppendInt(append(w.head[:0], "HTTP/1.1 "...), int64(w.status), 10)
	b = append(append(append(b, ' '), http.StatusText(w.status)...), "\r\n"...)
	for name, values := range w.header {
		for _, value := range values {
			// A page that a Go handler stored in the same cache can hold anything; it must not end a line early.
			if tokenChars.spans(name) && !hasControl(value) {
				b = append(append(append(append(b, name...), ": "...), value...), "\r\n"...)
			}
		}
	}
	if w.last {
		b = append(b, "Connection: close\r\n"...)
	}
	w.head = append(b, "\r\n"...)
	w.array = [2][]byte{w.head, body}
	w.parts = w.array[:]
	return &w.parts
}
