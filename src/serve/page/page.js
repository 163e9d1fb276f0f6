// Whatever comes from the server enters the page through textContent or a canvas, and so stays text.
"use strict";

const find = (selector, within = document) => within.querySelector(selector);
const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
const streamPath = name => `v1/streams/${encodeURIComponent(name)}`;

async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {...options, headers: token ? {Authorization: `Bearer ${token}`} : {}});
  if (response.ok) return response;
  const {error} = await response.json().catch(() => ({error: `The server answered ${response.status}.`}));
  throw Object.assign(new Error(error), {status: response.status});
}

const getJson = async path => (await call(path)).json();
const putStream = (name, entry) => call(streamPath(name), {method: "PUT", body: JSON.stringify(entry)});

// Shows what goes wrong in the .error of `place`.
async function attempt(place, action) {
  const error = find(":scope > .error", place);
  error.textContent = "";
  try {
    await action();
  } catch (failure) {
    error.textContent = failure.message;
  }
}

function fillTable(table, rows) {
  find("tbody", table).replaceChildren(...rows.map(cells => {
    const row = document.createElement("tr");
    for (const cell of cells) row.insertCell().append(cell);
    return row;
  }));
}

// ---- Cameras

class Camera {
  constructor(name) {
    this.name = name;
    this.card = find("#camera").content.firstElementChild.cloneNode(true);
    this.find("h3").textContent = name;
    this.find(".line").onclick = () => this.startDrawing("lines");
    this.find(".zone").onclick = () => this.startDrawing("zones");
    this.find(".cancel").onclick = () => this.stopDrawing();
    this.find(".remove").onclick = () => this.remove();
    this.find(".drawing").onsubmit = event => {
      event.preventDefault();
      this.saveDrawing();
    };
    const overlay = this.find("svg");
    overlay.onpointerdown = event => this.addPoint(event);
    overlay.onpointerup = event => this.kind === "lines" && this.points.length === 1 && this.addPoint(event);
    overlay.onpointermove = event => this.showDrawing(this.pointAt(event));
    overlay.onpointerleave = () => this.showDrawing();
    this.play();
  }

  find(selector) {
    return find(selector, this.card);
  }

  show(stream) {
    const {status} = this.stream = stream;
    this.card.dataset.state = this.find(".state").textContent = status.state;
    const dropped = status.dropped ? `, ${status.dropped} dropped` : "";
    this.find(".rate").textContent = status.state === "up" ? `${status.rate.toFixed(1)} fps${dropped}` : "";
    this.find(".source").textContent = `${stream.model} on ${stream.source}`;
    this.find(".message").textContent = status.message ?? "";
    if (status.width) this.size = {width: status.width, height: status.height};
    this.find(".line").disabled = this.find(".zone").disabled = !this.size;

    // Rows stay in place while their counts change, or a click on one of their buttons could be lost.
    const outlines = ["lines", "zones"].flatMap(kind => Object.keys(stream[kind] ?? {}).map(name => [kind, name]));
    if (JSON.stringify(outlines) !== this.outlines) {
      this.outlines = JSON.stringify(outlines);
      fillTable(this.find("table"), outlines.map(([kind, name]) => [name, "", this.eraser(kind, name)]));
    }
    outlines.forEach(([kind, name], index) => {
      const count = Object.hasOwn(status.counts, name) ? status.counts[name] : {};
      this.find("tbody").rows[index].cells[1].textContent =
        kind === "zones" ? `${count.inside ?? 0} inside` : `${count.left ?? 0} left, ${count.right ?? 0} right`;
    });
  }

  // It asks for one frame after another, since a browser keeps only six connections to a server.
  async play() {
    const image = this.find("img");
    for (await pause(0); cameras.get(this.name) === this; await pause(this.stream.status.state === "up" ? 80 : 500)) {
      const {top, bottom, width} = this.card.getBoundingClientRect();
      const isNew = this.stream.status.state === "up" || this.shownFrames !== this.stream.status.frames;
      if (document.hidden || bottom < 0 || top > innerHeight || !isNew || !this.stream.status.frames) continue;
      try {
        const {frames} = this.stream.status;
        const least = Math.max(16, Math.round(width * devicePixelRatio));
        const picture = await (await call(`${streamPath(this.name)}/snapshot.jpg?width=${least}`)).blob();
        const old = image.src;
        image.src = URL.createObjectURL(picture);
        await image.decode().finally(() => URL.revokeObjectURL(old));
        image.hidden = false;
        this.shownFrames = frames;
      } catch {
        await pause(500);  // The camera's state says why.
      }
    }
    URL.revokeObjectURL(image.src);
  }

  eraser(kind, name) {
    const button = Object.assign(document.createElement("button"), {textContent: "\u00d7", title: `Delete ${name}`});
    button.onclick = () => this.change(kind, outlines => outlines.filter(([other]) => other !== name));
    return button;
  }

  change(kind, edit) {
    return attempt(this.card, async () => {
      const entry = await getJson(streamPath(this.name));
      entry[kind] = Object.fromEntries(edit(Object.entries(entry[kind] ?? {})));
      await putStream(this.name, entry);
      await refresh();
      this.stopDrawing();
    });
  }

  remove() {
    if (!confirm(`Remove the camera ${this.name}?`)) return;
    attempt(this.card, () => call(streamPath(this.name), {method: "DELETE"}).then(refresh));
  }

  startDrawing(kind) {
    const {width, height} = this.size;
    const taken = {...this.stream.lines, ...this.stream.zones}, word = kind.slice(0, -1);
    let number = 1;
    while (Object.hasOwn(taken, `${word} ${number}`)) ++number;
    this.find("[name=outline]").value = `${word} ${number}`;
    this.find(".hint").textContent = kind === "lines" ? "Drag across the picture, or click both ends." : "Click each corner in turn.";
    this.find("svg").setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.setDrawing(kind);
  }

  stopDrawing() {
    this.setDrawing(null);
  }

  setDrawing(kind) {
    this.kind = kind;
    this.points = [];
    this.find("svg").toggleAttribute("hidden", !kind);
    this.find(".drawing").hidden = !kind;
    this.find(".tools").hidden = Boolean(kind);
    this.showDrawing();
  }

  pointAt({clientX, clientY}) {
    const box = this.find("svg").getBoundingClientRect();
    const scaled = (share, size) => Math.round(Math.min(Math.max(share, 0), 1) * size);
    return [scaled((clientX - box.left) / box.width, this.size.width), scaled((clientY - box.top) / box.height, this.size.height)];
  }

  addPoint(event) {
    if (this.kind === "lines" && this.points.length === 2) this.points = [];
    const [x, y] = this.pointAt(event), near = this.size.width / 100;
    if (!this.points.some(point => Math.hypot(point[0] - x, point[1] - y) < near)) this.points.push([x, y]);
    this.showDrawing();
  }

  showDrawing(pointer) {
    const isOpen = pointer && (this.kind === "zones" || this.points.length < 2);
    const points = this.points.length && isOpen ? [...this.points, pointer] : this.points;
    this.find("polyline").setAttribute("points", [...points, ...points.slice(0, 1)].join(" "));
    this.find(".drawing button").disabled = this.points.length < (this.kind === "lines" ? 2 : 3);
  }

  saveDrawing() {
    this.change(this.kind, outlines => [...outlines, [this.find("[name=outline]").value, this.points]]);
  }
}

const cameras = new Map();

function showStreams(streams) {
  const list = find("#cameras");
  for (const [name, camera] of cameras) {
    if (streams.some(stream => stream.name === name)) continue;
    camera.card.remove();
    cameras.delete(name);
  }
  streams.forEach((stream, index) => {
    if (!cameras.has(stream.name)) {
      cameras.set(stream.name, new Camera(stream.name));
      list.insertBefore(cameras.get(stream.name).card, list.children[index] ?? null);
    }
    cameras.get(stream.name).show(stream);
  });
}

find("#add").onsubmit = event => {
  event.preventDefault();
  const form = event.target, {name, source, model, fps} = Object.fromEntries(new FormData(form));
  attempt(form, async () => {
    if (cameras.has(name)) throw new Error(`There is already a camera named ${name}.`);
    await putStream(name, {source: source.trim(), model, fps: fps ? Number(fps) : null});
    form.elements.name.value = form.elements.source.value = "";
    await refresh();
  });
};

// ---- Models

function showModels(models) {
  fillTable(find("#models"), models.map(({name, task, devices, status}) =>
    [name, `${task ?? "tensors"} on ${devices.join(", ")}`, `${status.rate.toFixed(1)}/s`]));
  const names = models.filter(model => model.task).map(model => model.name);
  for (const select of document.querySelectorAll("select")) {
    if (JSON.stringify([...select.options].map(option => option.value)) === JSON.stringify(names)) continue;
    const chosen = select.value;
    select.replaceChildren(...names.map(name => new Option(name, name, false, name === chosen)));
  }
}

function paint(canvas, picture, detections = [], width = picture.width) {
  canvas.width = Math.min(picture.width, 1200);
  canvas.height = picture.height * canvas.width / picture.width;
  canvas.hidden = false;
  const context = canvas.getContext("2d"), scale = canvas.width / width, unit = canvas.width / canvas.clientWidth;
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  Object.assign(context, {lineWidth: 2 * unit, font: `${11 * unit}px system-ui, sans-serif`, textBaseline: "top"});
  for (const {id, label, box, polygon} of detections.toReversed()) {
    const [left, top, right, bottom] = box;
    context.strokeStyle = context.fillStyle = `hsl(${(id * 137 + 50) % 360} 90% 60%)`;
    context.beginPath();
    for (const [x, y] of polygon ?? [[left, top], [right, top], [right, bottom], [left, bottom]]) context.lineTo(x * scale, y * scale);
    context.closePath();
    context.stroke();
    const y = Math.max(top * scale - 14 * unit, 0);
    context.fillRect(left * scale, y, context.measureText(label).width + 6 * unit, 14 * unit);
    context.fillStyle = "#000";
    context.fillText(label, left * scale + 3 * unit, y + 2 * unit);
  }
}

function rowsOf(result) {
  const found = result.detections ?? result.classes ?? result.segments ?? ("text" in result ? [result] : []);
  const gist = second => second.text ?? rowsOf(second)[0]?.[0];
  return found.slice(0, 20).map(({label, text, score, then = {}}) =>
    [[label ?? text, ...Object.values(then).map(gist)].filter(Boolean).join(": "), score?.toFixed(2) ?? ""]);
}

const photoForm = find("#photo");
let photo;

function tryPhoto(file = photo) {
  if (!(photo = file)) return;
  const canvas = find("canvas", photoForm), details = find("details", photoForm);
  attempt(photoForm, async () => {
    canvas.hidden = details.hidden = true;
    fillTable(find("table", photoForm), []);
    const model = encodeURIComponent(photoForm.elements.model.value);
    const response = await call(`v1/models/${model}/predict`, {method: "POST", body: file});
    const type = response.headers.get("Content-Type");
    if (type === "image/png") return paint(canvas, await createImageBitmap(await response.blob()));
    if (!type.endsWith("json")) throw new Error("The page cannot show this model's answer; call it through the API.");
    const [line] = (await response.text()).split("\n"), result = JSON.parse(line);
    // The server reads more formats than a browser shows.
    const picture = await createImageBitmap(file).catch(() => null);
    if (picture) paint(canvas, picture, result.detections, result.width);
    fillTable(find("table", photoForm), result.detections?.length === 0 ? [["Nothing was found."]] : rowsOf(result));
    find("pre", details).textContent = line.slice(0, 100000);
    details.hidden = false;
  });
}

photoForm.elements.file.onchange = event => tryPhoto(event.target.files[0]);
photoForm.elements.model.onchange = () => tryPhoto();
// A photo that misses the mark must not replace the page.
document.ondragover = document.ondragleave = document.ondrop = event => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  find("#drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") tryPhoto(event.dataTransfer.files[0]);
};

// ---- The whole page

async function refresh() {
  let failure;
  try {
    showModels((await getJson("v1/models")).models);
    showStreams((await getJson("v1/streams")).streams);
  } catch (error) {
    failure = error;
  }
  const needsToken = failure?.status === 401 || failure?.status === 403;
  const untried = failure?.status === 401 && !sessionStorage.getItem("token");
  find("#login").hidden = !needsToken;
  find("#streams").hidden = needsToken;
  find("#trouble").textContent = !failure || untried ? "" : failure.status ? failure.message : "The server does not answer.";
}

find("#login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.elements.token.value.trim());
  event.target.reset();
  refresh();
};

(async () => {
  for (;; await pause(500)) if (!document.hidden) await refresh();
})();
