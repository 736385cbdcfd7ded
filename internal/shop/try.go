package shop

import (
	"errors"
	"net/http"

	"github.com/larder-go/larder/internal/shop/trial"
)

func (s *Shop) routeTrials(anyone *router) {
	anyone.mount("GET /try", s.page("try", func(*http.Request) (any, error) { return trial.Scenarios, nil }))
	anyone.handle("POST /try/{scenario}", http.StatusOK, func(r *http.Request) (any, error) {
		result, err := s.trials.Run(r.Context(), r.PathValue("scenario"))
		switch {
		case err == nil:
			return result, nil
		case errors.Is(err, trial.ErrUnknown):
			return nil, &refusal{status: http.StatusNotFound, reason: err.Error()}
		case errors.Is(err, trial.ErrBusy):
			return nil, conflict(err.Error())
		}
		return nil, unavailable("the run failed; check that Redis and the database are up", err)
	})
}
