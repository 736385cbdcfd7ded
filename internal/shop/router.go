package shop

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/larder-go/larder"
)

// TierHeader names the tier that answered a read: memory, redis or loader.
const TierHeader = "X-Larder-Tier"

// An endpoint answers a request with data to send as JSON.
type endpoint func(*http.Request) (any, error)

// A refusal is an error whose reason is meant for the client.
type refusal struct {
	status int
	reason string
	field  string // of the request body, if that is at fault
	detail string // the underlying error, for an operator
}

func (r *refusal) Error() string { return r.reason }

func invalid(reason string) error  { return &refusal{status: http.StatusBadRequest, reason: reason} }
func conflict(reason string) error { return &refusal{status: http.StatusConflict, reason: reason} }

// unavailable refuses a request that needs a server which has failed with cause.
func unavailable(reason string, cause error) error {
	return &refusal{status: http.StatusServiceUnavailable, reason: reason, detail: cause.Error()}
}

// invalidField refuses the value of one field, so that a form can mark it. rule continues a sentence about the field.
func invalidField(field, rule string) error {
	return &refusal{status: http.StatusBadRequest, reason: field + " " + rule, field: field}
}

// duplicateField refuses a value of a unique field that owner already has.
func duplicateField(field, owner string) error {
	return &refusal{status: http.StatusConflict, reason: field + " is already used by " + owner, field: field}
}

// A router serves endpoints, each behind one middleware.
type router struct {
	mux        *http.ServeMux
	log        *slog.Logger
	methods    map[string][]string // by path
	middleware func(http.Handler) http.Handler
}

func newRouter(log *slog.Logger) *router {
	s := &router{http.NewServeMux(), log, map[string][]string{}, func(h http.Handler) http.Handler { return h }}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		respond(w, http.StatusNotFound, "no such path; try / or /dict/1", nil)
	})
	return s
}

// behind returns a view of s whose endpoints have the given middleware.
func (s router) behind(middleware func(http.Handler) http.Handler) *router {
	s.middleware = middleware
	return &s
}

// handle serves a pattern such as "GET /dict" with what f returns, under the status success.
func (s *router) handle(pattern string, success int, f endpoint) {
	s.mount(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, tier := larder.WithTier(r.Context())
		data, err := f(r.WithContext(ctx))
		if strings.HasPrefix(pattern, "GET ") && tier() != 0 && (err == nil || errors.Is(err, larder.ErrNotFound)) {
			w.Header().Set(TierHeader, tier().String())
		}
		switch {
		case err == nil:
			respond(w, success, "ok", data)
		case errors.Is(err, larder.ErrPending):
			s.log.WarnContext(ctx, "a write is saved, but its invalidation is pending", "request", pattern, "error", err)
			respond(w, http.StatusAccepted, "saved, but Redis is unreachable; the invalidation is being retried, and until then other instances may show the old data", data)
		default:
			explain(s.log, r, err).send(w)
		}
	}))
}

// mount serves a pattern with a plain handler.
func (s *router) mount(pattern string, h http.Handler) {
	s.mux.Handle(pattern, s.middleware(h))
	method, path, _ := strings.Cut(pattern, " ")
	if s.methods[path] = append(s.methods[path], method); len(s.methods[path]) == 1 {
		s.mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			allowed := strings.Join(s.methods[path], ", ")
			w.Header().Set("Allow", allowed)
			respond(w, http.StatusMethodNotAllowed, "use one of "+allowed, nil)
		})
	}
}

// explain says what to tell the client of an error, and logs one that is not the client's to know.
func explain(log *slog.Logger, r *http.Request, err error) reply {
	refusal, refused := errors.AsType[*refusal](err)
	switch {
	case refused:
		return reply{Code: refusal.status, Message: refusal.reason, Field: refusal.field, Detail: refusal.detail}
	case errors.Is(err, larder.ErrNotFound):
		return reply{Code: http.StatusNotFound, Message: "no such row"}
	case errors.Is(err, larder.ErrOverloaded):
		return reply{Code: http.StatusServiceUnavailable, Message: "the database is overloaded"}
	case r.Context().Err() == nil: // or else the client has gone, which is no fault of ours
		log.ErrorContext(r.Context(), "request failed", "request", r.Pattern, "error", err)
	}
	return reply{Code: http.StatusInternalServerError, Message: "the request failed; the server's log has the cause"}
}

// reply is the body of every response. Code repeats the HTTP status.
type reply struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data"`
	Field   string `json:"field,omitempty"`
	Detail  string `json:"detail,omitempty"`
}

func respond(w http.ResponseWriter, status int, message string, data any) {
	reply{Code: status, Message: message, Data: data}.send(w)
}

func (r reply) send(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store") // a browser's copy is one that no invalidation reaches
	if r.Code == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(r.Code)
	_ = json.NewEncoder(w).Encode(r) // fails only if the client has gone
}
