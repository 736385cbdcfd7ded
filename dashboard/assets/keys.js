// The page on which keys are looked up and invalidated.
import {call} from './api.js';
import {$, badge, count, duration, el, facts, visible} from './dom.js';

const lookup = $('inspect').elements, removal = $('invalidate').elements;

// A text field drops line breaks, so a value put there by a click is kept whole until it is edited.
const exact = new WeakMap();
const put = (input, text) => { input.value = text && visible(text); exact.set(input, {text, shown: input.value}); };
const read = input => exact.get(input)?.shown === input.value ? exact.get(input).text : input.value;
let lastLookup = {};
const findLabel = (cache, key) => cache === lastLookup.cache && key === lastLookup.key ? lastLookup.label : key;
const clearOutcome = () => $('outcome').replaceChildren();

function link(text, title, action) {
  const button = el('button', 'key', visible(text));
  button.title = title;
  button.onclick = action;
  return button;
}

// keyLink returns a key's label, which looks the key up when clicked.
export const keyLink = (cache, key, label = key) => link(label, `Look up ${label} in ${cache}`, () => {
  put(lookup.cache, cache);
  put(lookup.key, key);
  lastLookup = {cache, key, label};
  location.hash = 'keys';
  $('inspect').requestSubmit();
});

function choose(what) {
  clearOutcome();
  removal.what.value = what;
  for (const name of ['cache', 'key', 'url', 'table', 'tag']) {
    const isUsed = name === what || name === 'cache' && (what === 'key' || what === 'all');
    removal[name].disabled = removal[name].parentElement.hidden = !isUsed;
  }
}

const kindNames = {url: 'URL', table: 'table', tag: 'tag'};

const tagLink = ({kind, name, note}) => el('div', '', el('span', 'soft', kindNames[kind] + ' '),
  $('invalidate-card').hidden ? el('span', 'key', visible(name)) : link(name, `Choose this ${kindNames[kind]} to invalidate`, () => {
    choose(kind);
    put(removal[kind], name);
    removal[kind].focus();
  }), el('span', 'soft', note ? ` (${note})` : ''));

function describe(entry) {
  const known = {'Entry': el('code', '', visible(entry.label)), 'Redis key': el('code', 'soft', entry.redis_key)};
  if (entry.stored) {
    const s = entry.stored;
    Object.assign(known, {
      'Holds': s.absent ? '"not found"' : `a value of ${s.value_bytes.toLocaleString('en')} B`,
      'Age': duration(s.age_seconds),
      'TTL left': s.ttl_seconds === null ? 'never expires' : s.ttl_seconds > 0 ? duration(s.ttl_seconds) : 'expired',
      'Invalidated with': s.tag_labels.length ? s.tag_labels.map(tagLink) : 'its key',
      'Other dependencies': count(s.other_dependencies),
    });
  }
  return [el('p', '', badge(entry.hit ? 'good' : 'warn', entry.state), ' ', entry.why), el('dl', '', ...facts(known))];
}

// onSubmit shows in a box what a form's work returns, or its error.
function onSubmit(form, box, work) {
  const button = form.querySelector('button');
  form.onsubmit = async event => {
    event.preventDefault();
    button.disabled = true;
    clearOutcome();
    box.replaceChildren();
    box.replaceChildren(...await work().catch(error => [el('p', 'bad', error.message)]));
    button.disabled = false;
  };
}

onSubmit($('inspect'), $('entry'), async () => {
  const cache = read(lookup.cache), key = read(lookup.key);
  const entry = await call('inspect.json', {cache, key});
  if (entry.label === entry.key && entry.key === key) entry.label = findLabel(cache, key); // nodes name a SQL key only while it is hot
  lastLookup = {cache, key, label: entry.label};
  choose('key');
  put(removal.cache, cache);
  put(removal.key, key);
  return describe(entry);
});

// describeOutcome returns the tone and text of a finished invalidation. target names what the operator typed.
function describeOutcome(target, done) {
  if (done.pending) {
    return ['warn', `The invalidation of ${target} is not confirmed, because Redis cannot be used. It is being retried for as long as ` +
      "the dashboard's process runs. Until then other nodes may serve the old value."];
  }
  if (done.warning) return ['warn', `No entry was found for ${target}. ${done.warning}`];
  const resolved = [...(done.tables ?? []).map(table => 'table ' + table), ...(done.urls ?? []).map(url => 'URL ' + url)];
  const subject = resolved.length ? resolved.join(', ') : target;
  if (done.counted && !done.found && !done.tables) { // a table's spelling has been checked
    return ['warn', `No entry was found in Redis for ${subject}, so check the spelling. Any copy in a node's memory was invalidated.`];
  }
  const found = done.counted ? ` Entries found in Redis: ${count(done.found)}.` : done.all || done.found ? '' : ' Whether any entry matched is unknown.';
  return [done.all || done.found ? 'good' : '', `Invalidated ${subject} on every node in ${duration(done.seconds)}.${found}`];
}

onSubmit($('invalidate'), $('outcome'), async () => {
  const cache = read(removal.cache), what = removal.what.value;
  if (what === 'all' && !confirm(`Invalidate all of ${cache}? Each entry will be loaded again.`)) return [];
  const name = what === 'all' ? cache : read(removal[what]);
  const [request, target] = {
    key: [{cache, keys: [name]}, `key ${visible(findLabel(cache, name))} of ${cache}`],
    url: [{urls: [name]}, `URL ${visible(name)}`],
    table: [{tables: [name]}, `table ${visible(name)}`],
    tag: [{tags: [name]}, `tag ${visible(name)}`],
    all: [{cache, all: true}, `all of ${cache}`],
  }[what];
  const done = await call('invalidate.json', request);
  if ($('entry').querySelector('dl')) $('entry').replaceChildren(); // it may no longer be true
  return [el('p', ...describeOutcome(target, done))];
});

$('invalidate').oninput = clearOutcome;
removal.what.onchange = () => choose(removal.what.value);
choose(removal.what.value);
