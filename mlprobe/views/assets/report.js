// Unpacks the data, and draws each chart.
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
  fitTables();
  const data = await unpack(document.getElementById("charts").textContent);
  const makers = {
    steps: stepChart,
    stages: stageChart,
    memory: memoryChart,
    timeline: timelineChart,
    flames: flameChart,
    traffic: matrixChart,
  };
  const charts = Object.entries(makers).flatMap(([id, make]) => {
    const section = document.getElementById(id);
    return section?.querySelector(".chart") ? [make(section, data)] : [];
  });
  keepDrawn(charts);
}

start();
