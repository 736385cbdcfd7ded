package cache

import (
	"context"
	"reflect"
	"sync"
)

// typeTraits describes the type of a context value. It is derived from method names,
// because this package imports no driver or router, and their signatures differ.
type typeTraits struct {
	commits    bool  // it has Commit and Rollback
	executes   bool  // it is an interface that a pool and a transaction both implement
	resettable bool  // it has Reset, as pooled objects do
	handles    []int // the indexes of the struct fields that may hold a transaction
}

var traitsByType sync.Map // reflect.Type to *typeTraits

func getTraits(t reflect.Type) *typeTraits {
	if traits, ok := traitsByType.Load(t); ok {
		return traits.(*typeTraits)
	}
	traits := inspectMethods(t)
	traits.handles = findHandles(t, maxTransactionDepth)
	traitsByType.Store(t, &traits)
	return &traits
}

// maxTransactionDepth limits the nested structs in which a transaction is looked for.
const maxTransactionDepth = 4

// findHandles returns the indexes of the fields whose types may lead to a transaction.
// No other field is ever read, since its owner may be writing it.
func findHandles(t reflect.Type, depth int) (indexes []int) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || depth == 0 {
		return nil
	}
	for field := range t.Fields() {
		if inner := inspectMethods(field.Type); inner.commits || inner.executes || findHandles(field.Type, depth-1) != nil {
			indexes = append(indexes, field.Index[0])
		}
	}
	return indexes
}

// inspectMethods passes only constants to MethodByName. A variable would disable the
// linker's elimination of unused methods for the whole program.
func inspectMethods(t reflect.Type) typeTraits {
	_, hasCommit := t.MethodByName("Commit")
	_, hasRollback := t.MethodByName("Rollback")
	_, hasExec := t.MethodByName("Exec")
	_, hasExecContext := t.MethodByName("ExecContext")
	_, hasReset := t.MethodByName("Reset")
	return typeTraits{
		commits:    hasCommit && hasRollback,
		executes:   t.Kind() == reflect.Interface && (hasExec || hasExecContext),
		resettable: hasReset,
	}
}

// isTransaction reports whether value has the methods Commit and Rollback, or is a struct
// with such a value in a field, as sqlc's Queries is after WithTx.
func isTransaction(value any) bool {
	return value != nil && holdsTransaction(reflect.ValueOf(value), maxTransactionDepth+1)
}

func holdsTransaction(value reflect.Value, depth int) bool {
	if value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	target := reflect.Indirect(value)
	if !target.IsValid() || depth == 0 {
		return false
	}
	traits := getTraits(value.Type())
	if traits.commits {
		// A *gorm.DB has both methods even outside a transaction, so its connection decides.
		if connection := getField(getField(target, "Statement"), "ConnPool"); connection.IsValid() {
			return holdsTransaction(connection, depth)
		}
		return true
	}
	for _, index := range traits.handles {
		if holdsTransaction(target.Field(index), depth-1) {
			return true
		}
	}
	return false
}

// getField returns the named field of a struct or a pointer to one, or the zero Value.
func getField(value reflect.Value, name string) reflect.Value {
	if value = reflect.Indirect(value); value.Kind() == reflect.Struct {
		if field, ok := value.Type().FieldByName(name); ok && len(field.Index) == 1 {
			return value.Field(field.Index[0])
		}
	}
	return reflect.Value{}
}

// isRequestBound reports whether value must not be used after its request has returned: it is a
// transaction, or state that a router recycles, which is a context or has a Reset method.
func isRequestBound(value any) bool {
	if value == nil {
		return false
	}
	_, isContext := value.(context.Context)
	return isContext || getTraits(reflect.TypeOf(value)).resettable || isTransaction(value)
}

// copyIfSlice returns value, or a shallow copy of it if it is a slice. Routers pool their parameter slices.
func copyIfSlice(value any) any {
	original := reflect.ValueOf(value)
	if original.Kind() != reflect.Slice || original.IsNil() {
		return value
	}
	return reflect.AppendSlice(reflect.MakeSlice(original.Type(), 0, original.Len()), original).Interface()
}
