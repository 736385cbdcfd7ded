import { $, element, send } from "./shop.js";

const sides = { plain: "Plain", larder: "Larder" };
const number = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 2 : 0 });
const count = (n, singular, plural) => `${number(n)} ${n === 1 ? singular : plural}`;

// Each plot has a value for every tenth of a second, and a figure for the whole run.
const plots = [
  { title: "Database load", unit: "queries in each 0.1 s", field: "queries", total: (o) => count(o.queries, "query", "queries") },
  { title: "Latency", unit: "slowest in each 0.1 s, ms", field: "slowest_ms", total: (o) => `median ${number(o.p50_ms)} ms, p99 ${number(o.p99_ms)} ms` },
  { title: "Stale reads", unit: "in each 0.1 s", field: "stale", total: (o) => count(o.stale, "read", "reads") },
  { title: "Oversold", unit: "units in each 0.1 s", field: "oversold", total: (o) => count(o.oversold, "unit", "units") },
];

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// Both sides are drawn to one scale.
function plot({ title, unit, field, total }, result) {
  const outcomes = Object.keys(sides).map((side) => result[side]);
  const steps = Math.max(2, ...outcomes.map((o) => o.points.length));
  const top = Math.ceil(Math.max(1, ...outcomes.flatMap((o) => o.points.map((p) => p[field]))));
  const x = (i) => 34 + (i * 200) / steps;
  const y = (value) => 98 - (value * 88) / top;
  const svg = shape("svg", { viewBox: "0 0 240 116", role: "img", "aria-label": `${title}: ${unit}` },
    shape("path", { class: "axis", d: "M34 10H234M34 98H234" }),
    shape("text", { x: 30, y: 14, "text-anchor": "end" }, number(top)),
    shape("text", { x: 30, y: 101, "text-anchor": "end" }, "0"),
    shape("text", { x: 234, y: 113, "text-anchor": "end" }, `${steps / 10} s`),
    shape("text", { x: 34, y: 113 }, unit));
  const flat = outcomes.every((o) => o[field] === 0);
  const figure = element("figure", flat ? "flat" : "", element("h3", "", title), svg);
  for (const [side, name] of Object.entries(sides)) {
    const stairs = result[side].points.map((p, i) => `V${y(p[field])}H${x(i + 1)}`).join("");
    svg.append(shape("path", { class: side, d: `M${x(0)} ${y(0)}${stairs}V${y(0)}` }));
    figure.append(element("p", side, name, element("b", "", total(result[side]))));
  }
  return figure;
}

async function run(section) {
  const out = section.querySelector(".result");
  out.replaceChildren(element("p", "note running", "Running with plain code, and then with Larder. If another visitor has a run under way, this one waits for it…"));
  try {
    const { data: result } = await send(`POST /try/${section.id}`);
    const failures = Object.entries(sides).filter(([side]) => result[side].failed).map(([side, name]) =>
      element("p", "bad", `${name}: ${number(result[side].failed)} requests failed, the first with “${result[side].failure}”.`));
    out.replaceChildren(
      element("p", "summary", result.summary),
      element("div", "plots", ...plots.map((p) => plot(p, result))),
      element("p", "note", `${number(result.plain.requests)} requests on each side. p99 is the latency that 99% of them stayed within.`),
      ...failures);
  } catch (error) {
    out.replaceChildren(element("p", "bad sentence", `${error.message}.`), element("p", "note", error.detail ?? ""));
  }
}

async function runEach(sections) {
  const buttons = document.querySelectorAll("main button");
  buttons.forEach((button) => (button.disabled = true));
  for (const section of sections) await run(section);
  buttons.forEach((button) => (button.disabled = false));
}

const scenarios = document.querySelectorAll(".scenario");
$("#run-all").addEventListener("click", () => runEach(scenarios));
for (const section of scenarios) section.querySelector(".run").addEventListener("click", () => runEach([section]));
