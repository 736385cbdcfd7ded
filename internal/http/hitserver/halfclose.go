package hitserver

import (
	"context"
	"time"
)

// outliveHalfClose returns a context like that of a request on l, except that the end of the client's input does not
// cancel it at once. A client may close its sending side and still wait for the response, and only a write can tell it
// from one that has left. So the context ends once nothing has been written for a whole WriteTimeout.
func (l *loan) outliveHalfClose(request context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(request))
	stop := context.AfterFunc(request, func() {
		defer cancel()
		for writeCount := int64(-1); l.inputEnded.Load() && writeCount != l.writeCount.Load(); {
			writeCount = l.writeCount.Load()
			select {
			case <-time.After(l.server.WriteTimeout):
			case <-l.server.aborted.Done():
				return
			case <-ctx.Done():
				return
			}
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}
