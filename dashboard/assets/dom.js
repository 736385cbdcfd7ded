// Building blocks. Every string becomes a text node: nothing here parses markup.

export const $ = id => document.getElementById(id);

export function el(tag, className, ...children) {
  const e = document.createElement(tag);
  if (className) e.className = className;
  e.append(...children);
  return e;
}

// show replaces what a box holds, unless nothing changed or the reader is selecting text in it.
export function show(box, ...children) {
  const selection = getSelection();
  const same = children.length === box.children.length && children.every((c, i) => c.isEqualNode(box.children[i]));
  if (same || (!selection.isCollapsed && box.contains(selection.anchorNode))) return;
  const focused = box.contains(document.activeElement) && document.activeElement;
  box.replaceChildren(...children);
  if (focused) [...box.querySelectorAll('button')].find(b => b.isEqualNode(focused))?.focus();
}

// table takes columns as {heading: row => cell}.
export function table(rows, columns, whenEmpty) {
  if (!rows.length) return el('p', '', whenEmpty);
  const head = el('tr', '', ...Object.keys(columns).map(heading => el('th', '', heading)));
  const createCell = (heading, content) => {
    const cell = el('td', '', content);
    cell.dataset.heading = heading; // which a narrow screen shows in the cell
    return cell;
  };
  const body = rows.map(row => el('tr', '', ...Object.entries(columns).map(([heading, cell]) => createCell(heading, cell(row)))));
  return el('table', '', el('thead', '', head), el('tbody', '', ...body));
}

export const facts = pairs => Object.entries(pairs).flatMap(([name, value]) => [el('dt', '', name), el('dd', '', ...[value].flat())]);

export const badge = (tone, text) => el('span', 'badge ' + tone, text);

// visible spells out control characters, such as the NUL in a row's tag.
export const visible = text => text.replace(/[\0-\x1f]/g, c => '\\x' + c.charCodeAt(0).toString(16).padStart(2, '0')) || '(empty)';

const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

export const count = n => compact.format(n < 10 ? Math.round(n * 10) / 10 : n);

// percent rounds down, so that 100% means all.
export const percent = (part, whole) => whole ? Math.floor(1000 * part / whole + 1e-9) / 10 + '%' : '–';

const units = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's'], [1e-3, 'ms'], [1e-6, 'µs']];

export function duration(seconds) {
  if (!seconds) return '–';
  const [size, name] = units.find(([size]) => seconds >= size) ?? units.at(-1);
  return `${+(seconds / size).toPrecision(seconds / size < 10 ? 2 : 3)} ${name}`;
}

export const clockTime = time => new Date(time).toLocaleTimeString([], {hourCycle: 'h23'});

export const dateAndTime = time => new Date(time).toLocaleString([], {dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23'});

// unknown stands for a figure that could not be obtained.
export const unknown = () => Object.assign(el('span', 'soft', '?'), {title: 'unknown'});
