// Unpacks the data, draws each chart, and draws it again for a new width, theme or printer.
"use strict";

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

async function start() {
  document.querySelectorAll("table[data-rows]").forEach(setUpTable);
  const data = await unpack(document.getElementById("charts").textContent);
  const makers = {
    steps: stepChart,
    memory: memoryChart,
    timeline: timelineChart,
    flames: flameChart,
    traffic: matrixChart,
  };
  const charts = Object.entries(makers).flatMap(([id, make]) => {
    const section = document.getElementById(id);
    return section?.querySelector(".chart") ? [make(section, data)] : [];
  });
  const root = document.documentElement;
  const main = document.querySelector("main");
  let width;
  const drawAll = () => {
    width = main.clientWidth;
    charts.forEach((draw) => draw());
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

start();
