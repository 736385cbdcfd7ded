import {el} from './dom.js';

const height = 170, left = 48, top = 8, bottom = height - 20;
const spans = [30, 60, 120, 300]; // seconds; the axis widens as history gathers
const gap = 5; // seconds without a point, across which no line is drawn

function svg(tag, attributes, ...children) {
  const e = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) e.setAttribute(name, value);
  e.append(...children);
  return e;
}

// roundUp returns the first round number, with a round half, that is at least n.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * [1, 2, 3, 4, 6, 8, 10].find(step => step * power >= n);
}

// runs cuts points where some are missing, and where their coverage changes. The last point of a run has its coverage.
function runs(points) {
  const all = [];
  points.forEach((p, i) => {
    if (p.value === null) return;
    const before = points[i - 1];
    if (!before || before.value === null || p.age < before.age - gap) all.push([]);
    else if (p.coverage !== before.coverage) all.push([before]);
    all.at(-1).push(p);
  });
  return all;
}

const getValue = (series, point) => point.coverage === 'none' ? null : series.value(point);

// plot draws series, each {name, tone, value: point => number or null}, into a figure.
// It returns the function that gives it new points, and marks from timeline.js.
export function plot(figure, series, {format, stacked = false, least = 1}) {
  const canvas = svg('svg', {role: 'img', 'aria-label': figure.textContent});
  const legend = el('div', 'legend');
  figure.append(canvas, legend);
  let history = [], marks = [], pointer = null;

  function draw() {
    const right = canvas.clientWidth - 2;
    if (right <= left) return;
    const ages = history.map(p => (Date.parse(history.at(-1).at) - Date.parse(p.at)) / 1000);
    const oldestAge = Math.max(0, ...ages, ...marks.filter(mark => mark.endAge <= spans.at(-1)).map(mark => mark.startAge));
    const span = spans.find(s => s >= oldestAge) ?? spans.at(-1);
    const floors = history.map(() => 0);
    const layers = series.map(s => history.map((p, i) => {
      const value = getValue(s, p), floor = floors[i];
      if (stacked) floors[i] += value;
      return {age: ages[i], coverage: p.coverage, value, floor, level: floor + value};
    }).filter(p => p.age <= span));
    const most = roundUp(Math.max(least, ...layers.flat().map(p => p.level)));
    const x = age => right - (right - left) * age / span;
    const y = level => bottom - (bottom - top) * level / most;

    const parts = [];
    for (const level of [0, most / 2, most]) {
      parts.push(svg('line', {x1: left, x2: right, y1: y(level), y2: y(level)}),
        svg('text', {x: left - 6, y: y(level) + 4, 'text-anchor': 'end'}, level ? format(level) : '0'));
    }
    for (const [age, anchor] of [[span, 'start'], [span / 2, 'middle'], [0, 'end']]) {
      parts.push(svg('text', {x: x(age), y: height - 3, 'text-anchor': anchor}, age ? `−${age} s` : 'now'));
    }
    const visibleMarks = marks.filter(mark => mark.endAge <= span);
    for (const mark of visibleMarks) {
      const start = x(Math.min(mark.startAge, span)), width = x(mark.endAge) - start;
      parts.push(svg('rect', {class: `${width > 3 ? 'band' : 'mark'} ${mark.tone}`, x: start, y: top, width: Math.max(width, 2), height: bottom - top},
        svg('title', {}, mark.text)));
    }
    // The first series is drawn last, so that it is on top. One that is all zeros would only hide another.
    for (const [i, layer] of [...layers.entries()].reverse()) {
      for (const run of layer.some(p => p.value) ? runs(layer) : []) {
        const line = 'M' + run.map(p => `${x(p.age)},${y(p.level)}`).join('L') + 'h0';
        const back = run.toReversed().map(p => `L${x(p.age)},${y(p.floor)}`).join('');
        if (stacked) parts.push(svg('path', {class: 'area ' + series[i].tone, d: line + back}));
        parts.push(svg('path', {class: `curve ${series[i].tone} ${run.at(-1).coverage}`, d: line}));
      }
    }

    let chosen = history.length - 1;
    if (pointer !== null && history.length) {
      const distances = ages.map(age => Math.abs(x(age) - pointer));
      chosen = distances.indexOf(Math.min(...distances));
      parts.push(svg('line', {class: 'cursor', x1: x(ages[chosen]), x2: x(ages[chosen]), y1: top, y2: bottom}));
    }
    canvas.replaceChildren(...parts);
    const formatValue = s => chosen < 0 || history[chosen].coverage === 'none' ? '?' : format(s.value(history[chosen]));
    legend.replaceChildren(
      ...series.map(s => el('span', '', el('i', s.tone), s.name + ' ', el('b', '', formatValue(s)))),
      ...new Map(visibleMarks.map(mark => [mark.label, el('span', '', el('i', 'event ' + mark.tone), mark.label)])).values(),
      layers[0].some(p => p.coverage === 'partial') ? el('span', '', 'dashed: not all nodes') : '');
  }

  canvas.onpointermove = e => { pointer = e.clientX - canvas.getBoundingClientRect().left; draw(); };
  canvas.onpointerleave = () => { pointer = null; draw(); };
  new ResizeObserver(draw).observe(canvas);
  return (points, eventMarks) => { history = points; marks = eventMarks; draw(); };
}
