package cache

import "errors"

// Package larder exports and documents these errors.
var (
	ErrNotFound   = errors.New("larder: not found")
	ErrOverloaded = errors.New("larder: too many loads")
	ErrCycle      = errors.New("larder: loaders form a cycle")
	ErrNameTaken  = errors.New("larder: cache name is taken")
)
