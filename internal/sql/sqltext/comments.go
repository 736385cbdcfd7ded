package sqltext

import "strings"

const whitespace = " \t\r\n"

// StripComments removes the comments that cannot affect a statement's result, such as a tracer's: those at its
// start, at its end and directly after SELECT. Elsewhere a comment may be part of a result column's name.
// Optimizer hints and executable comments are kept.
func StripComments(sql string, syntax Syntax) string {
	for strings.HasPrefix(sql, "-- ") { // as sqlc writes before each query; this path does not allocate
		end := strings.IndexAny(sql, "\r\n")
		if end < 0 || sql[end] != '\n' {
			break
		}
		sql = sql[end+1:]
	}
	if !strings.Contains(sql, "/*") && !strings.Contains(sql, "--") && (syntax.Engine != MySQL || !strings.Contains(sql, "#")) {
		return sql
	}
	l := lex(sql, syntax)
	defer l.release()
	if l.fault != "" || l.conditional {
		return sql
	}
	var stripped strings.Builder
	offset := 0
	for _, comment := range l.comments {
		isHint := strings.HasPrefix(sql[comment.start:], "/*+") || strings.HasPrefix(sql[comment.start:], "--+")
		followsSelect := comment.tokenCount == 1 && l.tokens[0].is("select")
		if !isHint && (comment.tokenCount == 0 || followsSelect || comment.start >= l.bodyEnd) {
			stripped.WriteString(sql[offset:comment.start])
			stripped.WriteByte(' ')
			offset = comment.end
		}
	}
	stripped.WriteString(sql[offset:])
	return strings.Trim(stripped.String(), whitespace)
}

// AppendClause inserts clause after the last token of a single statement, before any comment. It drops the
// trailing semicolons: given text after one, a driver's Query may run only that text.
func AppendClause(sql string, syntax Syntax, clause string) string {
	l := lex(sql, syntax)
	defer l.release()
	var extended strings.Builder
	extended.WriteString(sql[:l.bodyEnd] + " " + clause)
	offset := l.bodyEnd
	for _, comment := range l.comments {
		if comment.start >= offset {
			extended.WriteString(strings.ReplaceAll(sql[offset:comment.start], ";", ""))
			extended.WriteString(sql[comment.start:comment.end])
			offset = comment.end
		}
	}
	extended.WriteString(strings.ReplaceAll(sql[offset:], ";", ""))
	return extended.String()
}
