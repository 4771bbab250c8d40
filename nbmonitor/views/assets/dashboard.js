function nbmonitorController() {
  // Upgrades each frame's image to a plotly chart. What has to work while a cell is busy lives here.
  "use strict";
  if (window.nbmonitorSweep) return window.nbmonitorSweep();

  const NARROW_PX = 540;
  const STALE_S = 12;
  const dashboards = new WeakMap();
  let plotly = null;
  let loading = false;

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  async function loadPlotly() {
    loading = true;
    const bytes = Uint8Array.from(atob(window.nbmonitorPlotly), (char) => char.charCodeAt(0));
    const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    const source = await new Response(unpacked).text();
    // Kept to ourselves: the notebook may have a plotly of its own, or a module loader that would claim ours.
    const theirs = window.Plotly;
    const module = { exports: {} };
    new Function("module", "exports", "define", source)(module, module.exports, undefined);
    window.Plotly = theirs;
    plotly = module.exports;
    sweep();
  }

  function age(seconds) {
    if (seconds < 90) return `${Math.round(seconds)} s`;
    return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
  }

  class Dashboard {
    constructor(host) {
      this.host = host;
      this.own = `[data-of="${host.dataset.of}"]`;
      this.rules = element("style");
      this.still = element("div");
      this.chart = element("div");
      this.tools = element("div", { className: "nbm-tools", style: "display:none" });
      this.tools.append(element("span", { className: "nbm-soft" }, "Shaded: waiting for data. Drag to zoom, double-click to go back."));
      if ("live" in host.dataset) {
        this.freezer = element("button", { onclick: () => this.freeze(!this.frozen) }, "Freeze");
        this.tools.append(this.freezer);
      }
      if (!host.closest(".nbm-page")) {
        this.tools.append(element("button", { onclick: () => this.download() }, "Download snapshot"));
      }
      host.replaceChildren(this.rules, this.still, this.chart, this.tools);
      this.open = new Map();
    }

    // The smallest part of the page that holds this dashboard's frame too.
    surroundings() {
      let node = this.host.parentElement;
      while (node && !node.querySelector(`.nbm-frame${this.own}`)) node = node.parentElement;
      return node;
    }

    refresh() {
      if (!this.area?.contains(this.host)) {
        this.area = this.surroundings();
        if (!this.area) return;
        new MutationObserver(() => this.takeFrame()).observe(this.area, { childList: true, subtree: true });
        this.area.addEventListener("toggle", ({ target }) => this.open.set(target.dataset.key, target.open), true);
      }
      this.takeFrame();
      this.showAge();
      this.draw();
    }

    // Runs before the browser paints, so a section that the user opened never blinks shut.
    takeFrame() {
      for (const section of this.area.querySelectorAll(`${this.own} details[data-key]`)) {
        if (!section.restored && this.open.get(section.dataset.key)) section.open = true;
        section.restored = true;
      }
      const frame = this.area.querySelector(`.nbm-frame${this.own}`);
      if (!frame || frame === this.frame) return;
      // The kernel's clock may differ from ours, so it dates only a frame that we did not see arrive.
      this.arrived = this.frame ? Date.now() : Math.min(Date.now(), 1000 * frame.dataset.sent);
      this.frame = frame;
      if (!this.frozen) this.figure = frame.dataset.figure;
      this.draw();
    }

    showAge() {
      const state = this.frame?.querySelector(".nbm-state");
      const seconds = (Date.now() - this.arrived) / 1000;
      if (state && (state.stale || (state.matches(".nbm-live") && seconds > STALE_S))) {
        state.stale = true;
        state.classList.remove("nbm-live");
        state.textContent = `last updated ${age(seconds)} ago`;
      }
    }

    draw() {
      const width = this.host.clientWidth;
      const color = getComputedStyle(this.host).color;
      const wanted = [this.figure, width, color].join();
      if (!this.figure || !width || wanted === this.drawn) return;
      const { x, data, layout, narrow } = JSON.parse(this.figure);
      this.tools.style.display = data.length ? "" : "none";
      this.chart.style.display = data.length ? "" : "none";
      this.tools.firstChild.style.visibility = plotly ? "" : "hidden";
      if (!plotly || !data.length) return;
      this.drawn = wanted;
      for (const [path, value] of Object.entries(width < NARROW_PX ? narrow : {})) {
        const keys = path.split(".");
        const last = keys.pop();
        keys.reduce((part, key) => part[key], layout)[last] = value;
      }
      layout.width = width;
      layout.font = { ...layout.font, color, family: getComputedStyle(this.host).fontFamily };
      for (const name of ["xaxis", "xaxis2", "xaxis3", "xaxis4"]) {
        // An automatic range lets a zoom survive new frames, and a double-click return to all of the run.
        const [minallowed, maxallowed] = layout[name].range;
        delete layout[name].range;
        layout[name].autorangeoptions = { minallowed, maxallowed };
      }
      const config = { displayModeBar: false, doubleClick: "autosize", showTips: false };
      plotly.react(this.chart, data.map((trace) => ({ ...trace, x })), layout, config).then(() => {
        this.charted = true;
        this.setRules();
      });
    }

    setRules() {
      const hidden = [this.charted && `${this.own} .nbm-sketch`, this.frozen && `.nbm-frame${this.own}`];
      const rules = hidden.filter(Boolean).map((selector) => `${selector} { display: none !important; }`).join("");
      if (rules !== this.rules.textContent) this.rules.textContent = rules;
    }

    // Holds the text still too, so that it can be selected and copied.
    freeze(frozen) {
      this.frozen = frozen;
      this.freezer.textContent = frozen ? "Resume" : "Freeze";
      this.still.replaceChildren(...(frozen ? this.copyOfFrame("frozen").childNodes : []));
      if (!frozen) this.figure = this.frame.dataset.figure;
      this.setRules();
      this.draw();
    }

    copyOfFrame(state) {
      const copy = this.frame.cloneNode(true);
      Object.assign(copy.querySelector(".nbm-state"), { className: "nbm-aside", textContent: state });
      return copy;
    }

    download() {
      const page = document.implementation.createHTMLDocument("nbmonitor snapshot");
      page.documentElement.className = "nbm-page";
      page.head.insertAdjacentHTML("afterbegin", '<meta charset="utf-8"><link rel="icon" href="data:,">');
      page.head.append(document.querySelector(".nbm-style").cloneNode(true));
      const host = this.host.cloneNode(false);
      delete host.dataset.live;
      const history = this.area.querySelector(`.nbm-history${this.own}`)?.cloneNode(true) ?? "";
      page.body.append(this.copyOfFrame(new Date().toLocaleString()), host, history);
      for (const section of page.querySelectorAll("details")) section.open = true;
      const script = page.createElement("script");
      script.textContent = `window.nbmonitorPlotly = "${window.nbmonitorPlotly ?? ""}"; (${nbmonitorController})();`;
      page.body.append(script);
      const file = new Blob(["<!doctype html>", page.documentElement.outerHTML], { type: "text/html" });
      const link = element("a", { href: URL.createObjectURL(file), download: "nbmonitor-report.html" });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    }
  }

  function sweep() {
    if (window.nbmonitorPlotly && !loading) loadPlotly();
    for (const host of document.querySelectorAll(".nbm-plot")) {
      if (!dashboards.has(host)) dashboards.set(host, new Dashboard(host));
      dashboards.get(host).refresh();
    }
  }

  window.nbmonitorSweep = sweep;
  setInterval(sweep, 400);
  setTimeout(sweep);
}
