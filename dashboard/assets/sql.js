// The page of SQL statements.
import {$, count, duration, el, percent, show, table} from './dom.js';

function describeInvalidator(write) {
  const counts = [['all results', write.all_results], ['matching results', write.matching_results]].filter(([, n]) => n);
  const summary = counts.map(([scope, n]) => `${scope} ${count(n)}×`).join(', ');
  return el('div', write.all_results ? 'warn' : 'soft', `Invalidated (${summary}) by `, el('code', '', write.text));
}

const describeStatement = statement => el('div', 'statement',
  el('code', '', statement.text),
  statement.uncached ? el('div', 'warn', `${count(statement.uncached)} not cached: ${statement.reason}`) : '',
  ...statement.invalidated_by.map(describeInvalidator));

export function showStatements(fleet) {
  show($('statement-list'), table(fleet.statements, {
    'Statement': describeStatement,
    'Calls': statement => count(statement.calls),
    'Hits': statement => percent(statement.hits, statement.calls - statement.writes),
    'Database time saved': statement => duration(statement.saved_seconds),
  }, fleet.traffic.coverage === 'all' ? 'No node reports a statement from sqlcache or pgxcache.' : 'Unknown: not every node has answered.'));
}
