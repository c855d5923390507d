"use strict";
// Names come from the input, so they reach the page only through textContent and fillText.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("map");
const TITLE_HEIGHT = 17;
const LISTED_ROWS = 200;

function inflate([name, stored, unpacked, download, estimates, kernels, children, short], parent) {
  const node = { name, short: short || name, lower: name.toLowerCase(), stored, unpacked, download, estimates, kernels, parent };
  node.children = children.map((child) => inflate(child, node));
  return node;
}

const root = inflate(data.tree, null);
let current = root;
let boxes = [];

function bytes(count) {
  if (count < 1024) return `${count} B`;
  return count < 1048576 ? `${(count / 1024).toFixed(1)} KiB` : `${(count / 1048576).toFixed(1)} MiB`;
}

function sizeText(node, metric) {
  const estimated = node.estimates & { stored: 1, download: 2 }[metric];
  return node[metric] === null ? "" : (estimated ? "~" : "") + bytes(node[metric]);
}

// A search keeps the groups that match, and their ancestors at the size of what matched.
function weigh(node, metric, query) {
  const inner = node !== root && node.lower.includes(query) ? "" : query;
  const sum = node.children.reduce((total, child) => total + weigh(child, metric, inner), 0);
  node.weight = inner === "" ? node[metric] ?? 0 : sum;
  return node.weight;
}

const visibleChildren = (node) => node.children.filter((child) => child.weight > 0).sort((a, b) => b.weight - a.weight);

// Squarified layout: a strip grows for as long as that makes its boxes squarer.
function layOut(nodes, x, y, width, height, place) {
  let left = nodes.reduce((total, node) => total + node.weight, 0);
  for (let first = 0; first < nodes.length && width >= 1 && height >= 1; ) {
    const [side, scale] = [Math.min(width, height), (width * height) / left];
    let [end, sum, best] = [first, 0, Infinity];
    for (; end < nodes.length; end++) {
      const thickness = ((sum + nodes[end].weight) * scale) / side;
      const ratio = Math.max((nodes[first].weight * scale) / thickness ** 2, thickness ** 2 / (nodes[end].weight * scale));
      if (ratio > best) break;
      [best, sum] = [ratio, sum + nodes[end].weight];
    }
    const [thickness, upright] = [(sum * scale) / side, width >= height];
    for (let along = 0; first < end; first++) {
      const length = (nodes[first].weight / sum) * side;
      if (upright) place(nodes[first], x, y + along, thickness, length);
      else place(nodes[first], x + along, y, length, thickness);
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    left -= sum;
  }
}

function hue(name) {
  return [...name.slice(0, 60)].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 359, 7);
}

function drawBox(context, node, x, y, width, height, depth) {
  boxes.push({ node, x, y, width, height });
  const saturation = node.name.startsWith("[") ? 0 : 52;
  context.fillStyle = `hsl(${hue(node.name)} ${saturation}% ${Math.min(70 + depth * 6, 90)}%)`;
  context.fillRect(x, y, Math.max(width - 1, 0.5), Math.max(height - 1, 0.5));
  if (width < 44 || height < TITLE_HEIGHT) return;
  context.save();
  context.beginPath();
  context.rect(x, y, width - 4, height);
  context.clip();
  context.fillStyle = "#1d2430";
  context.fillText(`${node.short.slice(0, width / 4)}  ${bytes(node.weight)}`, x + 4, y + 12);
  context.restore();
  if (height > 2.2 * TITLE_HEIGHT) {
    const place = (child, ...box) => drawBox(context, child, ...box, depth + 1);
    layOut(visibleChildren(node), x + 3, y + TITLE_HEIGHT, width - 6, height - TITLE_HEIGHT - 3, place);
  }
}

function drawMap() {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  boxes = [];
  layOut(visibleChildren(current), 0, 0, width, height, (node, ...box) => drawBox(context, node, ...box, 0));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const zoomButton = (node) => element("button", { onclick: () => zoom(node) }, node.name);
const nameOnDemand = (node) => (node.name.length > 100 ? element("details", {}, element("summary", {}, node.short), node.name) : node.name);
const tableRow = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

function zoom(node) {
  current = node.children.length > 0 ? node : node.parent ?? root;
  const trail = [];
  for (let step = current; step; step = step.parent) trail.unshift(step);
  byId("path").replaceChildren(...trail.flatMap((step) => [" › ", zoomButton(step)]).slice(1), ` ${bytes(current.weight)}`);
  const children = visibleChildren(current);
  const cells = (row) => [row.children.length > 0 ? zoomButton(row) : nameOnDemand(row), ...METRICS.map((metric) => sizeText(row, metric)), row.kernels || ""];
  byId("caption").textContent = children.length > 0 ? `By ${data.by[trail.length - 1]}` : "Nothing here matches";
  byId("rows").replaceChildren(tableRow("th", ["name", ...METRICS, "kernels"]), ...children.slice(0, LISTED_ROWS).map((row) => tableRow("td", cells(row))));
  drawMap();
}

function refresh() {
  weigh(root, byId("metric").value, byId("search").value.trim().toLowerCase());
  zoom(current.weight > 0 ? current : root);
}

const boxesAt = ({ offsetX: x, offsetY: y }) => boxes.filter((box) => x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height);

canvas.onclick = (event) => zoom(boxesAt(event)[0]?.node ?? current);
canvas.onmouseleave = () => (byId("tip").hidden = true);
canvas.onmousemove = (event) => {
  const [tip, node] = [byId("tip"), boxesAt(event).pop()?.node];
  tip.hidden = !node;
  if (!node) return;
  tip.textContent = `${node.name}\n${sizeText(node, "stored")} stored, ${sizeText(node, "unpacked")} unpacked` + (node.kernels > 1 ? `, ${node.kernels} kernels` : "");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 16}px`;
};

function gpuCell([verdict, missing, fatbins, driver]) {
  const title = `${missing} of ${fatbins} fatbins have no code for it` + (driver ? `; oldest driver: ${driver}` : "");
  return element("td", { className: verdict, title }, verdict);
}

document.title = byId("title").textContent = data.title;
byId("gpus").append(
  tableRow("th", ["file", ...data.gpus.map((gpu) => gpu.replace(" (", "\n("))]),
  ...data.files.map(([path, cells]) => element("tr", {}, element("td", {}, path), ...cells.map(gpuCell))),
);
if (root.download === null) byId("metric").lastElementChild.remove();
const METRICS = [...byId("metric").options].map((option) => option.value);
byId("architectures").append(
  tableRow("th", ["architecture", ...METRICS]),
  ...inflate(data.architectures, null).children.map((row) => tableRow("td", [row.name, ...METRICS.map((metric) => sizeText(row, metric))])),
);
const amount = (count, isEstimate) => (count === null ? "" : (isEstimate ? "~" : "") + bytes(count));
const savingCells = (saving) => [
  saving.what,
  amount(saving.bytes, saving.is_estimate),
  amount(saving.download_bytes, !saving.download_is_measured),
  saving.how.startsWith("cuship ") ? element("code", {}, saving.how) : saving.how,
];
byId("savings").append(tableRow("th", ["if you", "installed", "download", "how"]), ...data.savings.map((saving) => tableRow("td", savingCells(saving))));
byId("search").oninput = byId("metric").onchange = refresh;
onresize = drawMap;
refresh();
