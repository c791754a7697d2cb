// What the timeline, the charts and the table share. Text reaches the page only as text nodes.

const $ = (selector) => document.querySelector(selector);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A canvas cannot read a variable, nor choose between its light and its dark colour.
const colours = new Map();
const probe = document.head.appendChild(element("template", {}));
function colour(name) {
  if (!colours.has(name)) {
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color);
  }
  return colours.get(name);
}

const { compare } = new Intl.Collator("en", { numeric: true });
const count = (value) => value.toLocaleString("en-US");

function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; bytes >= 999.5 && unit < units.length - 1; unit++) bytes /= 1000;
  return `${Number(bytes.toPrecision(3))} ${units[unit]}`;
}

function duration(seconds) {
  if (seconds < 59.95) return `${Number(seconds.toFixed(seconds < 10 ? 2 : 1))} s`;
  const whole = Math.round(seconds);
  const [large, small, largeUnit, smallUnit] = whole < 3600
    ? [Math.floor(whole / 60), whole % 60, "min", "s"]
    : [Math.floor(whole / 3600), Math.floor((whole % 3600) / 60), "h", "min"];
  return small ? `${large} ${largeUnit} ${small} ${smallUnit}` : `${large} ${largeUnit}`;
}

// A cleared context that draws in CSS pixels, sharp on any screen.
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width };
}

function label(pen, text, x, y, align, tone = "muted") {
  pen.fillStyle = colour(tone);
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

// The smallest of 1, 2, 5, 10, 20 and so on that reaches the value.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

function timeAxis(pen, [from, to], left, right, bottom) {
  const wanted = (to - from) / Math.max(2, (right - left) / 85);
  const clockSteps = [15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  const step = wanted <= 10
    ? roundUp(Math.max(wanted, 0.01))
    : clockSteps.find((seconds) => seconds >= wanted) ?? roundUp(wanted / 3600) * 3600;
  for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
    const x = left + ((tick * step - from) / (to - from)) * (right - left);
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x), 0, 1, bottom + 3);
    label(pen, duration(tick * step), x, bottom + 12, x > right - 24 ? "right" : "center");
  }
}

function showTip(event, text) {
  const tip = $("#tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.min(event.clientX + 14, Math.max(0, innerWidth - 370))}px`;
  tip.style.top = `${event.clientY + 16}px`;
}
