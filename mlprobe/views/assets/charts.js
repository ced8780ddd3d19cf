// What all charts share. The job's own words reach the page only through `textContent` and canvas.
"use strict";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function theme(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function colourKey(name, colour) {
  const swatch = element("i");
  swatch.style.background = colour;
  return element("span", "key", swatch, name);
}

// `rows` are pairs of a label and a figure.
function tip(title, rows) {
  const lines = rows.map(([label, figure]) =>
    element("p", "", element("span", "", label), element("b", "", figure)),
  );
  return Object.assign(element("div", "tip", element("b", "", title), ...lines), { role: "status" });
}

// Puts a tip's figures on the line under the chart, for whoever has no pointer.
function readOut(section, shown) {
  const [title, ...rows] = shown.children;
  const figures = rows.map((row) => [...row.children].map((cell) => cell.textContent).join(" ").trim());
  section.querySelector(".reading").textContent = `${title.textContent}: ${figures.join(", ")}`;
}

function baseOption(formatter) {
  return {
    animation: false,
    textStyle: { fontFamily: getComputedStyle(document.body).fontFamily, color: theme("muted") },
    tooltip: {
      // After a redraw, ECharts asks again about the item under the pointer, which may be gone.
      formatter: (item) => (item.value ? formatter(item) : ""),
      confine: true,
      transitionDuration: 0,
      backgroundColor: theme("card"),
      borderColor: theme("rule"),
      textStyle: { color: theme("text"), fontSize: 13 },
    },
  };
}

// `actions` are by the key's name. The browser keeps its own shortcuts.
function onKeys(chart, actions) {
  chart.getDom().addEventListener("keydown", (event) => {
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  });
}

function chartIn(holder) {
  const chart = echarts.init(holder);
  const hide = () => chart.dispatchAction({ type: "hideTip" });
  // A finger never leaves a chart as a pointer does, so its tip would stay open.
  addEventListener("pointerdown", (event) => holder.contains(event.target) || hide());
  addEventListener("touchmove", hide, { passive: true });
  holder.addEventListener("blur", hide);
  onKeys(chart, { Escape: hide });
  return chart;
}

// A chart whose arrow keys show the tip of each point in turn.
function steppedChartIn(holder) {
  const chart = chartIn(holder);
  let place = -1;
  const step = (by) => () => {
    const { series, tooltip } = chart.getOption();
    const points = (tooltip[0].trigger === "axis" ? series.slice(0, 1) : series).flatMap(
      ({ data }, seriesIndex) => data.map((_, dataIndex) => ({ seriesIndex, dataIndex })),
    );
    place = Math.min(Math.max(place + by, 0), points.length - 1);
    chart.dispatchAction({ type: "showTip", ...points[place] });
  };
  onKeys(chart, { ArrowLeft: step(-1), ArrowRight: step(1), Home: step(-Infinity), End: step(Infinity) });
  return chart;
}

// Draws each chart now, and again for a new width, theme or printer.
function keepDrawn(draws) {
  const root = document.documentElement;
  const main = document.querySelector("main");
  let width;
  const drawAll = () => {
    width = main.clientWidth;
    draws.forEach((draw) => draw());
  };
  drawAll();
  root.dataset.ready = "";

  addEventListener("resize", () => main.clientWidth !== width && drawAll());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
    addEventListener(event, () => {
      root.classList.toggle("paper", printing);
      if (printing) document.querySelectorAll("details").forEach((details) => (details.open = true));
      drawAll();
    });
  }
}

function show(chart, height, option) {
  chart.getDom().style.height = `${height}px`;
  chart.resize();
  chart.setOption(option, { notMerge: true });
  chart.getZr().flush(); // a page that is being printed gets no further animation frame
  if (document.documentElement.classList.contains("paper")) {
    chart.getDom().querySelectorAll("canvas").forEach(flatten);
  }
}

// Chromium prints a canvas from its latest batch of drawing calls, which may be only the last few.
function flatten(canvas) {
  const context = canvas.getContext("2d");
  context.save();
  context.resetTransform();
  context.globalAlpha = 1;
  context.globalCompositeOperation = "copy";
  context.drawImage(canvas, 0, 0);
  context.restore();
}

function scaled(value, unit) {
  const prefixes = ["", "k", "M", "G", "T"];
  while (value >= 999.5 && prefixes.length > 1) {
    value /= 1000;
    prefixes.shift();
  }
  return `${value.toFixed(value < 9.95 && prefixes[0] ? 1 : 0)} ${prefixes[0]}${unit}`;
}

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// An instant, exact enough to tell neighbouring bins apart at any zoom.
function instant(seconds, step) {
  const time = +seconds.toFixed(step < 0.05 ? 4 : 2);
  if (time < 120) return `${time} s`;
  const pad = (part) => String(Math.floor(part)).padStart(2, "0");
  const whole = Math.round(time);
  const rest = `${pad((whole / 60) % 60)}:${pad(whole % 60)}`;
  return whole < 3600 ? rest : `${Math.floor(whole / 3600)}:${rest}`;
}

// The end of a name, which is where numbered hosts and ports differ.
function tail(name, pixels) {
  const most = Math.max(Math.floor(pixels / 6.8), 2);
  return name.length > most ? `…${name.slice(1 - most)}` : name;
}

function inkOn(colour) {
  const [red, green, blue] = echarts.color.parse(colour);
  return 0.299 * red + 0.587 * green + 0.114 * blue > 135 ? "#14171c" : "#ffffff";
}
