// The events of the last hour, as a list and as marks for the plots.
import {$, badge, clockTime, duration, el, show} from './dom.js';

const kinds = {
  'joined': {tone: 'blue', label: 'joined'},
  'left': {tone: 'soft', label: 'shut down'},
  'unresponsive': {tone: 'bad', label: 'node gone'},
  'lease lost': {tone: 'warn', label: 'no lease'},
  'redis outage': {tone: 'bad', label: 'Redis down'},
  'shard outage': {tone: 'warn', label: 'shard down'},
  'witness outage': {tone: 'warn', label: 'witness down'},
  'on witness': {tone: 'violet', label: 'on witness'},
  'warm recovery': {tone: 'good', label: 'warm'},
  'cold recovery': {tone: 'bad', label: 'cold'},
};

// listMarks returns each event with its tone, its label, and the seconds from its start and its end until the fleet's time.
export function listMarks(fleet) {
  const getAge = time => Math.max(0, (Date.parse(fleet.traffic.at) - Date.parse(time)) / 1000);
  return fleet.timeline.map(event => ({
    ...event, ...kinds[event.kind] ?? {tone: 'soft', label: event.kind},
    startAge: getAge(event.start), endAge: event.end ? getAge(event.end) : 0,
  }));
}

function describeDuration({start, end, startAge}) {
  if (!end) return ` Ongoing for ${duration(Math.max(1, Math.floor(startAge)))}.`;
  return end === start ? '' : ` Lasted ${duration(Math.max(0.001, (Date.parse(end) - Date.parse(start)) / 1000))}.`;
}

const describeMark = mark => el('li', '',
  el('time', 'soft', clockTime(mark.start)), el('span', '', badge(mark.tone, mark.label)),
  el('span', '', mark.text, el('span', 'soft', describeDuration(mark))));

export function showTimeline(fleet, marks) {
  const limits = fleet.redis_error ? [el('p', 'warn', 'Redis is down, so recent events on other nodes are unknown.')] : [];
  const list = marks.length ? el('ol', 'events', ...marks.map(describeMark)) : el('p', '', 'No node reports an event in the last hour.');
  show($('event-list'), ...limits, list);

  const faults = marks.filter(mark => mark.kind !== 'joined' && mark.kind !== 'left');
  $('fault-card').hidden = !faults.length;
  show($('fault-list'), el('ol', 'events', ...faults.slice(0, 4).map(describeMark)));
}
