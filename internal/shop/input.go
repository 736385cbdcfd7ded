package shop

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxBody = 64 << 10

// byID gives f the {id} of the request's path.
func byID(f func(r *http.Request, id int64) (any, error)) endpoint {
	return func(r *http.Request) (any, error) {
		id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
		if err != nil {
			return nil, invalid("the id must be a whole number")
		}
		return f(r, id)
	}
}

// readJSON decodes a body that holds one object, with no field that v lacks.
func readJSON(r *http.Request, v any) error {
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &refusal{status: http.StatusRequestEntityTooLarge, reason: fmt.Sprintf("the body is over %d bytes", maxBody)}
	} else if err != nil {
		return invalid("reading the body: " + err.Error())
	}
	if !utf8.Valid(body) { // the decoder would quietly put U+FFFD in place of the text
		return invalid("the body must be encoded in UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(v)
	mismatch, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case errors.Is(err, io.EOF), mistyped && mismatch.Field == "":
		return invalid("the body must be a JSON object")
	case mistyped:
		want := "a whole number"
		switch mismatch.Type.Kind() {
		case reflect.String:
			want = "a string"
		case reflect.Bool:
			want = "true or false"
		}
		field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
		return invalidField(field, fmt.Sprintf("must be %s, not a JSON %s", want, mismatch.Value))
	case err != nil:
		return invalid("the body is not the JSON expected: " + strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return invalid("the body goes on after its JSON object")
	}
	return nil
}

// checkText refuses what one of the databases would refuse or cut short. A nil text is fine.
func checkText(field string, text *string, limit int) error {
	switch {
	case text == nil:
		return nil
	case utf8.RuneCountInString(*text) > limit:
		return invalidField(field, fmt.Sprintf("must have at most %d characters", limit))
	case !utf8.ValidString(*text) || strings.ContainsRune(*text, 0):
		return invalidField(field, "must be UTF-8 text, without NUL")
	}
	return nil
}

// checkName is checkText for a text that must not be blank.
func checkName(field string, text *string, limit int) error {
	if text != nil && strings.TrimSpace(*text) == "" {
		return invalidField(field, "must not be blank")
	}
	return checkText(field, text, limit)
}

// checkRange refuses a number outside low to high. A nil number is fine.
func checkRange(field string, n *int, low, high int) error {
	if n != nil && (*n < low || *n > high) {
		return invalidField(field, fmt.Sprintf("must be from %d to %d", low, high))
	}
	return nil
}

// A checker is a request's body, which can say what is wrong with it.
type checker interface{ check() error }

// readChecked returns a request's body, once that has passed its check.
func readChecked[T checker](r *http.Request) (body T, err error) {
	if err := readJSON(r, &body); err != nil {
		return body, err
	}
	return body, body.check()
}
