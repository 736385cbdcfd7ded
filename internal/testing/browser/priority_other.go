//go:build !linux

package browser

func forbidPriorityIncrease() {}
