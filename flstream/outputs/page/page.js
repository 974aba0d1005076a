const HEALTH_INTERVAL_MS = 1000;
const FRAME_INTERVAL_MS = 50;
const COLOURS = ["#3ddc84", "#ffd23f", "#4cc9f0", "#ff7eb6", "#ff9f45", "#b69cff"];

const token = new URLSearchParams(location.search).get("token");
const tiles = new Map();
const colours = new Map();

function address(path, parameters = {}) {
  const url = new URL(path, location.href);
  url.search = new URLSearchParams(token ? { ...parameters, token } : parameters);
  return url;
}

function colourOf(label) {
  if (!colours.has(label)) colours.set(label, COLOURS[colours.size % COLOURS.length]);
  return colours.get(label);
}

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts];
}

function describe({ detections, labels }) {
  const objects = tally(detections.map(({ label }) => label)).map(([name, count]) => `${name} × ${count}`);
  const named = tally(labels.map(({ stage, label }) => `${stage}: ${label}`));
  return [...objects, ...named.map(([name, count]) => (count > 1 ? `${name} × ${count}` : name))].join(", ");
}

class Tile {
  constructor(name) {
    this.name = name;
    this.element = document.querySelector("#camera").content.firstElementChild.cloneNode(true);
    this.element.querySelector("h2").textContent = name;
    this.canvas = this.element.querySelector("canvas");
    this.canvas.setAttribute("aria-label", name);
    document.querySelector("main").append(this.element);
  }

  update({ state, error }) {
    this.element.dataset.state = state;
    const problem = this.element.querySelector(".problem");
    problem.hidden = state === "up";
    problem.textContent = error ?? state;
    if (state === "up" && !this.socket) this.connect();
  }

  connect() {
    const url = address("preview", { camera: this.name });
    url.protocol = url.protocol.replace("http", "ws");
    const socket = (this.socket = new WebSocket(url));
    socket.binaryType = "arraybuffer";
    // Animation frames stop in a hidden tab, and so the engine stops encoding for it.
    const ask = () => requestAnimationFrame(() => socket.readyState === WebSocket.OPEN && socket.send("next"));
    socket.onopen = ask;
    socket.onclose = () => (this.socket = null);
    socket.onmessage = ({ data }) => {
      setTimeout(ask, FRAME_INTERVAL_MS);
      this.show(new Uint8Array(data));
    };
  }

  async show(bytes) {
    const lineEnd = bytes.indexOf(10);
    const message = JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd)));
    const picture = await createImageBitmap(new Blob([bytes.subarray(lineEnd + 1)]));
    this.draw(picture, message);
    picture.close();
    this.element.querySelector(".found").textContent = describe(message);
    this.element.querySelector(".timing").textContent =
      `${message.width}×${message.height} · ${message.latency_ms.toFixed(1)} ms`;
  }

  draw(picture, { width, height, detections, labels }) {
    const { canvas } = this;
    canvas.style.aspectRatio = Math.max(width / height, 4 / 3);
    // Drawn at the screen's resolution, so that lines and text stay sharp.
    const zoom = Math.min(canvas.clientWidth / width, canvas.clientHeight / height);
    canvas.width = width * zoom * devicePixelRatio;
    canvas.height = height * zoom * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.drawImage(picture, 0, 0, width * zoom, height * zoom);
    context.font = "600 12px system-ui, sans-serif";
    context.lineWidth = 2;
    // A label's caption goes at the foot of its box, since a detection's may be at the head.
    const regions = labels.filter(({ box }) => box).map((entry) => ({ ...entry, atFoot: true }));
    for (const { label, score, box, atFoot } of [...detections, ...regions].reverse()) {
      const [x1, y1, x2, y2] = box.map((value) => value * zoom);
      const text = `${label} ${Math.round(100 * score)}%`;
      const top = atFoot ? Math.min(y2, height * zoom - 16) : Math.max(y1 - 16, 0);
      const textWidth = context.measureText(text).width + 8;
      const left = Math.min(x1 - 1, width * zoom - textWidth);
      context.strokeStyle = context.fillStyle = colourOf(label);
      context.strokeRect(x1, y1, x2 - x1, y2 - y1);
      context.fillRect(left, top, textWidth, 16);
      context.fillStyle = "#11151a";
      context.fillText(text, left + 4, top + 12);
    }
  }
}

async function refresh() {
  const summary = document.querySelector("#summary");
  try {
    const cameras = Object.entries((await (await fetch(address("healthz"))).json()).cameras);
    for (const [name, health] of cameras) {
      if (!tiles.has(name)) tiles.set(name, new Tile(name));
      tiles.get(name).update(health);
    }
    const up = cameras.filter(([, { state }]) => state === "up").length;
    summary.textContent = `${up} of ${cameras.length} ${cameras.length === 1 ? "camera" : "cameras"} up`;
  } catch {
    summary.textContent = "The engine does not answer. Retrying…";
    for (const tile of tiles.values()) tile.update({ state: "offline" });
  }
  setTimeout(refresh, HEALTH_INTERVAL_MS);
}

refresh();
