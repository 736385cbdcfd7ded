package sqltext

// Stored is a CREATE VIEW or CREATE TRIGGER statement taken apart.
type Stored struct {
	Body  string // what is run
	On    Op     // a trigger's event
	After bool   // it fires after the write
}

// Definition takes apart a view or trigger as SQLite stores it. For text that it does not understand,
// Body is the whole text, which ParseBody then finds unbounded.
func Definition(sql string) Stored {
	l := &lexer{Syntax: Syntax{Engine: SQLite}, src: sql, lower: lowerASCII(sql)}
	var s Stored
	events := map[string]Op{"insert": Insert, "update": Update, "delete": Delete}
	for l.pos < len(sql) && l.fault == "" {
		seen := len(l.tokens)
		l.next()
		// The first three are CREATE, VIEW or TRIGGER, and the name.
		if len(l.tokens) == seen || seen < 3 || len(l.open) > 0 || l.tokens[seen].kind != word {
			continue
		}
		switch t := l.tokens[seen]; {
		case t.is("as") && l.tokens[1].is("view"), t.is("on") && s.On != 0:
			s.Body = sql[l.pos:]
			return s
		case s.On == 0:
			s.On, s.After = events[t.text], s.After || t.is("after")
		}
	}
	return Stored{Body: sql, On: AnyOp}
}
