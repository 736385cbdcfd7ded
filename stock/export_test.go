package stock

// RefusesFromMemory reports whether Reserve would not ask Redis about a new order.
func (s *Sale) RefusesFromMemory() bool { return s.watcher.refuses("never used") }
