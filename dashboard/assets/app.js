// Asks for the fleet's state once a second, and shows it.
import {call} from './api.js';
import {$, badge, clockTime, count, dateAndTime, duration, el, facts, percent, show, table, unknown} from './dom.js';
import {keyLink} from './keys.js';
import {plot} from './plot.js';
import {showStatements} from './sql.js';
import {listMarks, showTimeline} from './timeline.js';

const rate = (name, tone, field) => ({name, tone, value: p => p.per_second[field]});
const latency = (name, tone, field) => ({name, tone, value: p => p[field].p99_seconds || null});

const plots = [
  plot($('plot-reads'), [
    rate('memory', 'good', 'local_hits'), rate('Redis', 'blue', 'redis_hits'), rate('guard', 'soft', 'guarded'),
    rate('shared', 'violet', 'shared'), rate('stale', 'bad', 'stale'), rate('loader', 'warn', 'loads'),
  ], {format: count, stacked: true}),
  plot($('plot-loads'), [
    rate('loads', 'warn', 'loads'), rate('failed', 'bad', 'load_errors'), rate('shed', 'blue', 'shed'),
    {name: 'invalidations', tone: 'violet', value: p => p.invalidations_per_second},
  ], {format: count}),
  plot($('plot-latency'), [
    latency('Redis', 'blue', 'redis_latency'), latency('loader', 'warn', 'load_latency'),
    latency('invalidation', 'violet', 'invalidation_latency'),
  ], {format: duration, least: 1e-3}),
];

const hits = c => c.local_hits + c.redis_hits + c.guarded + c.shared + c.stale;
const reads = c => hits(c) + c.loads + c.shed;
const alarming = (n, tone = 'bad') => el('span', n ? tone : 'soft', count(n));
const name = text => Object.assign(el('span', 'key', text), {title: text});
const tile = (label, value, tone, note) => el('div', 'tile', label, el('b', tone, value), el('small', '', note));

const isHealthy = node => node.state === 'leased' || node.state === 'needs no lease';
const stateTones = {'leased': 'good', 'needs no lease': 'good', 'on witness': 'violet', 'stopped': 'soft', 'unknown': 'warn'};

function createNodesTile(fleet) {
  const serving = fleet.nodes.filter(n => isHealthy(n) || n.state === 'on witness');
  const others = Object.entries(Object.groupBy(fleet.nodes.filter(n => !isHealthy(n)), n => n.state));
  const note = others.map(([state, nodes]) => `${nodes.length} ${state}`).join(', ');
  if (fleet.redis_error) return tile('Nodes serving', 'unknown', 'soft', note);
  const isFailing = !serving.length || others.some(([state]) => state !== 'stopped');
  return tile('Nodes serving', `${serving.length} of ${fleet.nodes.length}`, isFailing ? 'bad' : '', note);
}

function showTraffic(fleet) {
  const {per_second: now, coverage, invalidation_latency} = fleet.traffic;
  const note = {all: '', partial: fleet.redis_error ? 'this node only' : 'not all nodes', none: ''}[coverage];
  const rateTile = (label, value, tone = '') => coverage === 'none' ? tile(label, 'unknown', 'soft', note) : tile(label, value, tone, note);
  show($('tiles'),
    rateTile('Reads a second', count(reads(now))),
    rateTile('Without a load', percent(hits(now), reads(now)), hits(now) > reads(now) / 2 && !fleet.problems.length ? 'good' : ''),
    rateTile('Loads a second', count(now.loads)),
    rateTile('Shed a second', count(now.shed), now.shed ? 'bad' : ''),
    rateTile('Invalidation, p99', duration(invalidation_latency.p99_seconds)),
    createNodesTile(fleet));
  const ifKnown = cell => c => c.has_rates || coverage === 'all' ? cell(c) : unknown();
  // While Redis is down, a total lacks what the other nodes have counted since.
  const total = (n, format) => !fleet.redis_error ? format(n) : n ? el('span', '', '≥ ', format(n)) : unknown();
  const unlessUnknown = text => coverage === 'all' ? text : 'Unknown: not every node has answered.';
  show($('caches'), table(fleet.caches, {
    'Cache': c => name(c.name),
    'Reads/s': ifKnown(c => count(reads(c.per_second))),
    'Memory': ifKnown(c => percent(c.per_second.local_hits, reads(c.per_second))),
    'Redis': ifKnown(c => percent(c.per_second.redis_hits, reads(c.per_second))),
    'Loads/s': ifKnown(c => count(c.per_second.loads)),
    'Load p99': ifKnown(c => duration(c.load_latency.p99_seconds)),
    'All reads': c => total(reads(c.total), count),
    'Failed': c => total(c.total.load_errors, alarming),
    'Shed': c => total(c.total.shed, alarming),
    'In memory': ifKnown(c => count(c.local_entries)),
  }, unlessUnknown('No node has a cache open.')));

  const hot = fleet.caches.flatMap(c => c.hot.map(h => ({cache: c.name, ...h}))).sort((a, b) => b.count - a.count);
  show($('hot'), table(hot.slice(0, 8), {
    'Key': h => keyLink(h.cache, h.key, h.label), 'Cache': h => h.cache, 'Recent hits': h => count(h.count),
  }, unlessUnknown('No key has had repeated hits.')));

  const findings = fleet.caches.flatMap(c => c.mismatched.map(key => ({cache: c, key})));
  $('audit-card').hidden = !findings.length;
  show($('audit'), table(findings, {
    'Key': f => keyLink(f.cache.name, f.key),
    'Cache': f => f.cache.name,
    'Wrong hits in this cache': f => `${count(f.cache.total.mismatches)} of ${count(f.cache.total.audited)} audited`,
  }, ''));
}

const describeNode = node => el('div', 'node', el('span', '', node.name),
  el('div', 'soft', node.started_at ? `started ${dateAndTime(node.started_at)}` : ''),
  el('div', node.state === 'stopped' ? 'soft' : 'bad', node.ended_at ? `At ${clockTime(node.ended_at)} ${node.cause}.` : node.cause ?? ''));

function showNodes(fleet) {
  const ifAnswered = cell => n => n.answered ? cell(n) : n.ended_at ? '–' : unknown();
  const ifRedisIsUp = cell => n => fleet.redis_error && !n.ended_at ? unknown() : cell(n);
  show($('node-list'), table(fleet.nodes, {
    'Node': describeNode,
    'State': n => badge(stateTones[n.state] ?? 'bad', n.state),
    'Lease left': ifAnswered(n => duration(n.lease_seconds)),
    'Invalidations behind': ifRedisIsUp(ifAnswered(n => alarming(n.behind, 'warn'))),
    'Caches': ifAnswered(n => count(n.caches)),
    'Reads/s': ifAnswered(n => n.has_rates ? count(reads(n.per_second)) : unknown()),
    'Its invalidations, p99': ifAnswered(n => duration(n.invalidation_latency.p99_seconds)),
    'Writers waited for it': n => el('span', '', n.slow ? badge('warn', 'slowing invalidations') : '', ' ', duration(n.waited_for_seconds)),
  }, fleet.redis_error ? 'Unknown while Redis is down.' : 'No node is running.'));
  show($('epoch'), ...facts(fleet.redis_error ? {'Epoch': 'unknown while Redis is down'} : {
    'Epoch': fleet.epoch ? el('code', '', fleet.epoch) : 'none: this client has no Redis',
    'Began': dateAndTime(fleet.epoch_began),
    'Invalidations since': fleet.notices.toLocaleString('en'),
    'Reason for the last recovery': fleet.recovery_reason || '–',
  }));
}

function showQueues(fleet) {
  show($('queue-list'), fleet.queues_error ? el('p', 'warn', fleet.queues_error + '.') : table(fleet.queues, {
    'Queue': q => name(q.name),
    'Ready': q => count(q.ready),
    'Being handled': q => count(q.active),
    'Delayed': q => count(q.delayed),
    'Dead': q => alarming(q.dead),
    'Consumers': q => el('span', q.ready && !q.consumers ? 'bad' : '', count(q.consumers)),
  }, 'This Redis has no queue in this namespace. If your queues are on another Redis, set Options.Queues or --data-redis.'));
}

function showStatus(tone, text, problems) {
  $('status').className = 'badge ' + tone;
  $('status').textContent = text;
  show($('problems'), ...problems.map(problem => el('li', '', problem)));
}

function getStatus(fleet) {
  if (fleet.redis_error) return ['bad', 'Redis down'];
  if (fleet.nodes.every(n => n.ended_at)) return ['bad', 'no nodes'];
  return fleet.problems.length ? ['warn', 'degraded'] : ['good', 'live'];
}

function showStale(tone, text, cause) {
  document.body.classList.add('stale');
  showStatus(tone, text, [`The figures are not current. ${cause}`]);
}

const overdueMilliseconds = 3000;

async function refresh() {
  const overdue = setTimeout(showStale, overdueMilliseconds, 'warn', 'waiting', "The dashboard's server or Redis is slow to answer.");
  const reply = await call('fleet.json').catch(error => showStale('bad', 'no data', error.message));
  clearTimeout(overdue);
  if (!reply) return;
  document.body.classList.remove('stale');
  const {fleet, history, read_only} = reply, marks = listMarks(fleet);
  document.title = `${fleet.namespace} · Larder`;
  $('namespace').textContent = fleet.namespace;
  $('invalidate-card').hidden = read_only;
  show($('cache-names'), ...fleet.caches.map(c => new Option('', c.name)));
  plots.forEach(draw => draw(history, marks));
  showTraffic(fleet);
  showNodes(fleet);
  showTimeline(fleet, marks);
  showQueues(fleet);
  showStatements(fleet);
  showStatus(...getStatus(fleet), fleet.problems);
}

// Nodes report only when asked, so a tab that nobody sees asks nothing.
async function poll() {
  const began = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, Math.max(100, began + 1000 - performance.now()));
  }
}

function route() {
  const links = [...document.querySelectorAll('nav a')];
  const current = links.find(a => a.hash === location.hash) ?? links[0];
  for (const a of links) {
    a.ariaCurrent = a === current ? 'page' : null;
    $('page-' + a.hash.slice(1)).hidden = a !== current;
  }
}

addEventListener('hashchange', route);
route();
poll();
